"""Predictions and run records to numbers."""
