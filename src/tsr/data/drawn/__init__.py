"""Images that tsr makes itself: the synthetic data, and the material that prepares a model for photos."""
