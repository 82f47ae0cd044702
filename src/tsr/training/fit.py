"""Running Lightning's Trainer on a module."""

import logging
import warnings
from collections.abc import Sequence

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from tsr.training.datamodule import SignData
from tsr.training.module import SignModule

logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)


class CloseEpoch(Callback):
    """Lightning calls a module's own hook after the callbacks, which need the epoch's scores."""

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, SignModule)
        module.close_epoch()
        trainer.should_stop = module.finished


def fit(module: SignModule, data: SignData, device: torch.device, callbacks: Sequence[Callback] = ()) -> None:
    """Train for the epochs that are left. The classifier ends on the device, with the weights that the run keeps."""
    if not module.finished:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            trainer = Trainer(
                accelerator=device.type,
                devices=[device.index or 0] if device.type == "cuda" else 1,
                max_epochs=module.recipe.epochs - len(module.history),
                callbacks=[CloseEpoch(), *callbacks],
                plugins=[LightningEnvironment()],  # one process, also inside a Slurm job
                barebones=True,
            )
            trainer.fit(module.train(), data)
    if module.best_weights:
        module.classifier.load_state_dict(module.best_weights)
    module.classifier.to(device)
