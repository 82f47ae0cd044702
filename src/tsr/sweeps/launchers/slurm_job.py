"""One trial inside its Slurm job. A requeued job starts here again, and finds its checkpoint in the store."""

import logging
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from submitit import JobEnvironment
from submitit.core.utils import UncompletedJobError
from submitit.helpers import Checkpointable

from tsr.config.init_from import find_source
from tsr.config.plan import Trial
from tsr.config.schema import RunConfig
from tsr.errors import one_line
from tsr.processes import usable_cores
from tsr.progress import Bar, show_logs
from tsr.runs.datasets import find_data
from tsr.runs.preflight import choose_hardware, fit_to_machine
from tsr.runs.train import train
from tsr.runs.watchers import Pruner
from tsr.scope import call_scope
from tsr.streams import guard_streams
from tsr.tracking.artifacts import CONFIG, ENVIRONMENT
from tsr.tracking.client import without_passwords
from tsr.tracking.jobs import Ticket, known_jobs, slurm
from tsr.tracking.owner import job_owner, ticket_of
from tsr.tracking.record import KILLED, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import Store
from tsr.trust import Trust

log = logging.getLogger(__name__)


@dataclass
class TrialJob(Checkpointable):
    """submitit writes this to a file. So it does not hold the store's URI, which comes with the environment."""

    ticket: Ticket
    run_id: str
    trial: Trial
    consent: Trust
    pruner: Pruner

    @call_scope()
    def __call__(self) -> None:
        guard_streams()
        show_logs()
        signals = _Signals(self.ticket)
        try:
            run = Store(os.environ.get("MLFLOW_TRACKING_URI")).run(self.run_id)
            if run.record.is_done or ticket_of(run.record.tags[Tag.OWNER]) != self.ticket:
                log.info("run %s is done, or has gone to another job", run.id)
                return
            signals.run = run
            run.reopen(job_owner(self.ticket))
            log.info("run %s: %s", run.id, run.record.name)
            with run.truthful(), Bar(run.record.name, 1) as bar:
                train(run, self._settle(run), bar.update, pruner=self.pruner)
        except (Exception, SystemExit) as error:
            sys.exit(f"error: {without_passwords(one_line(error))}")

    def _settle(self, run: Run) -> RunConfig:
        """The config for this node. A run that has begun keeps the choices that it began with."""
        self.consent.pass_on()
        config = find_source(self.trial.config)
        if run.has(ENVIRONMENT):
            began = RunConfig.from_yaml(run.read(CONFIG), CONFIG)
            config = fit_to_machine(config.model_copy(update={"trainer": began.trainer}))
        # Not every cluster confines a job to the cores that it was given.
        given = int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ["SLURM_CPUS_ON_NODE"])
        (config,) = choose_hardware([find_data(config)], min(usable_cores(), given))
        command = self.trial.model_copy(update={"config": config}).command()
        run.log(tags={Tag.COMMAND: command, Tag.JOB: JobEnvironment().job_id})
        return config


class _Signals:
    """submitit's own handlers ignore scancel, and raise exceptions, which would mark a requeued run FAILED."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket
        self.run: Run | None = None
        self.warning = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
        self.requeue_if_allowed: Any = signal.signal(self.warning, self._leave)
        signal.signal(signal.SIGTERM, self._leave)

    def _leave(self, number: int, frame: FrameType | None) -> None:
        for other in (self.warning, signal.SIGTERM):
            signal.signal(other, signal.SIG_IGN)
        with suppress(BaseException):
            if number == self.warning:
                self._time_is_up(frame)
            elif (job := known_jobs()[self.ticket]).state == "RUNNING":  # not cancelled, so preempted with grace
                slurm("scontrol", "requeue", job.id)
        os._exit(128 + number)

    def _time_is_up(self, frame: FrameType | None) -> None:
        try:
            self.requeue_if_allowed(self.warning, frame)
        except UncompletedJobError:
            if self.run:
                self.run.end(KILLED, "its job ran out of time more often than hydra.launcher.max_num_timeout allows")
