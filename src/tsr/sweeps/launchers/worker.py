"""Inside a worker of the local launcher: one trial, one after another, or several together."""

import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil
import torch

from tsr.config.schema import RunConfig
from tsr.errors import TsrError
from tsr.processes import become_worker
from tsr.runs.train import device_of, train
from tsr.runs.watchers import Pruner
from tsr.scope import call_scope
from tsr.tracking.store import Store
from tsr.training.fit import quietly
from tsr.training.turns import taking_turns
from tsr.trust import Trust

MOST_GROWTH = 2  # of a worker's memory, from the end of its first trial


class Job(NamedTuple):
    run_id: str
    config: RunConfig
    pruner: Pruner
    place: int = 0  # among the worker's trials


class Done(NamedTuple):
    place: int
    is_sound: bool  # whether the worker is fit for more trials


@dataclass
class Service:
    """What a worker is started with."""

    store_uri: str
    consent: Trust
    gpu: int
    progress: Any  # a share for each place, in shared memory
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))  # a fork server's is older
    first_size: int = 0

    @call_scope()
    def once(self, job: Job) -> None:
        self._begin()
        sys.exit(not self._train(job))

    @call_scope()
    def serve(self, pipe: Connection) -> None:
        """Train each job that comes, and answer when it is done. The launcher ends the process."""
        self._begin()
        gc.freeze()  # so that collecting after each trial is quick
        with suppress(EOFError, OSError):
            if len(self.progress) > 1:
                self._serve_together(pipe)
            while True:
                job = pipe.recv()
                pipe.send(self._tidy(job, self._train(job)))
        os._exit(1)

    def _serve_together(self, pipe: Connection) -> None:
        sending = threading.Lock()

        def work(job: Job) -> None:
            try:
                with taking_turns(device_of(job.config, self.gpu)):
                    self._train(job, together=True)
                    done = self._tidy(job, True)
                with sending:
                    pipe.send(done)
            except BaseException:
                os._exit(1)

        threads = ThreadPoolExecutor(len(self.progress))
        with quietly():  # or the first trial to end would undo it for the others
            while True:
                threads.submit(copy_context().run, work, pipe.recv())

    def _begin(self) -> None:
        os.environ.clear()
        os.environ.update(self.environment)
        become_worker()

    def _train(self, job: Job, together: bool = False) -> bool:
        """Whether it went well. If not, the cause is on the run, and the launcher reports it."""

        def report(share: float, note: str) -> None:
            self.progress[job.place] = share

        with suppress(BaseException):
            self.consent.pass_on()
            run = Store(self.store_uri).run(job.run_id)
            with run.truthful():
                try:
                    train(run, job.config, report, self.gpu, job.pruner)
                except Exception as error:
                    # A GPU's error, or its lack of memory, strikes any trial. Each tries again on its own.
                    if together and not isinstance(error, TsrError):
                        os._exit(1)
                    raise
            return True
        return False

    def _tidy(self, job: Job, went_well: bool) -> Done:
        gc.collect()
        torch.cuda.empty_cache()  # nothing else frees the memory of its CUDA graphs
        size = psutil.Process().memory_info().rss
        self.first_size = self.first_size or size
        return Done(job.place, went_well and size <= MOST_GROWTH * self.first_size)
