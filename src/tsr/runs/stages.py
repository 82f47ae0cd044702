"""Fitting a run's model, in one stage, and one more for each time that `tsr extend` has given it more epochs.

Each stage is trained as a run of that length, and the next goes on from its last epoch. So an extended run's config
alone gives its weights, and its source's checkpoint only saves time.
"""

import torch

from tsr.config.schema import RunConfig
from tsr.data.signset import Splits
from tsr.runs.watchers import Progress, PrunedError, Pruner, Record, Report, RunLogger, addons_of, log_folder
from tsr.tasks.registry import task_of
from tsr.tasks.task import Training
from tsr.tracking.artifacts import CHECKPOINT
from tsr.tracking.record import KILLED, Tag
from tsr.tracking.run import Run
from tsr.training.checkpoint import Checkpoint, load_checkpoint
from tsr.training.fit import fit


def fit_in_stages(
    run: Run, config: RunConfig, splits: Splits, device: torch.device, report: Report, pruner: Pruner
) -> Training | None:
    """From the run's checkpoint, or from the start. A run that is pruned is closed, and gives None."""
    while True:
        checkpoint = load_checkpoint(run.read(CHECKPOINT)) if run.has(CHECKPOINT) else None
        addons = addons_of(config, run.record.short_id)
        epochs = _stage_of(checkpoint, config.trainer.stages) if addons.can_resume else config.trainer.max_epochs
        task = task_of(config.changed("trainer", max_epochs=epochs))
        module, data, files = training = task.set_up(splits)
        for name, content in files.items():
            run.save(name, content)
        if addons:
            module.hparams.update(params := config.params())
            for logger in addons.loggers.values():
                logger.log_hyperparams(params)
        record = Record(run, module, pruner, is_last=epochs == config.trainer.max_epochs)
        watchers = Progress(report), RunLogger(run, task.scores, addons.folder)
        try:
            with log_folder(run, addons):
                fit(module, data, device, checkpoint, record.epoch_done, addons, watchers, record.keep_last)
        except PrunedError:
            run.log(tags={Tag.PRUNED: len(module.history)})
            run.end(KILLED, f"pruned after epoch {len(module.history)}")
            return None
        record.log_curves()
        if not record.goes_on:
            return training


def _stage_of(checkpoint: Checkpoint | None, stages: list[int]) -> int:
    """The one that it is in. A run that stops early finishes in that stage."""
    epoch = len(checkpoint["history"]) + (not checkpoint.get("finished")) if checkpoint else 1
    return next((end for end in stages if epoch <= end), stages[-1])
