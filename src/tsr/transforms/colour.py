"""Colour conversions that albumentations lacks."""

from typing import Any

import cv2
import numpy as np
from albumentations import ImageOnlyTransform

from tsr.components import Amount, Count


class ToHSV(ImageOnlyTransform):
    """RGB to OpenCV's HSV, whose hue runs from 0 to 179."""

    def __init__(self, p: float = 1.0) -> None:
        super().__init__(p=p)

    def apply(self, img: np.ndarray, **params: Any) -> np.ndarray:
        return cv2.cvtColor(img, cv2.COLOR_RGB2HSV)


class ChannelCLAHE(ImageOnlyTransform):
    """CLAHE on each channel by itself, which also removes a colour cast."""

    def __init__(self, clip_limit: Amount = 2.0, tiles: Count = 4, p: float = 1.0) -> None:
        super().__init__(p=p)
        self.clip_limit, self.tiles = clip_limit, tiles

    def apply(self, img: np.ndarray, **params: Any) -> np.ndarray:
        clahe = cv2.createCLAHE(self.clip_limit, (self.tiles, self.tiles))
        return cv2.merge([clahe.apply(channel) for channel in cv2.split(img)])
