"""Facts about a data set."""

import hashlib
from typing import NamedTuple

import numpy as np

from tsr.data.lazy import chunks
from tsr.data.signset import SignSet, Splits


class Duplicate(NamedTuple):
    split: str
    row: int
    other_split: str
    other_row: int


def brightness_and_contrast(signs: SignSet) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each image's gray values."""
    grays = (chunk.mean(3, np.float32) for chunk in chunks(signs.images))
    brightness, contrast = np.hstack([(gray.mean((1, 2)), gray.std((1, 2))) for gray in grays])
    return brightness, contrast


def first_of_each_class(signs: SignSet) -> SignSet:
    return signs[np.unique(signs.labels, return_index=True)[1]]


def crossing_duplicates(splits: Splits) -> list[Duplicate]:
    """Images whose pixels equal those of an image in an earlier split."""
    first: dict[bytes, tuple[str, int]] = {}
    found = []
    for split, signs in splits.present().items():
        for row, image in enumerate(signs.images):
            original = first.setdefault(hashlib.sha256(image.tobytes()).digest(), (split, row))
            if original[0] != split:
                found.append(Duplicate(*original, split, row))
    return found
