"""Common albumentations transforms on a whole array (N, H, W, C) at once, with the very same results.

On images this small, albumentations spends most of its time around the work.
"""

from collections.abc import Callable
from typing import Any

import albumentations as A
import cv2
import numpy as np

from tsr.transforms.colour import ToHSV

Whole = Callable[[np.ndarray], np.ndarray]


def for_whole_arrays(transform: Any) -> Whole | None:
    """For RGB images."""
    if getattr(transform, "p", 0) != 1:
        return None
    if type(transform) is A.CLAHE and transform.clip_limit[0] == transform.clip_limit[1]:
        return lambda images: _clahe(images, cv2.createCLAHE(transform.clip_limit[0], transform.tile_grid_size))
    if type(transform) is A.Equalize and transform.mode == "cv" and transform.by_channels and transform.mask is None:
        return _equalize
    if type(transform) is A.ToGray and transform.method == "average":
        return lambda images: _average(images).repeat(transform.num_output_channels, axis=3)
    return (lambda images: _converted(images, cv2.COLOR_RGB2HSV)) if type(transform) is ToHSV else None


def _converted(images: np.ndarray, code: int) -> np.ndarray:
    return cv2.cvtColor(images.reshape(-1, *images.shape[2:]), code).reshape(images.shape)


def _clahe(images: np.ndarray, clahe: Any) -> np.ndarray:
    lab = _converted(images, cv2.COLOR_RGB2LAB)
    lab[..., 0] = [clahe.apply(lightness) for lightness in np.ascontiguousarray(lab[..., 0])]
    return _converted(lab, cv2.COLOR_LAB2RGB)


def _equalize(images: np.ndarray) -> np.ndarray:
    planes = np.ascontiguousarray(images.transpose(3, 0, 1, 2))
    return np.stack([np.array([cv2.equalizeHist(plane) for plane in channel]) for channel in planes], axis=3)


def _average(images: np.ndarray) -> np.ndarray:
    return ((images[..., :1].astype(np.uint16) + images[..., 1:2] + images[..., 2:]) // 3).astype(np.uint8)
