"""Training a finished run on, as a new run."""

import logging
from collections.abc import Sequence

from tsr.config.compose import Composer
from tsr.config.init_from import find_source
from tsr.config.overrides import key_of, normalise
from tsr.config.schema import RunConfig
from tsr.config.space import is_sweep
from tsr.errors import InputError
from tsr.runs.datasets import find_data
from tsr.runs.preflight import fit_to_machine, preflight
from tsr.runs.provenance import environment, record_upgrade, records_of
from tsr.runs.resume import Permits, check_code
from tsr.runs.saved import try_saved
from tsr.runs.train import start_run, train_here
from tsr.runs.watchers import addons_of
from tsr.tasks.recipes import recipe_of
from tsr.tracking.artifacts import CHECKPOINT, CONFIG, LAST_EPOCH, MODEL
from tsr.tracking.names import Name
from tsr.tracking.record import FINISHED, PRUNED, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import Store
from tsr.training.last_epoch import as_checkpoint

log = logging.getLogger(__name__)
EPOCHS = "trainer.max_epochs"


def extend_run(
    store: Store, source: Run, overrides: Sequence[str], name: Name | None, command: str, permits: Permits
) -> RunRecord:
    """The source stays as it is."""
    config = find_source(fit_to_machine(_longer(source, overrides)))
    try_saved([config])
    _require_unstopped(source, config)
    changed = check_code(now := environment([config]), [source], permits, command)
    (config,) = preflight([find_data(config)])
    tags: dict[Tag, object] = {Tag.COMMAND: command, Tag.EXTENDS: source.id}
    if mixed := ", ".join(changed) or source.record.tags.get(Tag.CODE_CHANGED):
        tags[Tag.CODE_CHANGED] = mixed[:2000]
    automatic = f"{source.record.name.partition(f' {EPOCHS}=')[0]} {EPOCHS}={config.trainer.max_epochs}"
    checkpoint = as_checkpoint(source.read(LAST_EPOCH), source.read(MODEL)) if source.has(LAST_EPOCH) else None
    run = start_run(store, config, name or automatic, tags)
    log.info("run %s: %s", run.id, run.record.name)
    with run.truthful():
        if checkpoint:
            record_upgrade(run, records_of([source]), now)
            run.save(CHECKPOINT, checkpoint)
        else:
            log.info("the source did not keep its optimizer's state, so its epochs are trained again first")
    return train_here(run, config)


def _longer(source: Run, overrides: Sequence[str]) -> RunConfig:
    record = source.record
    if record.status != FINISHED:
        remedy = "Train it in full with tsr reproduce" if record.status == PRUNED else "Finish it first: tsr resume"
        raise InputError(f"run {record.reference} is {record.status}. {remedy} {record.reference}")
    if not overrides:
        raise InputError(f"give {EPOCHS}=N, the total. To only rename a run, do so in the MLflow UI.")
    for line in overrides:
        if key_of(line) != EPOCHS or is_sweep(normalise(line)):
            sweep = f", or extend its sweep, {record.tags[Tag.PARENT][:8]}" if Tag.PARENT in record.tags else ""
            raise InputError(
                f"a run is extended by one value of {EPOCHS}, and keeps its recipe. For '{line}', use "
                f"tsr reproduce {record.reference} with overrides, or tsr train init_from={record.reference}{sweep}."
            )
    saved = RunConfig.from_yaml(source.read(CONFIG), CONFIG)
    config, had = Composer().config(overrides, saved), saved.trainer.max_epochs
    if config.trainer.max_epochs <= had:
        more = config.trainer.max_epochs
        raise InputError(
            f"'{EPOCHS}' counts all epochs, and run {record.reference} has {had}. "
            f"To add {more}, write {EPOCHS}={had + more}"
        )
    return RunConfig.checked(config.changed("trainer", extended_after=saved.trainer.stages).model_dump())


def _require_unstopped(source: Run, config: RunConfig) -> None:
    record, epochs = source.record, config.trainer.max_epochs
    again = f"tsr reproduce {record.reference} {EPOCHS}={epochs}"
    if not addons_of(config, record.short_id).can_resume:
        raise InputError(f"a callback of this run works on its whole length, so it cannot train on. Use: {again}")
    monitor, stop = record.monitor, recipe_of(config, record.monitor).stop
    merits = [monitor.merit(value) for value in source.curve(f"epoch/{monitor.name}").values()]
    if (trained := int(record.metrics["epochs"])) < config.trainer.stages[-2] or (stop and merits and stop(merits)):
        without = "stop=none" if stop else "callbacks=none"
        raise InputError(f"this run stopped early, after epoch {trained}, and would again. Use: {again} {without}")
