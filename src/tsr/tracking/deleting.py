"""Deleting runs, with their files."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from mlflow.exceptions import MlflowException

from tsr.errors import InputError, TsrError, listed, one_line
from tsr.tracking.best import name_best
from tsr.tracking.client import store_call, without_passwords
from tsr.tracking.description import related_runs
from tsr.tracking.finding import last_started, matches, only_one, referred_to
from tsr.tracking.queries import all_pages
from tsr.tracking.record import DELETED, RunRecord, Tag
from tsr.tracking.run import DeletedError, Run
from tsr.tracking.store import Store

FINE_TUNED = "params.init_from != 'null'"
DERIVED = (FINE_TUNED, *(f"tags.`{tag}` != ''" for tag in (Tag.REPRODUCES, Tag.EXTENDS)))


class Deletion(NamedTuple):
    """A run or a sweep, with all that goes with it."""

    run: Run
    trials: list[Run]

    @property
    def runs(self) -> list[Run]:
        return [self.run, *self.trials]

    @property
    def size(self) -> int | None:
        """In bytes, if the files are on this machine."""
        folders = [run.folder for run in self.runs]
        files = (path for folder in folders if folder for path in folder.rglob("*"))
        return sum(path.lstat().st_size for path in files if not path.is_dir()) if all(folders) else None


def deletions(store: Store, references: Sequence[str]) -> list[Deletion]:
    """What was deleted in MLflow still has its files, so it can be named too."""
    records = {record.id: record for record in (_referred_to(store, reference) for reference in references)}
    found = []
    for record in records.values():
        if record.tags.get(Tag.PARENT) not in records:
            family = f"tags.`{Tag.PARENT}` = '{record.id}'"
            trials = [*store.search(family), *store.search(family, deleted=True)] if record.is_sweep else []
            found.append(Deletion(Run(store.client, record), [Run(store.client, trial) for trial in trials]))
    return found


def require_deletable(store: Store, doomed: Sequence[Deletion], force: bool) -> list[RunRecord]:
    """Returns the other runs that were fine-tuned from these."""
    ids = {run.id for deletion in doomed for run in deletion.runs}
    for deletion in doomed:
        parent = deletion.run.record.tags.get(Tag.PARENT)
        sweeps = [Run(store.client, record) for record in matches(store, parent)] if parent else []
        for run in [*sweeps, deletion.run, *(trial for trial in deletion.trials if trial.record.is_open)]:
            store.require_idle(run, force)
    with store_call():
        if versions := _registered(store, ids):
            raise InputError(
                f"the registered model {listed(versions)} has its files in what would be deleted. "
                "Delete that version in MLflow first."
            )
    started_from = store.search(FINE_TUNED)
    heirs = [record for record in started_from if record.params["init_from"] in ids and record.id not in ids]
    for heir in (heir for heir in heirs if heir.is_open and not force):
        raise InputError(f"run {heir.reference} is running, and starts from run {heir.params['init_from'][:8]}.")
    return heirs


def delete(store: Store, doomed: Sequence[Deletion], force: bool) -> list[Run]:
    """Returns the sweeps that have lost some of their trials.

    The runs go first and then their files, so that none is ever listed without them. Deleting again completes it.
    """
    with store.lock():
        require_deletable(store, doomed, force)  # the user may have taken long to answer
        sweeps = _note_on_sweeps(store, [deletion.run.record for deletion in doomed])
        for run in (run for deletion in doomed for run in reversed(deletion.runs)):
            _hide(run)
    for sweep in sweeps:
        name_best(sweep, store.trials(sweep.record))
    ids = {run.id for deletion in doomed for run in deletion.runs}
    for record in (record for condition in DERIVED for record in store.search(condition)):
        if not ids.isdisjoint(related_runs(record).values()):
            Run(store.client, record).describe()  # without its link
    for run in (run for deletion in doomed for run in deletion.runs):
        _remove_files(run)
    return sweeps


def _referred_to(store: Store, reference: str) -> RunRecord:
    if reference == "latest":
        return last_started(store)[0]
    found = matches(store, reference) or matches(store, reference, deleted=True)
    return only_one(reference, found) if found else referred_to(store, reference)


def _registered(store: Store, ids: set[str]) -> list[str]:
    try:
        versions = list(all_pages(store.client.search_model_versions))
    except MlflowException as error:
        if error.get_http_status_code() not in (400, 404):  # a server without a registry
            raise
        return []
    return [f"{version.name}/{version.version}" for version in versions if version.run_id in ids]


def _note_on_sweeps(store: Store, records: Sequence[RunRecord]) -> list[Run]:
    """After `mlflow gc`, nothing else would tell of these trials."""
    sweeps = []
    for parent in dict.fromkeys(record.tags[Tag.PARENT] for record in records if Tag.PARENT in record.tags):
        for sweep in (Run(store.client, record) for record in matches(store, parent)):
            numbers = [str(record.trial) for record in records if record.tags.get(Tag.PARENT) == parent]
            known = dict.fromkeys([*sweep.record.tags.get(Tag.DELETED_TRIALS, "").split(), *numbers])
            sweep.log(tags={Tag.DELETED_TRIALS: " ".join(list(known)[-800:])})  # as many as a tag can hold
            sweeps.append(sweep)
    return sweeps


@store_call()
def _hide(run: Run) -> None:
    if Tag.PURGED in run.record.tags and run.record.status == DELETED:
        return
    with suppress(DeletedError, MlflowException):  # in a deleted experiment, a run takes no changes
        if run.record.status == DELETED:
            run.client.restore_run(run.id)  # for its tag
        run.log(tags={Tag.PURGED: "true"})
    run.client.delete_run(run.id)


def _remove_files(run: Run) -> None:
    try:
        run.remove_all()
    except Exception as error:  # each kind of artifact store has errors of its own
        raise TsrError(
            f"the runs are deleted, but the files of {run.record.short_id} and any after it are left: "
            f"{without_passwords(one_line(error))[:300].rstrip('.')}. Give the command again, or run mlflow gc."
        ) from error
