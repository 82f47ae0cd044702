"""Running trials on this machine, in worker processes.

A trial has a new process if that is a cheap fork, or if it runs the user's code, which may leave anything behind.
Otherwise workers stay warm from trial to trial.
"""

import gc
import multiprocessing.connection
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from tsr.config.plan import Trial
from tsr.interrupts import uninterrupted
from tsr.processes import worker_context
from tsr.runs.watchers import Pruner
from tsr.sweeps.launchers.capacity import is_stock
from tsr.sweeps.launchers.fork_server import clean_context
from tsr.sweeps.launchers.worker import Job, Service
from tsr.tracking.record import FAILED, KILLED
from tsr.tracking.run import Run
from tsr.training.hardware import gpu_count
from tsr.trust import trusted

Kind = tuple[str, int | str] | None  # the settings that hold for a whole process. None shares its process with no other


@dataclass
class _Worker:
    process: Any
    pipe: Any  # None if it ends with its one trial
    progress: Any
    kind: Kind  # of the trials that it takes
    run: Run | None = None

    def give(self, run: Run, job: Job) -> None:
        self.run, self.progress.value = run, 0
        with suppress(OSError):  # it has just died, which `wait` will see
            self.pipe.send(job)

    def is_done(self) -> bool:
        """Whether it has answered for its trial."""
        with suppress(EOFError, OSError):
            if self.pipe and self.pipe.poll():
                self.kind = self.kind if self.pipe.recv() else None
                return True
        return False


class LocalLauncher:
    def __init__(self, store_uri: str, slots: int) -> None:
        self.store_uri, self.slots = store_uri, slots
        self.workers: dict[int, _Worker] = {}
        self.forks = _may_fork()
        gc.freeze()  # or each fork's collector would touch, and so copy, every imported object

    @property
    def busy(self) -> int:
        return sum(bool(worker.run) for worker in self.workers.values())

    @property
    def has_room(self) -> bool:
        return self.busy < self.slots

    @property
    def progress(self) -> float:
        return sum(worker.progress.value for worker in self.workers.values() if worker.run)

    def adopt(self, run: Run) -> bool:
        return False  # a worker ends with its parent

    @uninterrupted()
    def launch(self, run: Run, trial: Trial, pruner: Pruner) -> None:
        config, job = trial.config, Job(run.id, trial.config, pruner)
        kind = (config.trainer.device, config.trainer.threads) if is_stock(config) and not self.forks else None
        idle = {slot: worker for slot, worker in self.workers.items() if not worker.run}
        for worker in idle.values():
            if kind and worker.kind == kind and worker.process.is_alive():
                worker.give(run, job)
                return
        if len(self.workers) == self.slots:
            self._dismiss(min(idle))
        slot = min(set(range(self.slots)) - self.workers.keys())
        self.workers[slot] = self._start(run, job, kind, gpu=slot % max(1, gpu_count()))

    def wait(self) -> list[Run]:
        signs = [sign for worker in self.workers.values() for sign in (worker.process.sentinel, worker.pipe) if sign]
        multiprocessing.connection.wait(signs, timeout=0.25)
        ended = []
        for slot, worker in list(self.workers.items()):
            code = worker.process.exitcode
            if worker.run and (code is not None or worker.is_done()):
                worker.run.end(*_verdict(1 if code is None else code))
                ended.append(worker.run)
                worker.run = None
            if code is not None or not (worker.run or worker.kind):
                self._dismiss(slot)
        return ended

    def stop(self) -> None:
        for worker in self.workers.values():
            worker.process.kill()
        for worker in self.workers.values():
            worker.process.join()
        for worker in self.workers.values():
            if worker.run:
                worker.run.end(KILLED, "interrupted")

    close = stop

    def _start(self, run: Run, job: Job, kind: Kind, gpu: int) -> _Worker:
        context = worker_context() if self.forks else clean_context()
        service = Service(self.store_uri, trusted(), gpu, progress := context.RawValue("d"))
        if not kind:
            (process := context.Process(target=service.once, args=[job])).start()
            return _Worker(process, None, progress, None, run)
        ours, theirs = context.Pipe()
        with theirs:
            (process := context.Process(target=service.serve, args=[theirs])).start()
        (worker := _Worker(process, ours, progress, kind)).give(run, job)
        return worker

    @uninterrupted()
    def _dismiss(self, slot: int) -> None:
        worker = self.workers.pop(slot)
        worker.process.kill()
        worker.process.join()
        worker.process.close()


def _may_fork() -> bool:
    """With a GPU, the preflight's backward pass, though on the CPU, has started a thread, and a fork cannot train."""
    return sys.platform == "linux" and not (gpu_count() or torch.xpu.device_count())


def _verdict(code: int) -> tuple[str, str]:
    """For a worker that ended without closing its run."""
    if code < 0:
        name = signal.Signals(-code).name
        return KILLED if name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP") else FAILED, f"its process got {name}"
    return (KILLED, "its process got SIGTERM") if code == 143 else (FAILED, f"its process exited with status {code}")
