"""Batches from arrays that live in memory, on the training device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import Dataset

# Raw images and a seed to augmented, preprocessed images.
ImagePipeline = Callable[[np.ndarray, int], np.ndarray]
Batch = tuple[Tensor, ...]  # the images, and then what is known about them
Prepare = Callable[[Batch], Batch]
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
    """A bundle is one index operation. Order and seeds come from torch's generator, which each epoch seeds.

    With `prepare` it gives single batches, ready for the model. Without, it gives whole bundles as they are held.
    """

    def __init__(self, examples: Examples, device: torch.device, shuffle: bool, prepare: Prepare | None) -> None:
        self.examples, self.shuffle, self.prepare = examples, shuffle, prepare
        self.batch_size, self.dataset = examples.batch_size, _Dataset(examples, prepare)
        self.tensors = [torch.from_numpy(array).to("cpu" if examples.pipeline else device) for array in examples.arrays]

    def __len__(self) -> int:
        return self.examples.batches if self.prepare else -(-self.examples.batches // BUNDLE)

    def __iter__(self) -> Iterator[Batch]:
        images, *others = self.tensors
        order = torch.randperm(len(images)) if self.shuffle else torch.arange(len(images))
        for rows in order[: self.examples.per_epoch].to(images.device).split(BUNDLE * self.batch_size):
            chosen = images.index_select(0, rows)
            if pipeline := self.examples.pipeline:
                chosen = torch.from_numpy(pipeline(chosen.numpy(), int(torch.randint(2**31, ()))))
            bundle = chosen, *(tensor[rows] for tensor in others)
            yield from map(self.prepare, batches_of(bundle, self.batch_size)) if self.prepare else [bundle]


def batches_of(bundle: Batch, size: int) -> Iterator[Batch]:
    return zip(*(tensor.split(size) for tensor in bundle), strict=True)


class _Dataset(Dataset[Batch]):
    """Single examples, for callbacks that look at a loader's `dataset`."""

    def __init__(self, examples: Examples, prepare: Prepare | None) -> None:
        self.examples, self.prepare = examples, prepare or tuple

    def __len__(self) -> int:
        return len(self.examples.arrays[0])

    def __getitem__(self, index: int) -> Batch:
        images, *others = (array[[index]] for array in self.examples.arrays)
        images = self.examples.pipeline(images, 0) if self.examples.pipeline else images
        return tuple(tensor[0] for tensor in self.prepare(tuple(map(torch.from_numpy, (images, *others)))))


class MemoryData(LightningDataModule):
    """It has no test set, so nothing in the training loop can learn from one."""

    def __init__(self, train: Examples, val: Examples | None) -> None:
        super().__init__()
        self.train, self.val, self.batch_size = train, val, train.batch_size
        self.prepare: Prepare | None = None  # as for a Loader

    @property
    def splits(self) -> dict[str, Examples]:
        return {"train": self.train} | ({"val": self.val} if self.val else {})

    def train_dataloader(self) -> Loader:
        return Loader(self.train, self._device, shuffle=True, prepare=self.prepare)

    def val_dataloader(self) -> Loader | list[Loader]:
        return Loader(self.val, self._device, shuffle=False, prepare=self.prepare) if self.val else []

    def __str__(self) -> str:
        return ", ".join(f"{name}: {len(split.arrays[0]):,} images" for name, split in self.splits.items())

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
