"""Batches from sets that live in memory, on the training device."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from tsr.data.signset import SignSet
from tsr.inference.classifier import BATCH

# Raw images and a seed to augmented, preprocessed images.
ImagePipeline = Callable[[np.ndarray, int], np.ndarray]


class Batches:
    """A batch is one index operation. Order and seeds come from torch's generator, which each epoch seeds."""

    def __init__(
        self, signs: SignSet, size: int, device: torch.device, shuffle: bool, pipeline: ImagePipeline | None = None
    ) -> None:
        self.images = torch.from_numpy(signs.images).to("cpu" if pipeline else device)
        self.labels = torch.from_numpy(signs.labels).to(self.images.device)
        self.size, self.shuffle, self.pipeline = size, shuffle, pipeline

    def __len__(self) -> int:
        return -(-len(self.labels) // self.size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.randperm(len(self.labels)) if self.shuffle else torch.arange(len(self.labels))
        for rows in order.to(self.images.device).split(self.size):
            images = self.images.index_select(0, rows)
            if self.pipeline:
                images = torch.from_numpy(self.pipeline(images.numpy(), int(torch.randint(2**31, ()))))
            yield images, self.labels[rows]


class SignData(LightningDataModule):
    """The sets are preprocessed already, but for a training set that has a `pipeline`."""

    def __init__(
        self, train: SignSet, val: SignSet | None, batch_size: int, pipeline: ImagePipeline | None = None
    ) -> None:
        super().__init__()
        self.train, self.val, self.batch_size, self.pipeline = train, val, batch_size, pipeline

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.train) // self.batch_size)

    def train_dataloader(self) -> Batches:
        return Batches(self.train, self.batch_size, self._device, shuffle=True, pipeline=self.pipeline)

    def val_dataloader(self) -> Batches | list[Batches]:
        return [] if self.val is None else Batches(self.val, BATCH, self._device, shuffle=False)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
