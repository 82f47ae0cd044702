"""How much memory a data set's images may take, and giving back what a pass over them has freed."""

import ctypes
import platform

import psutil

from tsr.cgroups import memory_limit

COPIES = 4  # a run holds its images as they were read, split, preprocessed and balanced
TRIM_BYTES = 256 * 2**20


def fits_in_memory(size: int) -> bool:
    return size <= usable_memory() // COPIES


def usable_memory() -> int:
    """The machine's, or less in a container or under ulimit."""
    limits = [min(psutil.virtual_memory().total, memory_limit().total)]
    if hasattr(process := psutil.Process(), "rlimit"):
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(0, limit - taken))
    return int(min(limits))


def available_memory() -> int:
    """What further processes can take now, on this machine and within its container."""
    return int(min(psutil.virtual_memory().available, memory_limit().available))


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
