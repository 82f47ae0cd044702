"""Running Lightning's Trainer on a module."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint as CheckpointCallback
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment

from tsr.errors import TsrError, one_line
from tsr.training.addons import FOR_VIEWS, Addons
from tsr.training.checkpoint import IN_MEMORY, Checkpoint, Checkpoints, require_storable
from tsr.training.datamodule import MemoryData
from tsr.training.module import TaskModule
from tsr.training.recipe import needs_closure
from tsr.training.turns import SharedGpu, out_of_turn

# These tell of the hardware, and give tips. What a callback has to say still shows.
CHATTY = (
    "pytorch_lightning.utilities.rank_zero", "lightning_fabric.utilities.rank_zero",
    "pytorch_lightning.accelerators", "pytorch_lightning.trainer",
)  # fmt: skip
# Gets the run's state after each epoch. None stands for one that cannot be resumed exactly.
EpochDone = Callable[[Checkpoint | None], None]
Keep = Callable[[Checkpoint], None] | None


def fit(
    module: TaskModule,
    data: MemoryData,
    device: torch.device,
    checkpoint: Checkpoint | None = None,
    epoch_done: EpochDone = lambda checkpoint: None,
    addons: Addons | None = None,
    watchers: Sequence[Callback | Logger] = (),
    keep_last: Keep = None,
) -> None:
    """Train for the epochs that are left. The model ends on the device, with the weights that the run keeps.

    `watchers` are tsr's own, and content with bundles. `keep_last` gets the state that a longer run could go on from,
    if there is one.
    """
    addons, module.batches = addons or Addons(), data.train.batches
    if checkpoint:
        module.history = checkpoint["history"]
        rest = {name: value for name, value in module.state_dict().items() if not name.startswith("model.")}
        checkpoint["state_dict"] = rest | checkpoint["state_dict"]  # 0.1.0 saved only the model's
    if checkpoint and (checkpoint.get("finished") or module.stops_early or len(module.history) >= module.recipe.epochs):
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
    else:
        if can_bundle(module.to(device), addons):
            module.bundle({name: split.batch_size for name, split in data.splits.items()})
        else:
            data.prepare = module.prepare
        with quietly():
            epochs = Epochs(Checkpoints(checkpoint), epoch_done, addons, keep_last)
            trainer = make_trainer(module, device, addons, epochs, watchers)
            try:
                trainer.fit(module.train(), data, ckpt_path=IN_MEMORY if checkpoint else None)
            finally:
                module.drop_graphs()
        module.on_save_checkpoint(final := {"finished": True, "state_dict": module.state_dict()})
        epoch_done(final)
    if module.best_weights:
        module.model.load_state_dict(module.best_weights)
    module.model.to(device)


def can_bundle(module: TaskModule, addons: Addons) -> bool:
    """Only if nothing needs to see or change single steps."""
    recipe = module.recipe
    return recipe.loop.is_plain and not addons and not needs_closure(recipe.optimizer(module.model.parameters()))


class Epochs(Callback):
    """The first of the callbacks, so that the others find each epoch seeded and its scores logged."""

    def __init__(self, checkpoints: Checkpoints, epoch_done: EpochDone, addons: Addons, keep_last: Keep = None) -> None:
        self.checkpoints, self.epoch_done, self.addons, self.has_trained = checkpoints, epoch_done, addons, False
        self.keep_last = keep_last if addons.can_resume else None

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if self.has_trained:
            for key, callback in self.addons.callbacks.items():
                require_storable(callback.state_dict(), key)
            for logger in trainer.loggers:
                logger.save()
            checkpoint = self.checkpoints.take(trainer) if self.addons.can_resume else None
            with out_of_turn():
                self.epoch_done(checkpoint)
        module.open_epoch()

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        """Before the other callbacks put their last touches to the weights."""
        if self.keep_last and len(module.history) == module.recipe.epochs and not module.stops_early:
            checkpoint = self.checkpoints.take(trainer)
            with out_of_turn():
                self.keep_last(checkpoint)

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        scores = module.close_split("val")
        if not module.batch_sizes:
            module.log_dict(scores, prog_bar=True)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not module.rates:  # a callback has stopped the run before the epoch's first step
            return
        scores = module.close_split("train")
        if not module.batch_sizes:
            module.log_dict(scores)
        module.close_epoch()
        self.has_trained = True
        trainer.should_stop = trainer.should_stop or module.stops_early


def make_trainer(
    module: TaskModule, device: torch.device, addons: Addons, epochs: Epochs, watchers: Sequence[Callback | Logger] = ()
) -> Trainer:
    callbacks = [epochs, *addons.callbacks.values(), *(found for found in watchers if isinstance(found, Callback))]
    options: dict[str, Any] = {"barebones": True}
    if not module.batch_sizes:
        options = asdict(module.recipe.loop) | {
            "logger": [*addons.loggers.values(), *(found for found in watchers if isinstance(found, Logger))],
            "profiler": addons.profiler,
            "default_root_dir": addons.folder,
            "enable_checkpointing": any(isinstance(callback, CheckpointCallback) for callback in callbacks),
            "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,  # the rehearsal has tried a validation step
        }
    return Trainer(
        accelerator=SharedGpu() if device.type == "cuda" else device.type,
        devices=[device.index or 0] if device.type == "cuda" else 1,
        max_epochs=module.recipe.epochs,
        callbacks=callbacks,
        plugins=[LightningEnvironment(), epochs.checkpoints],  # one process, also inside a Slurm job
        **options,
    )


@contextmanager
def quietly() -> Iterator[None]:
    """Without Lightning's advice, and with some for an error that the layout of tsr's weights can cause."""
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for logger in map(logging.getLogger, CHATTY):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        try:
            yield
        except RuntimeError as error:
            if "view size is not compatible" in str(error):
                raise TsrError(f"{one_line(error)} If that tensor is a weight, {FOR_VIEWS}.") from error
            raise


def try_trainer(module: TaskModule, addons: Addons) -> None:
    """Lightning checks its arguments as a Trainer is made. No hook runs, so a callback does nothing twice."""
    with quietly():
        make_trainer(module, torch.device("cpu"), addons, Epochs(Checkpoints(None), lambda _: None, addons))
