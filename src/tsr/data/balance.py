"""Evening out the classes of a training set. A balancer returns the images to add."""

from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field

from tsr.data.lazy import changed
from tsr.data.signset import SignSet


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
        random = np.random.default_rng(self.seed)
        counts = signs.class_counts
        goal = counts.max() if self.fill_to == "max" else int(np.ceil(counts[counts > 0].mean()))
        sources = [
            np.resize(random.permutation(np.flatnonzero(signs.labels == label)), max(0, goal - counts[label]))
            for label in np.flatnonzero(counts)
        ]
        copies = signs[np.concatenate(sources)]
        angles = random.uniform(-self.degrees, self.degrees, len(copies))
        return copies.with_images(changed(copies.images, lambda images, rows: _rotated(images, angles[rows])))


def _rotated(images: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """In place."""
    height, width = images.shape[1:3]
    for image, angle in zip(images, angles, strict=True):
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, 1)
        image[:] = cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return images
