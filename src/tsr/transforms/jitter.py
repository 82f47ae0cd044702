"""The usual random pose and light, for a whole batch of raw images at once."""

from typing import Any

import cv2
import numpy as np
from albumentations import ImageOnlyTransform

from tsr.components import Amount, Share


class Jitter(ImageOnlyTransform):
    """What albumentations' Affine and then RandomBrightnessContrast do, at a fraction of their cost.

    Each side is scaled by up to `zoom` and shifted by up to `shift`, in whole pixels. Black fills the rest.
    """

    def __init__(
        self, zoom: Share = 0.15, shift: Share = 0.1, degrees: Amount = 15, brightness: Amount = 0.2,
        contrast: Amount = 0.2, p: float = 1.0,
    ) -> None:  # fmt: skip
        super().__init__(p=p)
        self.zoom, self.shift, self.degrees, self.brightness, self.contrast = zoom, shift, degrees, brightness, contrast

    def apply(self, img: np.ndarray, **params: Any) -> np.ndarray:
        return self.on_batch(img[None], self.random_generator)[0]

    def on_batch(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        sides, draws = images.shape[2:0:-1], random.uniform(-1, 1, (len(images), 7))
        angle, middle = np.radians(self.degrees * draws[:, 0]), (np.array(sides) - 1) / 2
        turn = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1).reshape(-1, 2, 2)
        linear = turn * (1 + self.zoom * draws[:, None, 1:3])
        offsets = middle - linear @ middle + np.trunc(self.shift * draws[:, 3:5] * sides)
        poses = np.concatenate([linear, offsets[..., None]], axis=2)
        gains, lifts = (1 + self.contrast * draws[:, 5]).tolist(), (255 * self.brightness * draws[:, 6]).tolist()
        posed = (cv2.warpAffine(image, pose, sides) for image, pose in zip(images, poses, strict=True))
        lit = [cv2.addWeighted(x, gain, x, 0, lift) for x, gain, lift in zip(posed, gains, lifts, strict=True)]
        return np.array(lit).reshape(images.shape)
