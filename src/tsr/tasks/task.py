"""The one seam between what is learnt and the rest: runs, sweeps, searches, resuming and reproducing."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch

from tsr.config.schema import RunConfig
from tsr.data.signset import Splits
from tsr.monitor import Monitor
from tsr.training.datamodule import Batch, MemoryData
from tsr.training.module import TaskModule


class Results(NamedTuple):
    """What a run logs, and the artifacts that it saves."""

    metrics: dict[str, float]
    files: dict[str, bytes | str]
    weights: str = ""  # their fingerprint


class Rehearsal(NamedTuple):
    """A module whose model and loss have worked on these made-up batches."""

    module: TaskModule
    train: Batch
    val: Batch
    multiply_adds: int  # for one image
    val_batches: int = 0  # in the data, if that is known. The module has the number for training


class Training(NamedTuple):
    module: TaskModule
    data: MemoryData
    files: dict[str, bytes | str]  # that describe the model


class Task(Protocol):
    """A task for one config. Any mistake in that config is an InputError that names the key."""

    config: RunConfig

    @property
    def scores(self) -> Sequence[str]:
        """The names that each epoch logs."""

    @property
    def monitor(self) -> Monitor: ...

    @property
    def depends_on_data(self) -> bool:
        """Whether some component can be tried only once the data is known."""

    def rehearse(self, splits: Splits | None) -> Rehearsal:
        """Build the components and try them on noise: without the data, those that do not depend on it."""

    def set_up(self, splits: Splits) -> Training:
        """With the weights that training starts from."""

    def conclude(self, training: Training, splits: Splits) -> Results:
        """The model file and the final scores, of the weights that the run keeps."""

    def test(self, model: bytes, splits: Splits, device: torch.device) -> Results:
        """Score a finished run's model file on the test set."""
