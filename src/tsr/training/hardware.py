"""What this machine can do, and setting a process up to train on it."""

import ctypes
import os
import platform

import torch
from threadpoolctl import threadpool_limits

from tsr.training.spinning import spin_only_when_alone

# Below this many multiply-adds an image, converting to bf16 costs what the arithmetic saves.
BF16_WORTHWHILE = 5_000_000


def gpu_count() -> int:
    return torch.cuda.device_count()


def has_device(name: str) -> bool:
    device = torch.device(name)
    if device.type == "cuda":
        return (device.index or 0) < gpu_count()
    return device.type == "cpu" or torch.backends.mps.is_available()


def has_bf16(device: str) -> bool:
    """Whether the hardware computes in bf16. Emulating it is slower than fp32."""
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device != "mps" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def describe_hardware(device: str) -> dict[str, str]:
    described = {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": str(torch.cpu.get_capabilities().get("cpu_name") or platform.processor()),
        "instructions": torch.backends.cpu.get_cpu_capability(),
    }
    return described | ({"gpu": torch.cuda.get_device_name(device)} if device.startswith("cuda") else {})


def set_up_process(device: str, threads: int) -> None:
    torch.set_num_threads(threads)
    threadpool_limits(threads, "blas")  # NumPy and SciPy would take every core, and split their sums by that number
    if threads > 1:
        spin_only_when_alone()
    if device.startswith("cuda"):  # the CPU's kernels repeat exactly as they are
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step gives its activations back to the kernel, and faults them in again.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 * 2**20)
