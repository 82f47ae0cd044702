"""Composing, checking and saving configs. Only `init_from` imports torch."""
