"""Batches on the training device, from images that are held there or streamed to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import Dataset

from tsr.data.lazy import Images, per_chunk
from tsr.training.streaming import held_on, stream

# Raw images and a seed to augmented, preprocessed images.
ImagePipeline = Callable[[np.ndarray, int], np.ndarray]
Batch = tuple[Tensor, ...]  # the images, and then what is known about them
Prepare = Callable[[Batch], Batch]
BUNDLE = 16  # batches
STREAMED_BYTES = 64 * 2**20  # of a bundle, unless one batch has more


@dataclass(frozen=True)
class Examples:
    """A split. Its images are preprocessed already, unless it has a `pipeline`.

    With `drop_last`, each epoch leaves out the images that do not fill a batch, which are different ones each time.
    """

    arrays: tuple[Images, *tuple[np.ndarray, ...]]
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
        images, *others = examples.arrays
        self.device = torch.device("cpu") if examples.pipeline else device
        self.images = held_on(self.device, images)  # None if they are streamed
        self.others = [torch.from_numpy(array).to(self.device) for array in others]
        self.bundle = BUNDLE
        if self.images is None and not examples.pipeline:  # with one, each bundle draws a seed, so its size must stay
            self.bundle = min(BUNDLE, per_chunk((self.batch_size, *images.shape[1:]), STREAMED_BYTES))

    def __len__(self) -> int:
        return self.examples.batches if self.prepare else -(-self.examples.batches // self.bundle)

    def __iter__(self) -> Iterator[Batch]:
        source, size = self.examples.arrays[0], self.bundle * self.batch_size
        order = (torch.randperm if self.shuffle else torch.arange)(len(source))[: self.examples.per_epoch]
        bundles = order.to(self.device).split(size)
        if (held := self.images) is not None:
            images: Iterator[Tensor] = (held.index_select(0, rows) for rows in bundles)
        elif self.examples.pipeline:
            images = (torch.from_numpy(source[rows.numpy()]) for rows in bundles)
        else:
            images = stream(source, order.numpy(), size, self.device)
        for rows, chosen in zip(bundles, images, strict=True):
            if pipeline := self.examples.pipeline:
                chosen = torch.from_numpy(pipeline(chosen.numpy(), int(torch.randint(2**31, ()))))
            bundle = chosen, *(tensor[rows] for tensor in self.others)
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
