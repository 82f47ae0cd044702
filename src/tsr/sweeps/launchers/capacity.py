"""How many trials this machine trains at once, and which of them may share a process."""

from collections.abc import Sequence

import psutil

from tsr.config.schema import RunConfig
from tsr.data.lazy import bytes_in_memory
from tsr.processes import usable_cores
from tsr.runs.datasets import load_splits
from tsr.training.hardware import gpu_count
from tsr.trust import ALWAYS, targets_in, within

WORKER_BYTES = 400 * 2**20
# A worker's Python cannot keep a GPU busy with small trials, so several share one unless their data is large.
ON_A_GPU, SHARED_BYTES = 4, 512 * 2**20


def most_at_once(configs: Sequence[RunConfig], trials: int, n_jobs: int | str) -> int:
    """How many trials this machine can hold without oversubscribing."""
    if isinstance(n_jobs, int):
        return min(n_jobs, trials)
    devices = {config.trainer.device for config in configs}
    on_gpu = gpu_count() and "cpu" not in devices
    threads = max(1 if config.trainer.threads == "auto" else config.trainer.threads for config in configs)
    largest = load_splits(max(configs, key=lambda config: config.data.size).data)
    data = sum(signs.images.nbytes for signs in largest.present().values())
    held = sum(bytes_in_memory(signs.images) for signs in largest.present().values())
    limits = [trials, usable_cores() // threads, psutil.virtual_memory().available // (WORKER_BYTES + 3 * held)]
    if on_gpu:
        gpus = len(devices) if all(":" in device for device in devices) else gpu_count()
        limits.append(gpus * (ON_A_GPU if data < SHARED_BYTES else 1))
    return max(1, min(limits))


def is_stock(config: RunConfig) -> bool:
    """Whether it runs only code that is known to leave nothing behind in a process."""
    known = (*ALWAYS, "torch.nn", "torchmetrics")
    return not config.trainer.profiler and all(within(target, known) for target in targets_in(config.model_dump()))
