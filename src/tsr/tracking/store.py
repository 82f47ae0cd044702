"""Opening the store, and creating and listing its runs."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from tsr.errors import InputError, require_format
from tsr.interrupts import always_on_interrupt
from tsr.scope import once_per_call
from tsr.tracking.best import mend_best
from tsr.tracking.client import (
    configure_mlflow,
    repeating,
    store_call,
    to_record,
    without_passwords,
)
from tsr.tracking.finding import NAMED, newest, referred_to, refuse_deleted
from tsr.tracking.liveness import mark_dead_runs
from tsr.tracking.local import HOME_TAG, create_database, follow_move, local_database, sqlite_uri
from tsr.tracking.names import Name, numbered
from tsr.tracking.owner import describe_owner, is_alive, this_process
from tsr.tracking.queries import search_runs
from tsr.tracking.record import FORMAT, KILLED, RUNNING, SWEEP, TRAINING, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.schema import require_schema
from tsr.tracking.server import DATABASES, address, require_answer
from tsr.trust import resume_command

log = logging.getLogger(__name__)
MAX_NAME = 250  # characters, in MLflow


@once_per_call
def _opened() -> set[str]:
    """A server that this call has used before is waited for."""
    return set()


def open_store(create: bool = False, uri: str | None = None) -> Store:
    """The store that MLFLOW_TRACKING_URI names, or else ./mlruns, with the runs of dead processes marked."""
    store = Store(uri or os.environ.get("MLFLOW_TRACKING_URI"), create, probe=True)
    mark_dead_runs(store)
    return store


class Store:
    def __init__(self, uri: str | None, create: bool = False, probe: bool = False) -> None:
        configure_mlflow()
        self.database = local_database(uri)
        self.uri = sqlite_uri(self.database) if self.database else address(str(uri))
        self.reference = self.uri if self.database else str(uri)  # what opens it again, from any folder
        self.name = str(self.database or without_passwords(self.uri))
        self.writable = True
        if probe and self.uri not in _opened():
            require_answer(self.uri)
            if self.database.is_file() if self.database else self.uri.startswith(DATABASES):
                require_schema(self.uri)
        if self.database:
            self._prepare(self.database, create)
        with store_call():
            self.client = repeating(MlflowClient(self.uri))
        _opened().add(self.uri)

    def _prepare(self, database: Path, create: bool) -> None:
        if not (create or database.exists()):
            raise InputError(f"there are no runs yet: {database} does not exist. Train, or set MLFLOW_TRACKING_URI.")
        with suppress(OSError):
            database.parent.mkdir(parents=True, exist_ok=True)
        self.writable = database.parent.is_dir() and os.access(database.parent, os.W_OK)
        if create:
            self._require_writable()
        if self.writable:
            with self.lock(), store_call():
                if not (database.exists() and database.stat().st_size):  # SQLite leaves an empty one if it was deleted
                    create_database(database)
                follow_move(database)

    def _require_writable(self) -> None:
        if self.database and not self.writable:
            folder = self.database.parent
            raise InputError(f"cannot write to {folder}. Work in another folder, or set MLFLOW_TRACKING_URI.")

    def lock(self) -> AbstractContextManager[object]:
        """Keeps other tsr commands out of a local store while one reads and then writes."""
        return FileLock(self.database.with_suffix(".lock")) if self.database else nullcontext()

    @cached_property
    def _owner(self) -> str:
        """This process. From the moment that it may own a run, a signal marks its runs KILLED."""
        always_on_interrupt(self._abandon_own_runs)
        return this_process()

    def _abandon_own_runs(self) -> None:
        for record in self.search(f"attributes.status = '{RUNNING}'"):
            if record.tags.get(Tag.OWNER) == self._owner:
                Run(self.client, record).end(KILLED, "interrupted")
                if Tag.PARENT not in record.tags:
                    log.info("interrupted. To continue: %s", resume_command(record.handle))

    def claim(self, run: Run, force: bool = False) -> None:
        """Take an interrupted run over."""
        with self.lock() if self.writable else nullcontext():
            self.require_idle(run, force)
            run.reopen(self._owner)

    def require_idle(self, run: Run, force: bool = False) -> None:
        """Refuse to change a run that is running. `force` vouches that its owner on another machine is gone."""
        self._require_writable()
        owner = run.refresh().tags.get(Tag.OWNER, "")
        alive = is_alive(owner) if run.record.is_open else False
        if alive or (alive is None and not force):
            hint = "" if alive else " If that is no longer so, add --force."
            record = run.record
            raise InputError(f"{record.kind_name} {record.reference} is running, in {describe_owner(owner)}.{hint}")

    def rename(self, run: Run, name: Name) -> None:
        self._require_writable()
        with self.lock():
            text = name.among({text: other for text, other in self.names().items() if other.id != run.id})
            run.log(tags={Tag.NAME: text, Tag.RUN_NAME: text})
        run.refresh()

    def experiment_id(self) -> str:
        """The experiment for new runs. A deleted one keeps its name, so the next gets a number."""
        wanted = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "tsr"
        tags = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens a view without runs
        home = self.database.parent.as_uri() if self.database else None
        with self.lock(), store_call():
            for name in numbered(wanted):
                if (experiment := self.client.get_experiment_by_name(name)) is None:
                    if name != wanted:
                        log.info("the experiment '%s' was deleted, so new runs go to '%s'", wanted, name)
                    try:
                        location = f"{home}/artifacts" if home else None
                        return self.client.create_experiment(name, location, tags | ({HOME_TAG: home} if home else {}))
                    except MlflowException:  # on a server, another command may just have made it
                        if (experiment := self.client.get_experiment_by_name(name)) is None:
                            raise
                if experiment.lifecycle_stage == "active":
                    break
        assert experiment is not None
        return experiment.experiment_id

    def create(
        self,
        name: str | Name,
        kind: str,
        tags: Mapping[Tag, object],
        files: Mapping[str, str | bytes],
        parent: Run | None = None,
    ) -> Run:
        """A running run that this process owns, with the files that resuming it would need."""
        experiment = parent.record.experiment_id if parent else self.experiment_id()
        tags = {Tag.FORMAT: FORMAT, Tag.KIND: kind, Tag.OWNER: self._owner, **tags}
        texts = {str(key): str(value) for key, value in tags.items()} | (
            {Tag.PARENT.value: parent.id} if parent else {}
        )
        with self.lock() if isinstance(name, Name) else nullcontext(), store_call():
            if isinstance(name, Name):
                name = texts[Tag.NAME.value] = name.among(self.names())
            run = Run(self.client, to_record(self.client.create_run(experiment, tags=texts, run_name=name[:MAX_NAME])))
            with run.truthful():
                for file, content in files.items():
                    run.save(file, content)
        return run

    def names(self) -> dict[str, RunRecord]:
        return {record.tags[Tag.NAME]: record for record in self.search(NAMED)}

    @store_call()
    def run(self, run_id: str) -> Run:
        return Run(self.client, to_record(self.client.get_run(run_id)))

    @store_call()
    def search(self, condition: str, limit: int | None = None, deleted: bool = False) -> list[RunRecord]:
        """tsr's runs that meet an MLflow filter, the newest first: those that are active, or those that are not."""
        ours = " AND ".join(filter(None, [condition, f"tags.`{Tag.KIND}` != ''"]))
        found = {
            record.id: record for record in search_runs(self.client, ours, limit, deleted)
        }  # a new run shifts the pages
        return sorted(found.values(), key=lambda record: -record.started)[:limit]

    def trainings(self) -> list[RunRecord]:
        condition = f"tags.`{Tag.KIND}` = '{TRAINING}'"
        if not (records := self.search(condition)):
            refuse_deleted(self, condition)
        return records

    def trials(self, sweep: RunRecord) -> list[RunRecord]:
        """A request that is repeated after its answer was lost creates a trial twice. Then the newer one counts."""
        newest = {record.trial: record for record in reversed(self.search(f"tags.`{Tag.PARENT}` = '{sweep.id}'"))}
        return [newest[number] for number in sorted(newest)]

    def deleted_trials(self, sweep: RunRecord, present: list[RunRecord]) -> list[int]:
        """The numbers of those that were deleted, with tsr or in MLflow, and have not been trained anew."""
        hidden = self.search(f"tags.`{Tag.PARENT}` = '{sweep.id}'", deleted=True)
        numbers = {record.trial for record in hidden} | set(map(int, sweep.tags.get(Tag.DELETED_TRIALS, "").split()))
        return sorted(numbers - {record.trial for record in present})

    def find(self, reference: str, kind: str | None, latest: Callable[[], list[RunRecord]] | None = None) -> Run:
        """The run that a name, an id, the start of one, or `latest` means."""
        record = newest(self, kind, latest) if reference == "latest" else referred_to(self, reference)
        require_format(int(record.tags.get(Tag.FORMAT, 0)), FORMAT, f"run {record.short_id}")
        if kind == TRAINING and record.is_sweep:
            raise InputError(f"{record.reference} is a sweep. Name one of its trials: tsr runs {record.reference}")
        if kind == SWEEP and not record.is_sweep:
            parent = record.tags.get(Tag.PARENT)
            raise InputError(f"{record.reference} is not a sweep." + (f" Its sweep is {parent[:8]}." if parent else ""))
        log.info("%s %s: %s", record.kind_name, record.id, record.name)
        return next(iter(mend_best(self, [record])), None) or Run(self.client, record)
