"""The networks. Each may take `channels`, `classes` and `size`, which come from the data."""
