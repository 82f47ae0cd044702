"""Running trials as Slurm jobs, through submitit. The jobs need nothing from this process once they are queued."""

import io
import logging
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, JobPaths
from submitit.helpers import clean_env

from tsr.components import trusted_folders
from tsr.errors import InputError, one_line, suggest
from tsr.interrupts import uninterrupted
from tsr.runs.launcher import Hopeless
from tsr.runs.plan import Plan, Trial
from tsr.runs.slurm_job import TrialJob
from tsr.tracking.client import without_passwords
from tsr.tracking.jobs import BROKEN, Job, SlurmError, Ticket, cancel, known_jobs, slurm
from tsr.tracking.local import local_database
from tsr.tracking.owner import job_owner, ticket_of
from tsr.tracking.record import FAILED, KILLED, SCHEDULED, Tag
from tsr.tracking.run import Run

log = logging.getLogger(__name__)
MAX_ARRAY = 1000  # Slurm's default MaxArraySize allows this
NOT_FOR_SBATCH = ("_target_", "submitit_folder", "max_num_timeout", "allow_sqlite")


def check_cluster(settings: dict[str, Any]) -> None:
    """Meet now whatever would keep the jobs from running."""
    if without_passwords(str(settings)) != str(settings):
        raise InputError("hydra.launcher holds a password, which job scripts would show. Jobs inherit the environment.")
    if local_database(os.environ.get("MLFLOW_TRACKING_URI")) and not settings["allow_sqlite"]:
        raise InputError(
            "a SQLite store is not safe on a shared file system. Start a server with: mlflow server --host HOST "
            "--backend-store-uri postgresql+psycopg2://USER@HOST/DATABASE, and set MLFLOW_TRACKING_URI=http://HOST:5000"
            " (see docs/clusters.md). To insist, add hydra.launcher.allow_sqlite=true."
        )
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("sbatch and srun are not on PATH. Run this on a login node of the cluster.")
    _Executor(settings).rehearse()


class SlurmLauncher:
    """A grid is queued whole, as an array that Slurm throttles. A search is queued as its results come in."""

    progress = 0.0

    def __init__(self, plan: Plan) -> None:
        self.executor, self.name = _Executor(plan.launcher_settings), plan.launcher_settings["name"]
        self.slots = min(plan.size, plan.launcher_settings["array_parallelism"])
        if plan.search:  # trials that start together cannot learn from each other
            self.slots = min(self.slots, max(plan.search.startup_trials, plan.size // 4))
        self.array_size = 0 if plan.search else MAX_ARRAY
        self.runs: dict[Ticket, Run] = {}
        self.unsent: list[TrialJob] = []
        self.jobs, self.changed = known_jobs(), time.monotonic()

    @property
    def busy(self) -> int:
        return len(self.runs)

    @property
    def has_room(self) -> bool:
        limit = max(self.slots, self.array_size) if len(self.unsent) == self.busy else self.slots
        return self.busy < limit and len(self.unsent) < MAX_ARRAY

    def adopt(self, run: Run) -> bool:
        ticket = ticket_of(run.record.tags[Tag.OWNER])
        if ticket is None or ticket not in self.jobs or self.jobs[ticket].is_over:
            return False
        self.runs[ticket] = run
        return True

    def launch(self, run: Run, trial: Trial, hopeless: Hopeless) -> None:
        """The run names its job before that exists. So however this process dies, no job is unaccounted for."""
        name = self.unsent[0].ticket.name if self.unsent else f"{self.name}-{secrets.token_hex(4)}"
        ticket = Ticket(name, len(self.unsent))
        self.runs[ticket] = run
        run.reopen(job_owner(ticket, submitting=True), SCHEDULED)
        self.unsent.append(TrialJob(ticket, run.id, trial, list(trusted_folders), hopeless))

    def wait(self) -> list[Run]:
        if self.unsent:
            self._submit()
        time.sleep(min(15, 1 + (time.monotonic() - self.changed) / 20))  # the controller serves the whole cluster
        try:
            self.jobs = known_jobs()
        except SlurmError as error:
            log.warning("%s", one_line(error))
            return []
        ended = []
        for ticket, run in list(self.runs.items()):
            if (job := self.jobs.get(ticket)) is None or job.is_over:
                run.end(*self._verdict(job))
                ended.append(self.runs.pop(ticket))
                self.changed = time.monotonic()
        return ended

    def stop(self) -> None:
        for name in {ticket.name for ticket in self.runs}:
            try:
                cancel(name)
            except SlurmError as error:
                log.warning("the jobs named %s were not cancelled: %s", name, one_line(error))
                return
        deadline = time.monotonic() + 45  # until it is over, a job may still write to its run
        while time.monotonic() < deadline and any(t in self.runs and not j.is_over for t, j in known_jobs().items()):
            time.sleep(0.5)
        for run in self.runs.values():
            run.end(KILLED, "interrupted")

    def close(self) -> None:
        for job in self.unsent:
            self.runs[job.ticket].end(KILLED, "it was not submitted")

    def _submit(self) -> None:
        self.executor.update_parameters(job_name=self.unsent[0].ticket.name)
        with uninterrupted(), _outside_any_job(), redirect_stderr(io.StringIO()):  # submitit prints what it raises
            try:
                first, *_ = self.executor.submit_array(self.unsent)
            except FailedJobError as error:
                raise SlurmError(f"Slurm refused the jobs: {error}") from error
            count, self.unsent, self.changed = len(self.unsent), [], time.monotonic()
        log.info("queued %d as job %s, with logs in %s", count, first.job_id.partition("_")[0], self.executor.folder)

    def _verdict(self, job: Job | None) -> tuple[str, str]:
        """For a job that ended without closing its run."""
        if job is None:
            return KILLED, "its Slurm job is gone"
        where = JobPaths(self.executor.folder, job.id).stdout.with_suffix(".*")
        return FAILED if job.state in BROKEN else KILLED, f"Slurm job {job.id} ended as {job.state}: see {where}"


class _Executor(SlurmExecutor):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings["submitit_folder"], settings["max_num_timeout"])
        given = {key: value for key, value in settings.items() if key not in NOT_FOR_SBATCH and value is not None}
        parameters = self._convert_parameters(given)
        for key in parameters.keys() - self._valid_parameters():
            raise InputError(f"unknown key 'hydra.launcher.{key}'. {suggest(key, settings.keys() - {key})}")
        # Some clusters requeue only on request.
        flags = {"requeue": True} | parameters.pop("additional_parameters")
        self.update_parameters(**parameters, additional_parameters=flags)

    def rehearse(self) -> None:
        try:
            with _outside_any_job():
                slurm("sbatch", "--test-only", script=self._make_submission_file_text("true", ""))
        except SlurmError as error:
            raise InputError(f"Slurm refuses these hydra.launcher settings: {error}") from error
        folder = JobPaths.get_first_id_independent_folder(self.folder)
        with suppress(OSError):
            folder.mkdir(parents=True)
            Path(folder, ".gitignore").write_text("*\n")  # or every run would count as an uncommitted change
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"cannot write to {folder}. Set hydra.launcher.submitit_folder to a shared folder.")


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """A sweep may be driven from a job of its own, whose resources its trials must not inherit."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    kept = {key: value for key, value in os.environ.items() if key.startswith(("SLURM_CONF", "SBATCH_"))}
    with clean_env():
        os.environ.update(kept)
        yield
