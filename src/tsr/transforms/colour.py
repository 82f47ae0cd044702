"""Colour conversions that albumentations lacks."""

from typing import Any

import cv2
import numpy as np
from albumentations import ImageOnlyTransform


class ToHSV(ImageOnlyTransform):
    """RGB to OpenCV's HSV, whose hue runs from 0 to 179."""

    def __init__(self, p: float = 1.0) -> None:
        super().__init__(p=p)

    def apply(self, img: np.ndarray, **params: Any) -> np.ndarray:
        return cv2.cvtColor(img, cv2.COLOR_RGB2HSV)
