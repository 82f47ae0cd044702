"""Batches from sets that live in memory, on the training device.

Lightning gets them in bundles, since its bookkeeping for a batch takes longer than a small network's step on a GPU.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from tsr.data.signset import SignSet

# Raw images and a seed to augmented, preprocessed images.
ImagePipeline = Callable[[np.ndarray, int], np.ndarray]
Batch = tuple[Tensor, Tensor]
BUNDLE = 16


class Bundles:
    """A bundle is one index operation. Order and seeds come from torch's generator, which each epoch seeds."""

    def __init__(
        self,
        signs: SignSet,
        batch: int,
        device: torch.device,
        shuffle: bool,
        pipeline: ImagePipeline | None = None,
        count: int | None = None,
    ) -> None:
        self.count = count or len(signs)
        self.images = torch.from_numpy(signs.images).to("cpu" if pipeline else device)
        self.labels = torch.from_numpy(signs.labels).to(self.images.device)
        self.size, self.shuffle, self.pipeline = BUNDLE * batch, shuffle, pipeline

    def __len__(self) -> int:
        return -(-self.count // self.size)

    def __iter__(self) -> Iterator[Batch]:
        order = torch.randperm(len(self.labels)) if self.shuffle else torch.arange(len(self.labels))
        for rows in order[: self.count].to(self.images.device).split(self.size):
            images = self.images.index_select(0, rows)
            if self.pipeline:
                images = torch.from_numpy(self.pipeline(images.numpy(), int(torch.randint(2**31, ()))))
            yield images, self.labels[rows]


class SignData(LightningDataModule):
    """The sets are preprocessed already, but for a training set that has a `pipeline`.

    With `drop_last`, each epoch leaves out the images that do not fill a batch, which are different ones each time.
    """

    def __init__(
        self,
        train: SignSet,
        val: SignSet | None,
        batch_size: int,
        pipeline: ImagePipeline | None = None,
        drop_last: bool = False,
    ) -> None:
        super().__init__()
        self.train, self.val, self.batch_size, self.pipeline = train, val, batch_size, pipeline
        self.per_epoch = len(train) - drop_last * (len(train) % batch_size)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.per_epoch // self.batch_size)

    def train_dataloader(self) -> Bundles:
        return Bundles(
            self.train, self.batch_size, self._device, shuffle=True, pipeline=self.pipeline, count=self.per_epoch
        )

    def val_dataloader(self) -> Bundles | list[Bundles]:
        return [] if self.val is None else Bundles(self.val, len(self.val), self._device, shuffle=False)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
