"""Named recipes and sweeps: the options of the `experiment` group."""
