"""What the commands do: from a config to objects, runs and sweeps."""
