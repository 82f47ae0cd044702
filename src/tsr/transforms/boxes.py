"""The geometry of boxes, as tensors whose last axis is x1, y1, x2, y2."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F


def middles(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def around(middle: Tensor, size: Tensor) -> Tensor:
    return torch.cat([middle - size / 2, middle + size / 2], dim=-1)


def scaled(boxes: Tensor, factor: Tensor | float) -> Tensor:
    """Each about its own middle."""
    return around(middles(boxes), sides(boxes) * factor)


def intersections(first: Tensor, second: Tensor) -> Tensor:
    shared = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    return shared[..., 0].clamp(min=0) * shared[..., 1].clamp(min=0)


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union."""
    shared = intersections(first, second)
    return shared / (areas(first) + areas(second) - shared).clamp(min=1e-6)


def into_view(boxes: Tensor, view: Tensor, side: int) -> Tensor:
    """Where the boxes are in the image that `cut_out` gives for the box `view`."""
    return around((middles(boxes) - view[..., :2]) * side / sides(view), sides(boxes) * side / sides(view))


def out_of_view(boxes: Tensor, view: Tensor, side: int) -> Tensor:
    """The inverse of `into_view`."""
    return around(view[..., :2] + middles(boxes) * sides(view) / side, sides(boxes) * sides(view) / side)


def cut_out(pixels: Tensor, boxes: Tensor, side: int, samples: Literal[1, 2] = 2) -> Tensor:
    """The boxes (N, K, 4) of N images, as N × K squares. Where a box juts out, the image's edge is repeated.

    With two `samples` along each axis, a pixel is the mean of four points, against aliasing.
    """
    steps = (torch.arange(samples * side, device=pixels.device) + 0.5) / (samples * side)
    x = 2 * (boxes[..., 0:1] + steps * sides(boxes)[..., 0:1]) / pixels.shape[3] - 1
    y = 2 * (boxes[..., 1:2] + steps * sides(boxes)[..., 1:2]) / pixels.shape[2] - 1
    planes = torch.stack(torch.broadcast_tensors(x[:, :, None, :], y[:, :, :, None]), dim=1).flatten(2, 3)
    column = F.grid_sample(pixels, planes.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)
    if samples == 2:  # pooling three channels takes several times as long
        column = column[:, :, ::2] + column[:, :, 1::2]
        column = (column[..., ::2] + column[..., 1::2]) / 4
    squares = column.unflatten(2, (boxes.shape[1], side)).transpose(1, 2).flatten(0, 1)
    return squares.contiguous(memory_format=torch.channels_last)
