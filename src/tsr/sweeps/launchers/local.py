"""Running trials on this machine, each in a process of its own, so that none can affect the next."""

import gc
import multiprocessing.connection
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from tsr.config.plan import Trial
from tsr.config.schema import RunConfig
from tsr.data.lazy import bytes_in_memory
from tsr.interrupts import uninterrupted
from tsr.processes import become_worker, usable_cores, worker_context
from tsr.runs.datasets import load_splits
from tsr.runs.train import train
from tsr.runs.watchers import Pruner
from tsr.scope import call_scope
from tsr.tracking.record import FAILED, KILLED
from tsr.tracking.run import Run
from tsr.tracking.store import Store
from tsr.training.hardware import gpu_count
from tsr.trust import Trust, trusted

WORKER_BYTES = 400 * 2**20
# Starting a process takes far longer than a small run on a GPU does, so several share one unless their data is large.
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


@dataclass
class _Worker:
    run: Run
    process: Any
    progress: Any


class LocalLauncher:
    def __init__(self, store_uri: str, slots: int) -> None:
        self.store_uri, self.slots = store_uri, slots
        self.workers: dict[int, _Worker] = {}
        gc.freeze()  # or each fork's collector would touch, and so copy, every imported object

    @property
    def busy(self) -> int:
        return len(self.workers)

    @property
    def has_room(self) -> bool:
        return self.busy < self.slots

    @property
    def progress(self) -> float:
        return sum(worker.progress.value for worker in self.workers.values())

    def adopt(self, run: Run) -> bool:
        return False  # a worker ends with its parent

    def launch(self, run: Run, trial: Trial, pruner: Pruner) -> None:
        config = trial.config
        context = worker_context(may_fork=not _has_gpu())
        slot = min(set(range(self.slots)) - self.workers.keys())
        progress = context.RawValue("d")
        gpu = slot % max(1, gpu_count())
        arguments = (self.store_uri, trusted(), run.id, config, progress, gpu, pruner)
        with uninterrupted():
            self.workers[slot] = _Worker(run, context.Process(target=_work, args=arguments), progress)
            self.workers[slot].process.start()

    def wait(self) -> list[Run]:
        multiprocessing.connection.wait([worker.process.sentinel for worker in self.workers.values()], timeout=0.25)
        ended = []
        for slot, worker in list(self.workers.items()):
            if (code := worker.process.exitcode) is not None:
                worker.run.end(*_verdict(code))
                self.workers.pop(slot).process.close()
                ended.append(worker.run)
        return ended

    def stop(self) -> None:
        for worker in self.workers.values():
            worker.process.kill()
        for worker in self.workers.values():
            worker.process.join()
        for worker in self.workers.values():
            worker.run.end(KILLED, "interrupted")

    close = stop


def _has_gpu() -> bool:
    """Then the preflight's backward pass, though on the CPU, has started a thread for it, and a fork cannot train."""
    return bool(gpu_count() or torch.xpu.device_count())


def _verdict(code: int) -> tuple[str, str]:
    """For a worker that ended without closing its run."""
    if code < 0:
        name = signal.Signals(-code).name
        return KILLED if name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP") else FAILED, f"its process got {name}"
    return (KILLED, "its process got SIGTERM") if code == 143 else (FAILED, f"its process exited with status {code}")


@call_scope()
def _work(
    store_uri: str, consent: Trust, run_id: str, config: RunConfig, progress: Any, gpu: int, pruner: Pruner
) -> None:
    become_worker()
    with suppress(BaseException):  # the cause is on the run, and the parent reports it
        consent.pass_on()
        run = Store(store_uri).run(run_id)
        with run.truthful():
            train(run, config, lambda share, note: setattr(progress, "value", share), gpu, pruner)
        return
    sys.exit(1)
