# Worker processes on this machine.
n_jobs: auto  # trials at once: as many as the cores, the GPUs and the memory allow
