"""Random augmentation of whole batches, on their device. Pixels go in and come out as floats from 0 to 255."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.components import Amount, Share


class _OnRGB(nn.Module):
    """These scale and mix values as amounts of light. Even a warp does: halfway between two red hues lies cyan."""

    needs_rgb = True  # or gray


class Affine(_OnRGB):
    """Rotate, zoom, squeeze, shear and shift each image by its own amounts, up to these limits."""

    def __init__(
        self, degrees: Amount = 10, zoom: Amount = 0.15, aspect: Amount = 0.1, shear: Amount = 0.1, shift: Share = 0.08
    ) -> None:
        super().__init__()
        self.limits = (math.radians(degrees), zoom, aspect, shear, 2 * shift, 2 * shift)

    def forward(self, pixels: Tensor) -> Tensor:
        angle, zoom, aspect, shear, right, down = (_uniform(pixels, limit).flatten() for limit in self.limits)
        wide, high = (zoom + aspect / 2).exp(), (zoom - aspect / 2).exp()
        rows = [wide * angle.cos(), wide * (shear - angle.sin()), right, high * angle.sin(), high * angle.cos(), down]
        return warp(pixels, torch.stack(rows, dim=1).view(-1, 2, 3))


class Colour(_OnRGB):
    """Change each image's saturation, and the gain of each of its channels."""

    def __init__(self, saturation: Amount = 0.5, tint: Amount = 0.15) -> None:
        super().__init__()
        self.saturation, self.tint = saturation, tint

    def forward(self, pixels: Tensor) -> Tensor:
        gray = pixels.mean(1, keepdim=True)
        mixed = torch.lerp(gray, pixels, _uniform(pixels, self.saturation).exp())
        return mixed.mul_(_uniform(pixels, self.tint, pixels.shape[1]).exp()).clamp_(0, 255)


class Light(_OnRGB):
    """Change each image's exposure, lay soft patches of sun and shade over it, and add haze."""

    def __init__(self, exposure: Amount = 0.7, shade: Amount = 0.6, haze: Share = 0.2) -> None:
        super().__init__()
        self.exposure, self.shade, self.haze = exposure, shade, haze

    def forward(self, pixels: Tensor) -> Tensor:
        patches = F.interpolate(_uniform(pixels, self.shade, side=4), pixels.shape[2:], mode="bilinear")
        gain = (patches + _uniform(pixels, self.exposure)).exp()
        hazy = torch.lerp(pixels, pixels.mean((1, 2, 3), keepdim=True), _uniform(pixels, self.haze).abs())
        return hazy.mul_(gain).clamp_(0, 255)


class Blur(_OnRGB):
    """Blur a share of the images, as distance and motion do."""

    def __init__(self, share: Share = 0.3) -> None:
        super().__init__()
        self.share = share

    def forward(self, pixels: Tensor) -> Tensor:
        coarse = F.interpolate(
            F.avg_pool2d(pixels, 3, 2, 1, count_include_pad=False), pixels.shape[2:], mode="bilinear"
        )
        chosen = _uniform(pixels, 1).abs() < self.share
        return torch.lerp(pixels, coarse, _uniform(pixels, 1).abs() * chosen)


class Erase(_OnRGB):
    """Cover part of some images with a patch of one colour, as stickers, snow and leaves do."""

    def __init__(self, share: Share = 0.3, side: Share = 0.35) -> None:
        super().__init__()
        self.share, self.side = share, side

    def forward(self, pixels: Tensor) -> Tensor:
        rows, columns = (torch.linspace(-1, 1, side, device=pixels.device) for side in pixels.shape[2:])
        down = (rows[:, None] - _uniform(pixels, 0.7)).abs() < _uniform(pixels, self.side).abs()
        across = (columns - _uniform(pixels, 0.7)).abs() < _uniform(pixels, self.side).abs()
        chosen = _uniform(pixels, 1).abs() < self.share
        colour = (
            pixels.mean((2, 3), keepdim=True) * (_uniform(pixels, 1) + _uniform(pixels, 0.2, pixels.shape[1])).exp()
        )
        return torch.where(down & chosen & across, colour.clamp(max=255), pixels)


def warp(pixels: Tensor, matrices: Tensor, side: int | None = None) -> Tensor:
    """Resample each image by its 2×3 matrix, which maps the result's coordinates, -1 to 1, to the source's."""
    height, width = (side, side) if side else pixels.shape[2:]
    y, x = (torch.linspace(1 / n - 1, 1 - 1 / n, n, device=pixels.device) for n in (height, width))
    across, down, shift = matrices[:, :, None, None].unbind(4)  # a sum of planes is far quicker than affine_grid
    grid = ((across * x + shift) + down * y[:, None]).permute(0, 2, 3, 1)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _uniform(pixels: Tensor, limit: float, channels: int = 1, side: int = 1) -> Tensor:
    return pixels.new_empty(len(pixels), channels, side, side).uniform_(-limit, limit)
