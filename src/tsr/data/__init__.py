"""Files to sets of signs."""
