"""Signs in memory."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

UNKNOWN_TRACK = -1


@dataclass(frozen=True, eq=False)
class SignSet:
    """One split: uint8 images (N, H, W, C), their class ids, and the track (the physical sign) that each shows."""

    images: np.ndarray
    labels: np.ndarray
    tracks: np.ndarray
    class_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "SignSet":
        return SignSet(self.images[rows], self.labels[rows], self.tracks[rows], self.class_names)

    def __add__(self, other: "SignSet") -> "SignSet":
        """Both sets, with their tracks kept apart."""
        if not len(other):
            return self
        tracks = np.where(other.tracks == UNKNOWN_TRACK, UNKNOWN_TRACK, other.tracks + self.tracks.max() + 1)
        pairs = [(self.images, other.images), (self.labels, other.labels), (self.tracks, tracks)]
        images, labels, tracks = map(np.concatenate, pairs)
        return SignSet(images, labels, tracks, self.class_names)

    def with_images(self, images: np.ndarray) -> "SignSet":
        return replace(self, images=images)

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.class_names))

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.images.shape, self.class_names)).encode())
        digest.update(np.ascontiguousarray(self.images).data)
        digest.update(self.labels.astype("<i8").data)
        return digest.hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Splits:
    """A data set. `notes` hold what its user should know about this copy of it."""

    train: SignSet
    val: SignSet | None = None
    test: SignSet | None = None
    notes: tuple[str, ...] = ()

    def present(self) -> dict[str, SignSet]:
        splits = {"train": self.train, "val": self.val, "test": self.test}
        return {name: signs for name, signs in splits.items() if signs is not None}

    @property
    def fingerprint(self) -> str:
        parts = [(name, signs.fingerprint) for name, signs in self.present().items()]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
