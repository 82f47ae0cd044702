"""Sets of signs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tsr.data.cache_entries import cached
from tsr.data.lazy import Images, LazyImages, chunks, joined, select

UNKNOWN_TRACK = -1
# Where an image came from. `track` is the name that the data gives its track, if any. `source` is a hash of the
# original, which no resizing or cropping changes, and `pixels` one of the image as it was read.
ORIGIN = np.dtype([("file", object), ("track", object), ("source", np.uint64), ("pixels", np.uint64)])


def short_hash(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:6])


def origins_of(
    images: Images, files: Iterable[str], sources: Iterable[int] | None = None, tracks: Iterable[str] | None = None
) -> np.ndarray:
    """Without `sources`, the images are their own originals."""
    origins = np.empty(len(images), ORIGIN)
    origins["file"], origins["track"] = list(files), "" if tracks is None else list(tracks)
    origins["pixels"] = [short_hash(image.data) for chunk in chunks(images) for image in chunk]
    origins["source"] = origins["pixels"] if sources is None else list(sources)
    return origins


@dataclass(frozen=True, eq=False)
class SignSet:
    """One split: uint8 images (N, H, W, C), their class ids, and the track (the physical sign) that each shows.

    Images that were read have `origins`. Those that are generated for training have none. The images of a large set
    are lazy, and selecting or adding sets then copies none.
    """

    images: Images
    labels: np.ndarray
    tracks: np.ndarray
    class_names: tuple[str, ...]
    origins: np.ndarray = field(default_factory=lambda: np.empty(0, ORIGIN))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> SignSet:
        origins = self.origins[rows] if len(self.origins) else self.origins
        return SignSet(select(self.images, rows), self.labels[rows], self.tracks[rows], self.class_names, origins)

    def __add__(self, other: SignSet) -> SignSet:
        if not (len(self) and len(other)):
            return self if len(self) else other
        images = joined([self.images, other.images])
        labels, tracks, origins = (
            np.concatenate([getattr(self, name), getattr(other, name)]) for name in ("labels", "tracks", "origins")
        )
        return SignSet(
            images, labels, tracks, self.class_names, origins if len(origins) == len(labels) else origins[:0]
        )

    def with_images(self, images: Images) -> SignSet:
        return replace(self, images=images)

    def with_classes(self, kept: np.ndarray) -> SignSet:
        """Only the classes for which `kept` is true. They keep their order, and are numbered from 0."""
        signs = self[kept[self.labels]]
        return replace(signs, labels=(np.cumsum(kept) - 1)[signs.labels], class_names=self._names(kept))

    def _names(self, kept: np.ndarray) -> tuple[str, ...]:
        return tuple(name for name, stays in zip(self.class_names, kept, strict=True) if stays)

    def among(self, origins: np.ndarray) -> np.ndarray:
        """For each image, whether it is one of these: from the same original, or with the same pixels."""
        return np.isin(self.origins["source"], origins["source"]) | np.isin(self.origins["pixels"], origins["pixels"])

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.class_names))

    @cached_property
    def fingerprint(self) -> str:
        """For mapped images it is cached, or each trial of a sweep would read them all before it starts."""
        if not (isinstance(images := self.images, LazyImages) and images.files):
            return self._digest()
        key = images.files, short_hash(images.rows.tobytes() + self.labels.tobytes()), self.class_names
        return cached(key, lambda: {"fingerprint": np.array(self._digest())})["fingerprint"].item()

    def _digest(self) -> str:
        digest = hashlib.sha256(repr((self.images.shape, self.class_names)).encode())
        for chunk in chunks(self.images):
            digest.update(chunk.data)
        digest.update(self.labels.astype("<i8").data)
        return digest.hexdigest()[:16]

    @property
    def source_fingerprint(self) -> str:
        """Of the originals and their labels, in any order, at any size and with any crop."""
        rows = sorted(zip(self.origins["source"].tolist(), self.labels.tolist(), strict=True))
        return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Reading:
    """What a reader made of the files, beside the images."""

    places: dict[str, str] = field(default_factory=dict)  # where each split came from
    left_out: dict[str, list[str]] = field(default_factory=dict)  # names, by the reason
    lost_classes: list[str] = field(default_factory=list)  # folders in a class's place that gave no image
    test_only: int = 0  # this many of the last classes are in the test set alone, and no model has them


@dataclass(frozen=True, eq=False)
class Splits:
    """A data set, whose track ids hold across its splits. `notes` hold what its user should know about this copy."""

    train: SignSet
    val: SignSet | None = None
    test: SignSet | None = None
    notes: tuple[str, ...] = ()
    reading: Reading = field(default_factory=Reading)

    def present(self) -> dict[str, SignSet]:
        splits = {"train": self.train, "val": self.val, "test": self.test}
        return {name: signs for name, signs in splits.items() if signs}

    def everything(self) -> SignSet:
        return sum(self.present().values(), self.train[:0])

    def with_sets(self, sets: dict[str, SignSet]) -> Splits:
        return Splits(sets.get("train", self.train), sets.get("val"), sets.get("test"), self.notes, self.reading)

    def with_tracks_apart(self) -> Splits:
        """For splits that each number their tracks from zero."""
        sets, first = {}, 0
        for name, signs in self.present().items():
            tracks = np.where(signs.tracks == UNKNOWN_TRACK, UNKNOWN_TRACK, signs.tracks + first)
            sets[name], first = replace(signs, tracks=tracks), max(first, int(tracks.max()) + 1)
        return self.with_sets(sets)

    @property
    def model_classes(self) -> tuple[str, ...]:
        return self.train.class_names[: len(self.train.class_names) - self.reading.test_only]

    @property
    def fingerprint(self) -> str:
        parts = [(name, signs.fingerprint) for name, signs in self.present().items()]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
