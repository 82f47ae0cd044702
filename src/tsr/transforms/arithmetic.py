"""The preprocessing that is plain tensor arithmetic, for exported graphs. Pixels are floats (N, 3, H, W)."""

from collections.abc import Callable
from typing import Any

import albumentations as A
import torch
from torch import Tensor

from tsr.transforms.colour import ToHSV


def as_arithmetic(transform: Any) -> Callable[[Tensor], Tensor] | None:
    """A function that gives the transform's very values, if there is one."""
    if type(transform) is A.ToGray and transform.method == "average":
        return lambda pixels: (
            ((pixels.sum(1, keepdim=True) + 0.5) / 3).floor().repeat(1, transform.num_output_channels, 1, 1)
        )
    return _hsv if type(transform) is ToHSV else None


def _hsv(pixels: Tensor) -> Tensor:
    """OpenCV divides by multiplying with a 12-bit reciprocal. Every product here is exact in 32 bits."""

    def divided(amount: Tensor, scale: int, by: Tensor) -> Tensor:
        return (amount * (scale * 4096 / by.clamp(min=1)).round() / 4096 + 0.5).floor()

    red, green, blue = pixels.unbind(1)
    value = pixels.amax(1)
    spread = value - pixels.amin(1)
    turn = torch.where(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    hue = divided(torch.where(value == red, green - blue, turn), 30, spread)
    return torch.stack([torch.where(hue < 0, hue + 180, hue), divided(spread, 255, value), value], dim=1)
