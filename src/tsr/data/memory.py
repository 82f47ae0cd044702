"""How much memory a data set's images may take, and giving back what a pass over them has freed."""

import ctypes
import platform
from pathlib import Path

import psutil

COPIES = 4  # a run holds its images as they were read, split, preprocessed and balanced
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
TRIM_BYTES = 256 * 2**20


def fits_in_memory(size: int) -> bool:
    return size <= usable_memory() // COPIES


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


class Trimmer:
    """glibc often cannot reuse the blocks that torch frees, so its heap would grow with each batch of large images."""

    def __init__(self) -> None:
        self.read = 0

    def count(self, size: int) -> None:
        """So many more bytes of images are being read."""
        self.read += size
        if self.read >= TRIM_BYTES:
            self.read = 0
            if platform.libc_ver()[0] == "glibc":
                ctypes.CDLL(None).malloc_trim(0)
