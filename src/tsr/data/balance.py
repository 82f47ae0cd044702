"""Evening out the classes of a training set. A balancer returns the images to add."""

from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field

from tsr.data.lazy import changed
from tsr.data.signset import SignSet

MAX_EPOCH = 200_000  # images


class RotatedCopies:
    """Fill each small class with rotated copies, drawn evenly from the whole class."""

    def __init__(
        self,
        degrees: Annotated[float, Field(ge=0, le=180)] = 25,
        fill_to: Literal["mean", "max"] = "mean",
        seed: Annotated[int, Field(ge=0)] = 0,
    ) -> None:
        self.degrees, self.fill_to, self.seed = degrees, fill_to, seed

    def __call__(self, signs: SignSet) -> SignSet:
        random, counts = np.random.default_rng(self.seed), signs.class_counts
        goal = counts.max() if self.fill_to == "max" else int(np.ceil(counts[counts > 0].mean()))
        copies = _filling(signs, np.full(len(counts), goal), random)
        angles = random.uniform(-self.degrees, self.degrees, len(copies))
        return copies.with_images(changed(copies.images, lambda images, rows: _rotated(images, angles[rows])))


class Repeats:
    """Repeat images, those of small classes most. It relies on the augmentation to make the repeats differ.

    A class's share of an epoch follows its size to the power of 1 - `evenness`: 0 keeps the shares, and 1 makes them
    equal. An epoch gets `at_least` so many images, so a small set has as many steps as a larger one. No image is left
    out, so large classes may exceed their share.
    """

    def __init__(
        self,
        evenness: Annotated[float, Field(ge=0, le=1)] = 0.5,
        at_least: Annotated[int, Field(ge=0, le=MAX_EPOCH)] = 0,
        seed: Annotated[int, Field(ge=0)] = 0,
    ) -> None:
        self.evenness, self.at_least, self.seed = evenness, at_least, seed

    def __call__(self, signs: SignSet) -> SignSet:
        counts = signs.class_counts
        shares = np.where(counts > 0, counts ** (1.0 - self.evenness), 0)
        goals = np.ceil((max(len(signs), self.at_least) * shares / shares.sum()).round(6)).astype(int)
        return _filling(signs, goals, np.random.default_rng(self.seed))


def _filling(signs: SignSet, goals: np.ndarray, random: np.random.Generator) -> SignSet:
    """The images that bring each class up to its goal, drawn evenly from the whole class."""
    counts = signs.class_counts
    sources = [
        np.resize(random.permutation(np.flatnonzero(signs.labels == label)), max(0, goals[label] - counts[label]))
        for label in np.flatnonzero(counts)
    ]
    return signs[np.concatenate(sources)]


def _rotated(images: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """In place."""
    height, width = images.shape[1:3]
    for image, angle in zip(images, angles, strict=True):
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, 1)
        image[:] = cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return images
