"""From files, as people and data sets lay them out, to sets of signs."""
