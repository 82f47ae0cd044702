"""Training one run. A lone run, a sweep's trial and a resumed run all go through `train`."""

import logging
from collections.abc import Mapping

import torch

from tsr.config.schema import RunConfig
from tsr.errors import TsrError, one_line
from tsr.progress import Bar
from tsr.runs.data_record import record_data
from tsr.runs.datasets import load_splits
from tsr.runs.provenance import keep_user_code, record_setting
from tsr.runs.stages import fit_in_stages
from tsr.runs.watchers import Pruner, Report
from tsr.tasks.registry import task_of
from tsr.tasks.task import Results
from tsr.tracking.artifacts import CHECKPOINT, CONFIG
from tsr.tracking.names import Name
from tsr.tracking.record import FINISHED, TRAINING, RunRecord, Tag
from tsr.tracking.run import DeletedError, Run
from tsr.tracking.store import Store
from tsr.training.hardware import set_up_process

log = logging.getLogger(__name__)


def train_new(store: Store, config: RunConfig, tags: Mapping[Tag, object], name: str | Name | None = None) -> RunRecord:
    """Create a lone run for a config that has been through `preflight`, and train it."""
    choices = config.choices
    name = name or choices.get("experiment") or " ".join(choices.get(g) or "custom" for g in ("model", "preprocessing"))
    run = start_run(store, config, name, tags)
    log.info("run %s: %s", run.id, run.record.name)
    return train_here(run, config)


def train_here(run: Run, config: RunConfig) -> RunRecord:
    try:
        with run.truthful(), Bar(run.record.name, 1) as bar:
            train(run, config, bar.update)
    except DeletedError:
        raise
    except (Exception, SystemExit) as error:
        where = "" if isinstance(error, TsrError) else " Its artifact traceback.txt says where."
        raise TsrError(f"run {run.record.short_id} failed: {one_line(error).rstrip('.')}.{where}") from error
    return run.record


def start_run(
    store: Store, config: RunConfig, name: str | Name, tags: Mapping[Tag, object], parent: Run | None = None
) -> Run:
    if config.data.is_synthetic:
        tags = {**tags, Tag.SYNTHETIC: "true"}
        name = name if parent or isinstance(name, Name) or "synthetic" in name else f"{name} (synthetic)"
    monitor = task_of(config).monitor
    tags = {**tags, Tag.MONITOR: monitor.name, Tag.MONITOR_MODE: monitor.mode}
    return store.create(name, TRAINING, {**tags, Tag.DATA: config.data.fingerprint}, {CONFIG: config.to_yaml()}, parent)


def device_of(config: RunConfig, gpu: int) -> torch.device:
    return torch.device(f"cuda:{gpu}" if config.trainer.device == "cuda" else config.trainer.device)


def train(run: Run, config: RunConfig, report: Report, gpu: int = 0, pruner: Pruner = None) -> None:
    """Train from the run's checkpoint, or from the start, and close the run. Call it within `run.truthful()`."""
    device = device_of(config, gpu)
    set_up_process(device.type, int(config.trainer.threads))
    record_setting(run, config)
    splits = load_splits(config.data)
    if splits.fingerprint != config.data.fingerprint:
        raise TsrError(f"the data in {config.data.root} has changed since this run was set up.")
    record_data(run, splits)
    if training := fit_in_stages(run, config, splits, device, report, pruner):
        history = training.module.history
        results = task_of(config).conclude(training, splits)
        seconds = sum(epoch["seconds"] for epoch in history)
        results.metrics.update(epochs=len(history), kept_epoch=training.module.kept_epoch, seconds=seconds)
        keep_user_code(run, config)  # it may have imported more as it ran
        save_results(run, results)
        run.end(FINISHED)
    run.remove(CHECKPOINT)


def save_results(run: Run, results: Results) -> None:
    """The metrics come last, so a run that has them has the files."""
    for name, content in results.files.items():
        run.save(name, content)
    if results.metrics:
        run.log_once(results.metrics, tags={Tag.WEIGHTS: results.weights} if results.weights else None)
