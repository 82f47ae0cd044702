"""The config groups, one folder each."""
