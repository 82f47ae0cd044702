"""The networks. Each takes `channels`, `classes` and `size` from the data."""
