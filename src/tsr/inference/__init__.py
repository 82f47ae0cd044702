"""A trained classifier and what it predicts."""
