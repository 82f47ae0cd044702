"""Finding images that show the same physical sign."""
