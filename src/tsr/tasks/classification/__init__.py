"""Naming the sign in an image."""
