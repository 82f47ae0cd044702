"""Running trials on this machine, in worker processes.

A trial has a new process if that is a cheap fork, or if it runs the user's code, which may leave anything behind.
Otherwise workers stay warm from trial to trial, and on a GPU each trains several small ones together.
"""

import gc
import logging
import multiprocessing.connection
import signal
import sys
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from tsr.config.plan import Trial
from tsr.interrupts import uninterrupted
from tsr.processes import worker_context
from tsr.runs.watchers import Pruner
from tsr.sweeps.launchers.capacity import Capacity, is_stock
from tsr.sweeps.launchers.fork_server import clean_context
from tsr.sweeps.launchers.worker import Job, Service
from tsr.tracking.record import FAILED, KILLED
from tsr.tracking.run import Run
from tsr.training.hardware import gpu_count
from tsr.trust import trusted

log = logging.getLogger(__name__)
Kind = tuple[str, int | str] | None  # the settings that hold for a whole process. None shares its process with no other


class _Held(NamedTuple):
    run: Run
    job: Job
    kind: Kind


@dataclass
class _Worker:
    process: Any
    pipe: Any  # None if it ends with its one trial
    progress: Any
    kind: Kind  # of the trials that it takes
    held: dict[int, _Held] = field(default_factory=dict)  # by place

    def takes(self, kind: Kind) -> bool:
        return bool(kind) and kind == self.kind and len(self.held) < len(self.progress) and self.process.is_alive()

    def give(self, held: _Held) -> None:
        place = min(set(range(len(self.progress))) - self.held.keys())
        self.held[place], self.progress[place] = held, 0
        with suppress(OSError):  # it has just died, which `wait` will see
            self.pipe.send(held.job._replace(place=place))

    def collect(self) -> list[Run]:
        """The runs that it is done with."""
        runs = []
        with suppress(EOFError, OSError):
            while self.pipe and self.pipe.poll():
                place, is_sound = self.pipe.recv()
                runs.append(self.held.pop(place).run)
                self.kind = self.kind if is_sound else None
        return runs


class LocalLauncher:
    def __init__(self, store_uri: str, capacity: Capacity) -> None:
        self.store_uri, self.capacity, self.slots = store_uri, capacity, capacity.trials
        self.workers: dict[int, _Worker] = {}
        self.waiting: deque[_Held] = deque()  # for a worker
        self.forks = _may_fork()
        gc.freeze()  # or each fork's collector would touch, and so copy, every imported object

    @property
    def busy(self) -> int:
        return len(self.waiting) + sum(len(worker.held) for worker in self.workers.values())

    @property
    def has_room(self) -> bool:
        return self.busy < self.slots and not self.waiting

    @property
    def progress(self) -> float:
        return sum(worker.progress[place] for worker in self.workers.values() for place in worker.held)

    def adopt(self, run: Run) -> bool:
        return False  # a worker ends with its parent

    def launch(self, run: Run, trial: Trial, pruner: Pruner) -> None:
        config = trial.config
        kind = (config.trainer.device, config.trainer.threads) if is_stock(config) and not self.forks else None
        self.waiting.append(_Held(run, Job(run.id, config, pruner), kind))
        self._place()

    def wait(self) -> list[Run]:
        signs = [sign for worker in self.workers.values() for sign in (worker.process.sentinel, worker.pipe) if sign]
        multiprocessing.connection.wait(signs, timeout=0.25)
        ended = []
        for slot, worker in list(self.workers.items()):
            code = worker.process.exitcode  # first, so that no answer is missed
            for run in worker.collect():
                run.end(FAILED, "its worker could not close it")
                ended.append(run)
            if code is not None:
                ended += self._settle(worker, code)
            if code is not None or not (worker.held or worker.kind):
                self._dismiss(slot)
        self._place()
        return ended

    def stop(self) -> None:
        for worker in self.workers.values():
            worker.process.kill()
        for worker in self.workers.values():
            worker.process.join()
        for held in [*self.waiting, *(held for worker in self.workers.values() for held in worker.held.values())]:
            held.run.end(KILLED, "interrupted")

    close = stop

    @uninterrupted()
    def _place(self) -> None:
        """Give each waiting trial the least busy worker that takes it. A new one counts as idle."""
        while self.waiting:
            willing = [worker for worker in self.workers.values() if worker.takes(self.waiting[0].kind)]
            best = min(willing, key=lambda worker: len(worker.held), default=None)
            free = [slot for slot in range(self.capacity.workers) if slot not in self.workers]
            idle = [slot for slot, worker in self.workers.items() if not worker.held]
            if best and not (best.held and (free or idle)):
                best.give(self.waiting[0])
            elif free:
                self.workers[free[0]] = self._start(self.waiting[0], gpu=free[0] % max(1, gpu_count()))
            elif idle:
                self._dismiss(idle[0])
                continue
            else:
                return
            self.waiting.popleft()

    def _start(self, held: _Held, gpu: int) -> _Worker:
        context = worker_context() if self.forks else clean_context()
        progress = context.RawArray("d", self.capacity.together if held.kind else 1)
        service = Service(self.store_uri, trusted(), gpu, progress)
        if not held.kind:
            (process := context.Process(target=service.once, args=[held.job])).start()
            return _Worker(process, None, progress, None, {0: held})
        ours, theirs = context.Pipe()
        with theirs:
            (process := context.Process(target=service.serve, args=[theirs])).start()
        (worker := _Worker(process, ours, progress, held.kind)).give(held)
        return worker

    def _settle(self, worker: _Worker, code: int) -> list[Run]:
        """Close the runs of a worker that has ended. If they shared it, none is known to be at fault."""
        status, cause = _verdict(code)
        shared = len(worker.progress) > 1
        again = [held for held in worker.held.values() if shared and held.run.refresh().is_open]
        ended = [held.run for held in worker.held.values() if held not in again]
        for run in ended:
            run.end(status, f"its process {cause}")
        if again:
            log.warning("a worker %s. Its trials go on from their checkpoints, each in a process of its own.", cause)
            self.waiting.extend(held._replace(kind=None) for held in again)
        return ended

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
        return KILLED if name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP") else FAILED, f"got {name}"
    return (KILLED, "got SIGTERM") if code == 143 else (FAILED, f"exited with status {code}")
