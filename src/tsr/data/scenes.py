"""Whole scenes, with a box around each sign."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tsr.data.photos import read_photo
from tsr.data.readers.tree import File

OUT_OF_CLASS = -1  # the label of a sign that is none of the classes
IGNORED = -2  # of a region that is neither learnt nor scored, such as COCO's crowds


class Scene(NamedTuple):
    """Its pixels are read or drawn when they are needed. `boxes` (N, 4) are x1, y1, x2, y2 in the upright image."""

    picture: File | Callable[[], np.ndarray]
    boxes: np.ndarray
    labels: np.ndarray

    def pixels(self) -> np.ndarray:
        """uint8 RGB, at full size."""
        return self.picture() if callable(self.picture) else np.asarray(read_photo(self.picture, at_least=2**30).image)
