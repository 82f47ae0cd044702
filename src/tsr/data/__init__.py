"""Files to sets of signs in memory."""
