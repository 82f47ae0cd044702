"""Which run a word on the command line means."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import TYPE_CHECKING

from tsr.errors import InputError
from tsr.tracking.client import restore_hint, store_call
from tsr.tracking.record import FINISHED, SWEEP, TRAINING, RunRecord, Tag

if TYPE_CHECKING:
    from tsr.tracking.store import Store

NAMED = f"tags.`{Tag.NAME}` != ''"
MOST_SHOWN = 5


def newest(store: Store, kind: str | None, candidates: Callable[[], list[RunRecord]] | None) -> RunRecord:
    """What `latest` means: the first of the candidates, or else the newest sweep or finished training run."""
    finished = f" AND attributes.status = '{FINISHED}'" if kind == TRAINING else ""
    condition = f"tags.`{Tag.KIND}` = '{kind}'{finished}" if kind else f"attributes.status != '{FINISHED}'"
    if not (found := candidates() if candidates else store.search(condition, limit=1)):
        refuse_deleted(store, condition)
        what = {TRAINING: "finished training run", SWEEP: "sweep", None: "unfinished run or sweep"}[kind]
        raise InputError(f"there is no {what} in {store.name}.")
    return found[0]


def last_started(store: Store) -> list[RunRecord]:
    """The newest lone run or sweep. A trial stands for its sweep."""
    if not (found := store.search("", limit=1)):
        raise InputError(f"there are no runs in {store.name}.")
    parent = found[0].tags.get(Tag.PARENT)
    return [referred_to(store, parent)] if parent else found


def referred_to(store: Store, reference: str) -> RunRecord:
    if not (found := matches(store, reference)):
        for record in matches(store, reference, deleted=True):
            raise _deleted(store, record)
        if close := get_close_matches(reference, store.names(), n=1):
            raise InputError(f"there is no run '{reference}' in {store.name}. Did you mean '{close[0]}'?")
        raise InputError(
            f"there is no run '{reference}' in {store.name}: give a name, an id that tsr runs lists, or latest. "
            "If it is in another store, set MLFLOW_TRACKING_URI."
        )
    return only_one(reference, found)


def only_one(reference: str, found: list[RunRecord]) -> RunRecord:
    if len(found) > 1:
        raise InputError(f"'{reference}' fits several runs: {', '.join(r.id[:12] for r in found[:MOST_SHOWN])}.")
    return found[0]


def matches(store: Store, reference: str, deleted: bool = False) -> list[RunRecord]:
    """By the name that it was given, else by id, else by the name that MLflow shows, which can be edited there.

    A filter cannot hold all characters, so those are wildcards in it, and the names are compared here.
    """
    pattern = re.sub(r"[^ -~]|['\"`%\\\[]", "%", reference)
    is_hex = re.fullmatch("[0-9a-fA-F]{1,32}", reference)

    def given(deleted: bool) -> list[RunRecord]:
        alike = store.search(f"{NAMED} AND tags.`{Tag.NAME}` LIKE '{pattern}'", deleted=deleted)
        return [record for record in alike if record.tags[Tag.NAME] == reference]

    if not (is_hex and len(reference) >= 8):  # which no name is
        if found := given(deleted):
            return found
        if given(deleted=True):  # it must not come to mean some other run
            return []
    if is_hex and (found := store.search(f"attributes.run_id LIKE '{reference.lower()}%'", MOST_SHOWN, deleted)):
        return found
    shown = store.search(f"attributes.run_name LIKE '{pattern}'", deleted=deleted)
    return [record for record in shown if record.name == reference]


def refuse_deleted(store: Store, condition: str) -> None:
    """Say so if what was not found has been deleted in MLflow, and can be restored."""
    for record in store.search(condition, limit=1, deleted=True):
        if Tag.PURGED not in record.tags:
            raise _deleted(store, record)


@store_call()
def _deleted(store: Store, record: RunRecord) -> InputError:
    what, command = f"{record.kind_name} {record.short_id}", f"runs restore --run-id {record.id}"
    if Tag.PURGED in record.tags:
        return InputError(f"{what} was deleted, with its files.")
    if (experiment := store.client.get_experiment(record.experiment_id)).lifecycle_stage != "active":
        what = f"the experiment '{experiment.name}', with {what},"
        command = f"experiments restore --experiment-id {experiment.experiment_id}"
    return InputError(f"{what} was deleted. {restore_hint(store.uri, command)}")
