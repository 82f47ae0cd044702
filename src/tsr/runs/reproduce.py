"""Training a saved config again, and saying whether the result is the same."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tsr.errors import InputError, require_format
from tsr.inference.classifier import Classifier
from tsr.runs import provenance
from tsr.runs.artifacts import CONFIG, ENVIRONMENT, MODEL
from tsr.runs.compose import Composer
from tsr.runs.config import HARDWARE, MAX_BYTES, RunConfig
from tsr.runs.datasets import DataChangedError, find_data
from tsr.runs.overrides import key_of
from tsr.runs.preflight import fit_to_machine, preflight
from tsr.runs.train import train_new
from tsr.tracking.record import FINISHED, SCORES, TRAINING, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import open_store


@dataclass(frozen=True)
class Reproduction:
    """`results` and `causes` list what differs. Nothing was compared if `source` is None."""

    record: RunRecord
    source: RunRecord | None = None
    results: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)


def reproduce(reference: str, overrides: Sequence[str], composer: Composer, command: str) -> Reproduction:
    source, saved = _read_source(reference)
    compare = source is not None and not overrides
    try:
        config = with_overrides(fit_to_machine(saved), overrides, composer)
    except DataChangedError as error:
        if not compare:
            raise InputError(f"{error} To train on this data anyway, add data.fingerprint=null.") from error
        config = error.config
    (config,) = preflight([config])
    store = open_store(create=True)
    tags = {Tag.COMMAND: command} | ({Tag.REPRODUCES: source.id} if source else {})
    name = " ".join([source.record.name, *(overrides or ["again"])]) if source else None
    record = train_new(store, config, tags, name)
    if not (source and compare):
        return Reproduction(record)
    run = store.run(record.id)
    results = _differing_results(source, run)
    run.log(tags={Tag.IDENTICAL: str(not results).lower()})
    causes = _causes(source, saved, run, config) if results and source.record.status == FINISHED else []
    return Reproduction(record, source.record, results, causes)


def with_overrides(saved: RunConfig, overrides: Sequence[str], composer: Composer) -> RunConfig:
    """A saved config with these changes, on its own data unless they name other data."""
    config = composer.config(overrides, saved)  # any mistake shows before the data is looked for
    keys = {key for key in map(key_of, overrides) if key.partition(".")[0] == "data"}
    if not keys & {"data", "data.root", "data.fingerprint"}:
        config = composer.config(overrides, find_data(saved))
    if config.data.source.get("legacy") and keys - {"data.batch_size", "data.size", "data.crop"}:
        return config.changed("data", legacy=False)  # the old rules serve only to give a run its old split
    return config


def _read_source(reference: str) -> tuple[Run | None, RunConfig]:
    path = Path(reference).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            return None, RunConfig.from_yaml(file.read(MAX_BYTES + 1), reference)
    if not reference.isalnum():
        raise InputError(f"'{reference}' is neither a config file nor a run id.")
    run = open_store().find(reference, TRAINING)
    return run, RunConfig.from_yaml(run.read(CONFIG), f"the config of run {run.record.short_id}")


def _differing_results(source: Run, run: Run) -> list[str]:
    if source.record.status != FINISHED:
        return [f"the source is {source.record.status}, and has no weights to compare"]
    before, after = (Classifier.from_bytes(r.read(MODEL)).fingerprint for r in (source, run))
    shared = [name for name in SCORES if name in source.record.metrics and name in run.record.metrics]
    scores = _changes({name: source.record.metrics[name] for name in shared}, run.record.metrics)
    return (["the weights"] if before != after else []) + scores


def _causes(source: Run, saved: RunConfig, run: Run, config: RunConfig) -> list[str]:
    before, after = (json.loads(r.read(ENVIRONMENT)) for r in (source, run))
    require_format(before.get("format"), provenance.FORMAT, ENVIRONMENT)
    for described, used in ((before, saved), (after, config)):
        described["data"] = {"fingerprint": used.data.fingerprint}
        described["hardware"] |= {key: getattr(used.trainer, key) for key in HARDWARE}
    changes = {topic: _changes(before[topic], after[topic]) for topic in ("data", "code", "versions", "hardware")}
    causes = [f"{topic}: {'; '.join(found)}" for topic, found in changes.items() if found]
    return causes or ["Data, code, versions and hardware are the same, so a component does not repeat itself."]


def _changes(before: dict, after: dict) -> list[str]:
    return [f"{key} was {value}, is {after.get(key)}" for key, value in before.items() if after.get(key) != value]
