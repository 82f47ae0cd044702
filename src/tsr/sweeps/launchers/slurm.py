"""Running trials as Slurm jobs, through submitit. The jobs need nothing from this process once they are queued."""

import io
import logging
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from pathlib import Path
from typing import Any, NamedTuple

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, JobPaths
from submitit.helpers import clean_env

from tsr.config.plan import Plan, Trial
from tsr.errors import InputError, one_line, suggest
from tsr.interrupts import uninterrupted
from tsr.runs.watchers import Pruner
from tsr.sweeps.launchers.slurm_job import TrialJob
from tsr.tracking.client import without_passwords
from tsr.tracking.jobs import BROKEN, Job, SlurmError, Ticket, cancel, is_over_limit, known_jobs, largest_array, slurm
from tsr.tracking.local import local_database
from tsr.tracking.owner import job_owner, this_process, ticket_of
from tsr.tracking.record import FAILED, KILLED, SCHEDULED, Tag
from tsr.tracking.run import DeletedError, Run
from tsr.trust import trusted

log = logging.getLogger(__name__)
NOT_FOR_SBATCH = ("_target_", "submitit_folder", "max_num_timeout", "allow_sqlite")
# sbatch would prefer these variables to the script, on which tsr relies to find, requeue and follow its jobs.
OVERRULING = ("JOB_NAME", "ARRAY_INX", "SIGNAL", "NO_REQUEUE", "WAIT", "OUTPUT", "ERROR", "OPEN_MODE")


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
    _Executor(settings).check()


class _Unsent(NamedTuple):
    run: Run
    trial: Trial
    pruner: Pruner


class SlurmLauncher:
    """A grid is queued as an array that Slurm throttles. A search is queued as its results come in.

    What exceeds the cluster's limits follows as jobs end. Only sbatch knows them all, so a refused array is halved.
    """

    progress = 0.0

    def __init__(self, plan: Plan) -> None:
        self.executor, self.name = _Executor(plan.launcher_settings), plan.launcher_settings["name"]
        self.slots = min(plan.size, plan.launcher_settings["array_parallelism"])
        if plan.search:  # trials that start together cannot learn from each other
            self.slots = min(self.slots, max(plan.search.startup_trials, plan.size // 4))
        self.is_grid, self.array_size = not plan.search, largest_array()
        self.runs: dict[Ticket, Run] = {}
        self.unsent: list[_Unsent] = []
        self.when_refused: dict[Ticket, Job] | None = None  # the queue as it then was
        self.jobs, self.changed = known_jobs(), time.monotonic()

    @property
    def busy(self) -> int:
        return len(self.runs) + len(self.unsent)

    @property
    def has_room(self) -> bool:
        return len(self.unsent) < self._room

    @property
    def _room(self) -> int:
        """For more jobs. Slurm throttles each array by itself, so only a lone one may hold more than `slots`."""
        return max(self.slots, self.array_size) if self.is_grid and not self.runs else self.slots - len(self.runs)

    def adopt(self, run: Run) -> bool:
        ticket = ticket_of(run.record.tags[Tag.OWNER])
        if ticket is None or ticket not in self.jobs or self.jobs[ticket].is_over:
            return False
        self.runs[ticket] = run
        return True

    def launch(self, run: Run, trial: Trial, pruner: Pruner) -> None:
        run.reopen(this_process(), SCHEDULED)
        self.unsent.append(_Unsent(run, trial, pruner))

    def wait(self) -> list[Run]:
        if self.jobs != self.when_refused:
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
        for run in [*self.runs.values(), *(waiting.run for waiting in self.unsent)]:
            run.end(KILLED, "interrupted")

    def close(self) -> None:
        for waiting in self.unsent:
            waiting.run.end(KILLED, "it was not submitted")

    def _submit(self) -> None:
        while (count := min(len(self.unsent), self.array_size, self._room)) > 0:
            try:
                self._send(count)
            except SlurmError as error:
                if count > 1:
                    self.array_size = count // 2
                    continue
                if not (self.runs or _must_wait(error, lambda: self.jobs)):
                    raise SlurmError(f"Slurm refused the jobs: {error}") from error
                if self.when_refused is None:
                    log.info("Slurm takes no more jobs for now, so the rest follow as jobs end: %s", one_line(error))
                self.when_refused = self.jobs
                return

    def _send(self, count: int) -> None:
        """Each run names its job before that exists. So however this process dies, no job is unaccounted for."""
        self.executor.require_room(count)
        name = f"{self.name}-{secrets.token_hex(4)}"
        batch = {Ticket(name, place): waiting for place, waiting in enumerate(self.unsent[:count])}
        jobs = []
        for ticket, (run, trial, pruner) in batch.items():
            with suppress(DeletedError):  # its job will end at once
                run.log(tags={Tag.OWNER: job_owner(ticket, submitting=True)})
            jobs.append(TrialJob(ticket, run.id, trial, trusted(), pruner))
        self.executor.update_parameters(job_name=name)
        with uninterrupted(), _for_sbatch(), redirect_stderr(io.StringIO()):  # submitit prints what it raises
            try:
                first, *_ = self.executor.submit_array(jobs)
            except FailedJobError as error:
                raise SlurmError(str(error)) from error
            self.runs |= {ticket: waiting.run for ticket, waiting in batch.items()}
            self.unsent, self.changed = self.unsent[count:], time.monotonic()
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

    def require_room(self, count: int) -> None:
        """Ask first, since submitit leaves files behind for each job that is refused."""
        try:
            self._rehearse(*[f"--array=0-{count - 1}"] * (count > 1))
        except SlurmError as error:
            if is_over_limit(error):  # a rehearsal also fails while nodes are down, when a job would wait for them
                raise

    def _rehearse(self, *flags: str) -> None:
        with _for_sbatch():
            slurm("sbatch", "--test-only", *flags, script=self._make_submission_file_text("true", ""))

    def check(self) -> None:
        try:
            self._rehearse()
        except SlurmError as error:
            if not _must_wait(error, known_jobs):
                raise InputError(f"Slurm refuses these hydra.launcher settings: {error}") from error
        folder = JobPaths.get_first_id_independent_folder(self.folder)
        with suppress(OSError):
            folder.mkdir(parents=True)
            Path(folder, ".gitignore").write_text("*\n")  # or every run would count as an uncommitted change
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"cannot write to {folder}. Set hydra.launcher.submitit_folder to a shared folder.")


def _must_wait(error: SlurmError, jobs: Callable[[], dict[Ticket, Job]]) -> bool:
    """Whether the refusal will pass, when some of this user's jobs have ended."""
    return is_over_limit(error) and any(not job.is_over for job in jobs().values())


@contextmanager
def _for_sbatch() -> Iterator[None]:
    """The environment to submit from. Jobs need all of it, though some clusters pass on none by default."""
    before = dict(os.environ)
    kept = {key: value for key, value in before.items() if key.startswith(("SLURM_CONF", "SBATCH_"))}
    added = [item for item in before.get("SBATCH_EXPORT", "").split(",") if "=" in item]
    # A sweep may be driven from a job of its own, whose resources its trials must not inherit.
    with clean_env() if "SLURM_JOB_ID" in before else nullcontext():
        os.environ.update(kept, SBATCH_EXPORT=",".join(["ALL", *added]))
        for name in ("SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV", *(f"SBATCH_{name}" for name in OVERRULING)):
            os.environ.pop(name, None)
        try:
            yield
        finally:
            del os.environ["SBATCH_EXPORT"]
            os.environ.update(before)
