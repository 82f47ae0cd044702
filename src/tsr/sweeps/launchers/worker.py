"""Inside a worker of the local launcher: one trial, or one after another."""

import gc
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil
import torch

from tsr.config.schema import RunConfig
from tsr.processes import become_worker
from tsr.runs.train import train
from tsr.runs.watchers import Pruner
from tsr.scope import call_scope
from tsr.tracking.store import Store
from tsr.trust import Trust

MOST_GROWTH = 2  # of a worker's memory, from the end of its first trial


class Job(NamedTuple):
    run_id: str
    config: RunConfig
    pruner: Pruner


@dataclass
class Service:
    """What a worker is started with."""

    store_uri: str
    consent: Trust
    gpu: int
    progress: Any  # a share, in shared memory
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))  # a fork server's is older
    first_size: int = 0

    @call_scope()
    def once(self, job: Job) -> None:
        self._begin()
        sys.exit(not self._train(job))

    @call_scope()
    def serve(self, pipe: Connection) -> None:
        """Train each job that comes, and answer whether it is fit for more. The launcher ends the process."""
        self._begin()
        gc.freeze()  # so that collecting after each trial is quick
        with suppress(EOFError, OSError):
            while True:
                pipe.send(self._train(pipe.recv()) and self._tidy())
        os._exit(1)

    def _begin(self) -> None:
        os.environ.clear()
        os.environ.update(self.environment)
        become_worker()

    def _train(self, job: Job) -> bool:
        """Whether it went well. If not, the cause is on the run, and the launcher reports it."""

        def report(share: float, note: str) -> None:
            self.progress.value = share

        with suppress(BaseException):
            self.consent.pass_on()
            run = Store(self.store_uri).run(job.run_id)
            with run.truthful():
                train(run, job.config, report, self.gpu, job.pruner)
            return True
        return False

    def _tidy(self) -> bool:
        gc.collect()
        torch.cuda.empty_cache()  # nothing else frees the memory of its CUDA graphs
        size = psutil.Process().memory_info().rss
        self.first_size = self.first_size or size
        return size <= MOST_GROWTH * self.first_size
