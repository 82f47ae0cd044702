"""Where a sweep's trials run: on this machine, or on Slurm."""
