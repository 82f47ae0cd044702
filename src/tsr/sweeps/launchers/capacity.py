"""How many trials this machine trains at once, and which of them may share a process."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import torch

from tsr.config.plan import Plan
from tsr.config.schema import RunConfig
from tsr.data.lazy import bytes_in_memory
from tsr.data.memory import available_memory
from tsr.processes import usable_cores
from tsr.runs.datasets import load_splits
from tsr.runs.rehearsal import try_components
from tsr.training.hardware import gpu_count
from tsr.trust import ALWAYS, targets_in, within

WORKER_BYTES = 400 * 2**20
# A worker's Python cannot keep a GPU busy with small trials, so several share one unless their data is large.
ON_A_GPU, SHARED_BYTES = 4, 512 * 2**20
TOGETHER = 8  # small trials in one worker
SMALL = 2**31  # multiply-adds for a batch
GPU_BYTES = 512 * 2**20  # for a small trial, beside its data


class Capacity(NamedTuple):
    trials: int
    workers: int

    @property
    def together(self) -> int:
        """The most trials in one worker."""
        return ceil(self.trials / self.workers)


def capacity(plan: Plan, configs: Sequence[RunConfig], left: int) -> Capacity:
    """For so many trials, with the number that `n_jobs` asks for or else without oversubscribing."""
    n_jobs, left, gpus = plan.launcher_settings["n_jobs"], max(1, left), _gpus_for(configs)
    together = TOGETHER if gpus and all(is_stock(config) and _is_small(config) for config in configs) else 1
    if isinstance(n_jobs, int) and together == 1:
        return Capacity(min(n_jobs, left), min(n_jobs, left))
    threads = max(1 if config.trainer.threads == "auto" else config.trainer.threads for config in configs)
    largest = load_splits(max(configs, key=lambda config: config.data.size).data)
    data = sum(signs.images.nbytes for signs in largest.present().values())
    held = sum(bytes_in_memory(signs.images) for signs in largest.present().values())
    trials = min(left, available_memory() // (WORKER_BYTES + 3 * held))
    workers = usable_cores() // threads
    if gpus:
        workers = min(workers, gpus * (ON_A_GPU if data < SHARED_BYTES else 1))
        together = together if data < SHARED_BYTES else 1
    workers = max(1, workers)
    if isinstance(n_jobs, int):
        trials = min(n_jobs, left)
    elif together == 1 or plan.search:  # a search learns only from the trials that have ended
        trials = min(trials, workers)
    else:
        trials = min(trials, workers * together, gpus * max(ON_A_GPU, _gpu_bytes() // 2 // (GPU_BYTES + data)))
    trials = max(1, trials)
    return Capacity(trials, max(min(workers, trials), ceil(trials / together)))


def is_stock(config: RunConfig) -> bool:
    """Whether it runs only code that is known to leave nothing behind in a process."""
    known = (*ALWAYS, "torch.nn", "torchmetrics")
    return not config.trainer.profiler and all(within(target, known) for target in targets_in(config.model_dump()))


def _is_small(config: RunConfig) -> bool:
    """A detector validates in threads of its own, which cannot take turns on a GPU."""
    return not config.detection and try_components(config).multiply_adds * config.data.batch_size <= SMALL


def _gpus_for(configs: Sequence[RunConfig]) -> int:
    devices = {config.trainer.device for config in configs}
    if "cpu" in devices or not gpu_count():
        return 0
    return len(devices) if all(":" in device for device in devices) else gpu_count()


def _gpu_bytes() -> int:
    return min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpu_count()))
