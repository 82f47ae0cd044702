"""Batches from arrays that live in memory, on the training device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

# Raw images and a seed to augmented, preprocessed images.
ImagePipeline = Callable[[np.ndarray, int], np.ndarray]
Batch = tuple[Tensor, ...]  # the images, and then what is known about them
BUNDLE = 16  # batches


@dataclass(frozen=True)
class Examples:
    """A split. Its images are preprocessed already, unless it has a `pipeline`.

    With `drop_last`, each epoch leaves out the images that do not fill a batch, which are different ones each time.
    """

    arrays: tuple[np.ndarray, ...]
    batch_size: int
    pipeline: ImagePipeline | None = None
    drop_last: bool = False

    @property
    def per_epoch(self) -> int:
        return len(self.arrays[0]) - self.drop_last * (len(self.arrays[0]) % self.batch_size)

    @property
    def batches(self) -> int:
        return -(-self.per_epoch // self.batch_size)


class Loader:
    """A bundle is one index operation. Order and seeds come from torch's generator, which each epoch seeds."""

    def __init__(self, examples: Examples, device: torch.device, shuffle: bool, bundled: bool) -> None:
        self.examples, self.shuffle, self.bundled = examples, shuffle, bundled
        self.batch_size = examples.batch_size
        self.tensors = [torch.from_numpy(array).to("cpu" if examples.pipeline else device) for array in examples.arrays]

    def __len__(self) -> int:
        return -(-self.examples.batches // BUNDLE) if self.bundled else self.examples.batches

    def __iter__(self) -> Iterator[Batch]:
        images, *others = self.tensors
        order = torch.randperm(len(images)) if self.shuffle else torch.arange(len(images))
        for rows in order[: self.examples.per_epoch].to(images.device).split(BUNDLE * self.batch_size):
            chosen = images.index_select(0, rows)
            if pipeline := self.examples.pipeline:
                chosen = torch.from_numpy(pipeline(chosen.numpy(), int(torch.randint(2**31, ()))))
            bundle = chosen, *(tensor[rows] for tensor in others)
            yield from [bundle] if self.bundled else zip(*(t.split(self.batch_size) for t in bundle), strict=True)


class MemoryData(LightningDataModule):
    """It has no test set, so nothing in the training loop can learn from one."""

    def __init__(self, train: Examples, val: Examples | None) -> None:
        super().__init__()
        self.train, self.val, self.batch_size, self.bundled = train, val, train.batch_size, False

    def bundle(self) -> dict[str, int]:
        """Hand over bundles from now on. Returns each split's batch size."""
        self.bundled = True
        return {name: split.batch_size for name, split in (("train", self.train), ("val", self.val)) if split}

    def train_dataloader(self) -> Loader:
        return Loader(self.train, self._device, shuffle=True, bundled=self.bundled)

    def val_dataloader(self) -> Loader | list[Loader]:
        return Loader(self.val, self._device, shuffle=False, bundled=self.bundled) if self.val else []

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
