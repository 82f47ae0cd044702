"""Training a saved config again, and saying whether the result is the same."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tsr.config.backbone import chooses_weights
from tsr.config.compose import Composer
from tsr.config.init_from import SourceChangedError, find_run, find_source
from tsr.config.overrides import key_of
from tsr.config.plan import typed_name
from tsr.config.schema import HARDWARE, MAX_BYTES, RunConfig, saved_by
from tsr.errors import InputError, listed
from tsr.migrations import UNRECORDED
from tsr.runs.datasets import DataChangedError, find_data
from tsr.runs.preflight import fit_to_machine, preflight
from tsr.runs.provenance import Environment, changed_files, user_code
from tsr.runs.saved import try_saved
from tsr.runs.train import train_new
from tsr.tracking.artifacts import CODE, CONFIG
from tsr.tracking.finding import matches
from tsr.tracking.record import FINISHED, SCORES, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import open_store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reproduction:
    """`results` and `causes` list what differs. Nothing was compared if `source` is None."""

    record: RunRecord
    source: RunRecord | None = None
    results: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)


def reproduce(reference: str, overrides: Sequence[str], composer: Composer, command: str) -> Reproduction:
    given_name, overrides = typed_name(overrides)
    source, source_id, saved = _read_source(reference)
    compare = source is not None and not overrides
    config = fit_to_machine(saved)
    keys = set(map(key_of, overrides))
    starts_elsewhere = "init_from" in keys or (not saved.init_from and ("init_hash" in keys or chooses_weights(keys)))
    try:
        config = config if starts_elsewhere else find_source(config)
    except SourceChangedError as error:
        if not compare:
            remedy = f"init_from={saved.init_from}" if saved.init_from else "init_hash=null"
            raise InputError(f"{error} To start from the new one, add {remedy}.") from error
        config = error.config
    _try_with_todays_code(composer.config(overrides, config), source)
    try:
        config = with_overrides(config, overrides, composer)
    except DataChangedError as error:
        if not compare:
            raise InputError(f"{error} To train on this data anyway, add data.fingerprint=null.") from error
        config = error.config
    (config,) = preflight([config])
    store = open_store(create=True)
    tags = {Tag.COMMAND: command} | ({Tag.REPRODUCES: source_id} if source_id else {})
    known = [source.record] if source else matches(store, source_id) if source_id else []
    name = " ".join([known[0].name, *(overrides or ["again"])]) if known else None
    record = train_new(store, config, tags, given_name or name)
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
    elif "data.fingerprint" not in keys:
        config = config.changed("data", fingerprint=None)
    if config.data.source.get("legacy") and keys - {"data.batch_size", "data.size", "data.crop"}:
        return config.changed("data", legacy=False)  # the old rules serve only to give a run its old split
    return config


def _try_with_todays_code(config: RunConfig, source: Run | None) -> None:
    """Name the user's files that have changed since the source ran. Its copy of them is only pointed to."""
    kept = Environment.of(source) if source else None
    if not (source and kept and kept.user_code):
        return try_saved([config])
    place = source.folder / CODE if source.folder else f"its artifact {CODE}/"
    has_copy = any(source.has(f"{CODE}/{name}") for name in kept.user_code if ".." not in name)
    hint = f" The run's own copy is in {place}. To use that, name it with --config-dir." * has_copy
    now = user_code([config])
    if changed := [name for name, digest in kept.user_code.items() if now.get(name, digest) != digest]:
        log.warning("your code has changed since the run: %s. Today's is used.%s", listed(changed, 20), hint)
    try:
        try_saved([config])
    except InputError as error:
        raise InputError(f"{error}{hint * ('_target_' in str(error))}") from error


def _read_source(reference: str) -> tuple[Run | None, str | None, RunConfig]:
    """A file may name its run, which may be in another store."""
    path = Path(reference).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        return None, saved_by(content), RunConfig.from_yaml(content, reference)
    run = find_run(reference, f"'{reference}' is neither a config file nor a run.")
    return run, run.id, RunConfig.from_yaml(run.read(CONFIG), f"the config of run {run.record.short_id}")


def _differing_results(source: Run, run: Run) -> list[str]:
    if source.record.status != FINISHED:
        return [f"the source is {source.record.status}, and has no weights to compare"]
    before, after = (r.record.tags.get(Tag.WEIGHTS) for r in (source, run))
    shared = [
        name
        for name in dict.fromkeys([*SCORES, run.record.monitor.name])
        if name in source.record.metrics and name in run.record.metrics
    ]
    scores = _changes({name: source.record.metrics[name] for name in shared}, run.record.metrics)
    return (["the weights"] if before != after else []) + scores


def _causes(source: Run, saved: RunConfig, run: Run, config: RunConfig) -> list[str]:
    before, after = (Environment.of(r) or Environment() for r in (source, run))
    old, new = (e.hardware | c.trainer.model_dump(include=set(HARDWARE)) for e, c in ((before, saved), (after, config)))
    replaced = saved.init_hash not in (None, UNRECORDED, config.init_hash)
    changes = {
        "data": _changes({"fingerprint": saved.data.fingerprint}, {"fingerprint": config.data.fingerprint}),
        "init_from": [f"{config.init_from} has been replaced"] if replaced and config.init_from else [],
        "pretrained weights": [f"their hash was {saved.init_hash}, is {config.init_hash}"]
        if replaced and not config.init_from
        else [],
        "code": _code_changes(before, after),
        "versions": _changes(before.versions, after.versions),
        "hardware": _changes(old, new),
    }
    if mixed := source.record.tags.get(Tag.CODE_CHANGED):
        changes["code"].append(f"the source was resumed with other code in {mixed}")
    causes = [f"{topic}: {'; '.join(found)}" for topic, found in changes.items() if found]
    return causes or ["Data, code, versions and hardware are the same, so a component does not repeat itself."]


def _code_changes(before: Environment, after: Environment) -> list[str]:
    ours = ["tsr's code differs"] if before.code.get("fingerprint") != after.code["fingerprint"] else []
    theirs = [f"your code differs in {', '.join(files)}"] if (files := changed_files(after, [before])) else []
    unknown = ["yours may differ too"] if after.user_code and not before.user_code_from_start else []
    return [*theirs, *ours, *unknown, *_changes(before.code, after.code)]


def _changes(before: dict, after: dict) -> list[str]:
    return [f"{key} was {value}, is {after.get(key)}" for key, value in before.items() if after.get(key) != value]
