"""The kernels behind the fast layers on a CPU."""
