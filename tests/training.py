"""Trains a config in this process, without a store."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from cli import TINY

from tsr.config.compose import Composer
from tsr.runs.datasets import load_splits
from tsr.tasks.registry import task_of
from tsr.training.addons import build_addons
from tsr.training.checkpoint import dump_checkpoint, load_checkpoint
from tsr.training.fit import fit
from tsr.training.hardware import set_up_process


class Trained(NamedTuple):
    module: Any
    checkpoints: list[bytes]
    data: Any

    @property
    def weights(self):
        return self.module.model.fingerprint

    @property
    def curves(self):
        return [epoch | {"seconds": 0} for epoch in self.module.history]


def train(overrides, checkpoint=None, device="cpu", callbacks=(), watchers=(), folder=Path("logs"), last=None):
    set_up_process(device, 1)
    config = Composer().config([*TINY, "trainer.max_epochs=3", *overrides.split()])
    module, data, _ = task_of(config).set_up(load_splits(config.data))
    addons, checkpoints = build_addons(config.callbacks, config.logger, config.trainer.profiler, folder), []
    addons.callbacks.update({f"callbacks.{number}": callback for number, callback in enumerate(callbacks)})

    def keep(state):
        checkpoints.extend([dump_checkpoint(state)] if state else [])

    keep_last = None if last is None else lambda state: last.append(dump_checkpoint(state))
    checkpoint = checkpoint and load_checkpoint(checkpoint)
    fit(module, data, torch.device(device), checkpoint, keep, addons, watchers, keep_last)
    return Trained(module, checkpoints, data)
