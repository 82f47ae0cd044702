"""Images that are read only when they are needed, and what can be done alike to those and to plain arrays."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsr.data.memory import Trimmer

CHUNK_BYTES = 16 * 2**20
Change = Callable[[np.ndarray, np.ndarray], np.ndarray]  # some images and their rows, to new images
_trimmer = Trimmer()  # one for the process, as its heap is


@dataclass(frozen=True, eq=False)
class Stored:
    """An array in memory, or one that is mapped from a file of the cache, whose name is a hash of its content."""

    array: np.ndarray
    file: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def read(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return self.array.take(rows, 0, out, mode="clip")  # the default mode fills a buffer first


@dataclass(frozen=True, eq=False)
class Computed:
    """Images that are made from others each time that they are read."""

    source: Images
    change: Change
    shape: tuple[int, ...]

    def read(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        images = self.change(self.source[rows], rows)
        if out is not None:
            out[:] = images
        return images


@dataclass(frozen=True, eq=False)
class LazyImages:
    """Some rows of `parts`, which are numbered as if they were one array. Indexing reads them, and gives an array."""

    parts: tuple[Stored | Computed, ...]
    rows: np.ndarray
    dtype = np.dtype(np.uint8)

    @classmethod
    def of(cls, part: Stored | Computed) -> LazyImages:
        return cls((part,), np.arange(part.shape[0]))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.parts[0].shape[1:]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    @property
    def files(self) -> list[tuple[str, tuple[int, ...]]] | None:
        """The name and the shape of each part, if all are files."""
        found = [(part.file, part.shape) for part in self.parts if isinstance(part, Stored) and part.file]
        return found if len(found) == len(self.parts) else None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> np.ndarray:
        """One image is read-only, since a change to it would be lost."""
        if (chosen := self.rows[rows]).ndim:
            return self._read(chosen, np.empty((len(chosen), *self.shape[1:]), np.uint8))
        if len(self.parts) == 1 and isinstance(part := self.parts[0], Stored) and part.file:
            return part.array[chosen]
        image = self[[rows]][0]
        image.flags.writeable = False
        return image

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(stacked_in_memory(chunks(self), self.shape), dtype)

    def read_into(self, out: np.ndarray) -> np.ndarray:
        return self._read(self.rows, out)

    def _read(self, rows: np.ndarray, out: np.ndarray) -> np.ndarray:
        _trimmer.count(out.nbytes)
        start = 0
        for part in self.parts:
            within = (start <= rows) & (rows < start + part.shape[0])
            if within.any() and within.all():
                part.read(rows - start, out)
            elif within.any():
                out[within] = part.read(rows[within] - start)
            start += part.shape[0]
        return out


Images = np.ndarray | LazyImages  # uint8 (N, H, W, C)


def as_lazy(images: Images) -> LazyImages:
    return images if isinstance(images, LazyImages) else LazyImages.of(Stored(images))


def select(images: Images, rows: np.ndarray | slice) -> Images:
    return LazyImages(images.parts, images.rows[rows]) if isinstance(images, LazyImages) else images[rows]


def joined(sets: Sequence[Images]) -> Images:
    """One after another. A file that several of them draw on stays one part."""
    if not any(isinstance(images, LazyImages) for images in sets):
        return np.concatenate(sets)
    parts: list[Stored | Computed] = []
    starts: dict[object, int] = {}
    rows = []
    for images in map(as_lazy, sets):
        numbers = []
        for part in images.parts:
            if (key := (isinstance(part, Stored) and part.file) or part) not in starts:
                starts[key] = sum(other.shape[0] for other in parts)
                parts.append(part)
            numbers.append(starts[key] + np.arange(part.shape[0]))
        rows.append(np.concatenate(numbers)[images.rows])
    return LazyImages(tuple(parts), np.concatenate(rows))


def changed(images: Images, change: Change) -> Images:
    """An array is changed now, and lazy images as they are read. So `change` must give the same result each time."""
    if not len(images):
        return images
    if not isinstance(images, LazyImages):
        return change(images, np.arange(len(images)))
    shape = change(images[:1], np.arange(1)).shape
    return LazyImages.of(Computed(images, change, (len(images), *shape[1:])))


def per_chunk(shape: Sequence[int], limit: int = CHUNK_BYTES) -> int:
    """How many images of this shape fit in so many bytes, and at least one."""
    return max(1, limit // max(1, math.prod(shape)))


def chunks(images: Images, count: int | None = None) -> Iterator[np.ndarray]:
    """All the images in order, as contiguous arrays of `count`, or else of a few megabytes."""
    count = count or per_chunk(images.shape[1:])
    return (np.ascontiguousarray(images[start : start + count]) for start in range(0, len(images), count))


def stacked_in_memory(pieces: Iterator[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    whole, start = np.empty(shape, np.uint8), 0
    for piece in pieces:
        whole[start : start + len(piece)] = piece
        start += len(piece)
    return whole


def bytes_in_memory(images: Images) -> int:
    """Without mapped files, whose pages all processes share."""
    if not isinstance(images, LazyImages):
        return images.nbytes
    return sum(part.array.nbytes for part in images.parts if isinstance(part, Stored) and not part.file)
