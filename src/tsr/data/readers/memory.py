"""Room for a data set's images."""

from pathlib import Path

import numpy as np
import psutil

from tsr.errors import InputError

COPIES = 4  # a run holds its images as they were read, split, preprocessed and balanced
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def allocate(count: int, size: int) -> np.ndarray:
    need, limit = count * size * size * 3, usable_memory() // COPIES
    if need > limit:
        raise InputError(
            f"{count:,} images of {size}×{size} take {need / 2**30:.1f} GB, and the limit is {limit / 2**30:.1f} GB, "
            "a quarter of the memory that this process may use. Lower 'data.size'."
        )
    return np.empty((count, size, size, 3), np.uint8)


def usable_memory() -> int:
    """The machine's, or less in a container or under ulimit."""
    texts = [path.read_text().strip() for path in map(Path, CONTAINER_LIMITS) if path.exists()]
    limits = [psutil.virtual_memory().total, *(int(text) for text in texts if text.isdecimal())]
    if hasattr(process := psutil.Process(), "rlimit"):
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(0, limit - taken))
    return min(limits)
