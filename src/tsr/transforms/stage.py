"""Putting cut-out signs in front of backgrounds, on the device: close up for a classifier, and afar for a detector.

Cut-outs are floats (N, 4, H, W) from 0 to 255, whose last channel is the outline. Places run from -1 to 1.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.components import Amount, Share
from tsr.transforms.batch import Blur, Colour, Light, warp


class Stage(nn.Module):
    """Signs are tilted by up to `degrees` and sheared by up to `shear`. `scenes` is the share of each batch that the
    detector learns from too, and `smallest` the side of the smallest sign there, as a share of the scene's."""

    def __init__(self, degrees: Amount = 28, shear: Amount = 0.45, scenes: Share = 0.5, smallest: Share = 0.11) -> None:
        super().__init__()
        self.degrees, self.shear, self.share, self.smallest = degrees, shear, scenes, smallest
        self.weather = nn.Sequential(Blur(0.3), Colour(0.5, 0.15), Light(0.6, 0.5, 0.3))
        self.backgrounds = torch.empty(0)  # uint8 (N, H, W, 3). As a buffer, weight averaging would copy it each step

    def close_ups(self, cutouts: Tensor) -> Tensor:
        """As a detector's box would show them: nearly filling the image. Some keep their own surroundings."""
        side = cutouts.shape[2]
        margin = torch.where(_chance(cutouts, 0.15), _between(cutouts, -0.2, 0.45), _between(cutouts, -0.05, 0.14))
        reach = (_between(cutouts, -0.06, 0.06, 2)).exp() / (1 + margin)
        signs, outline, _ = self._place(_polished(cutouts), _between(cutouts, -0.08, 0.08, 2), reach, side)
        behind = self._backgrounds(cutouts, side, zoom=(0.1, 0.7))
        pixels = torch.lerp(behind, signs, outline.maximum(_image(_chance(cutouts, 0.4))))
        reflection = _between(cutouts, 0, 0.35) * _chance(cutouts, 0.15)
        return _faded(_watermarked(torch.lerp(pixels, behind.roll(1, 0), _image(reflection))))

    def scenes(self, cutouts: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Pixels, the boxes (N, 2, 4) of up to two signs in each, and which of those boxes hold one."""
        cutouts = _polished(cutouts[: math.ceil(self.share * len(cutouts))])
        tight = _chance(cutouts, 0.3)
        any_size = _between(cutouts, math.log(self.smallest), math.log(0.8)).exp()
        size = torch.where(tight, _between(cutouts, 0.55, 1.2), any_size)
        lesser = (size * _between(cutouts, 0.3, 1)).clamp(self.smallest, 0.45)
        pixels = self._backgrounds(cutouts, side, zoom=(0.3, 1.1))
        # A dark sign stands in a dark place, more often than not.
        dimming = (cutouts[:, :3].mean((1, 2, 3), keepdim=True) / 110).clamp(max=1) ** _image(_between(cutouts, 0, 1.3))
        pixels, second, has_second = self._erect(pixels * dimming, cutouts.roll(1, 0), lesser, _chance(cutouts, 0.3))
        pixels, first, has_first = self._erect(pixels, cutouts, size, _chance(cutouts, 0.95), surrounded=tight)
        middle = (second[:, :2] + second[:, 2:]) / 2
        hidden = has_first & ((first[:, :2] < middle) & (middle < first[:, 2:])).all(1, keepdim=True)
        boxes = (torch.stack([first, second], dim=1) + 1) * side / 2
        return self.weather(_faded(pixels)), boxes, torch.cat([has_first, has_second & ~hidden], dim=1)

    def _erect(
        self, pixels: Tensor, cutouts: Tensor, size: Tensor, wanted: Tensor, surrounded: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Add a sign, most often on a pole. A `surrounded` one may bring its own background instead."""
        side = pixels.shape[2]
        squeeze = (_between(cutouts, -1, 1) ** 3 * 0.75).exp()
        reach = size * torch.cat([squeeze, 1 / squeeze], dim=1).clamp(max=1)
        middle = _between(cutouts, -1, 1, 2) * (1.03 - reach).abs().clamp(min=0.04)
        # Sampling skips pixels, so a sign that will be small is smoothed first.
        smooth = F.avg_pool2d(cutouts, 3, 1, 1, count_include_pad=False)
        cutouts = torch.lerp(cutouts, smooth, _image(cutouts.shape[2] / (size * side) - 1).clamp(0, 1))
        signs, outline, present = self._place(cutouts, middle, reach, side)
        present = present & wanted
        places = torch.linspace(-1, 1, side, device=pixels.device)
        beside = (places - _image(middle[:, :1])).abs() < _image(size * _between(cutouts, -0.04, 0.12))
        pole = beside & (places[:, None] > _image(middle[:, 1:])) & _image(wanted)
        pixels = torch.where(pole, pixels.mean((1, 2, 3), keepdim=True) * _image(_between(cutouts, 0.3, 1.5)), pixels)
        if surrounded is not None:
            outline = outline.maximum(_image(surrounded & _chance(cutouts, 0.3)))
        pixels = torch.lerp(pixels, signs, outline * _image(present))
        return pixels, torch.cat([middle - reach, middle + reach], dim=1), present

    def _place(self, cutouts: Tensor, middle: Tensor, reach: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Tilt each sign, and fit it into the box `middle` ± `reach`. Gives pixels, outline, and whether it has one."""
        angle = _between(cutouts, -1, 1) * _between(cutouts, 0, math.radians(self.degrees))
        slant = _between(cutouts, -1, 1) * _between(cutouts, 0, self.shear)
        a, b, c, d = angle.cos(), -angle.sin(), angle.sin() + slant * angle.cos(), angle.cos() - slant * angle.sin()
        inside = cutouts[:, 3].flatten(1) > 127
        present = inside.any(1, keepdim=True)
        places = torch.linspace(-1, 1, cutouts.shape[2], device=cutouts.device)
        x, y = (axis.flatten() for axis in torch.meshgrid(places, places, indexing="xy"))
        tilted, counted = torch.stack([a * x + b * y, c * x + d * y], dim=1), (inside | ~present)[:, None]
        low, high = tilted.where(counted, 9).amin(2), tilted.where(counted, -9).amax(2)
        scale = (high - low) / 2 / reach
        to_tilted = torch.cat([scale.diag_embed(), ((high + low) / 2 - middle * scale)[..., None]], dim=2)
        untilt = torch.cat([d, -b, -c, a], dim=1).view(-1, 2, 2)  # the determinant is 1
        matrices = (untilt[..., None] * to_tilted[:, None]).sum(2)
        # The outline ends in zeros and the colours do not, since `warp` repeats the border.
        shrunk = cutouts.shape[2] / (cutouts.shape[2] + 2)
        outline = warp(F.pad(cutouts[:, 3:], (1, 1, 1, 1)), matrices * shrunk, side) / 255
        return warp(cutouts[:, :3], matrices, side), (2 * outline - 0.5).clamp(0, 1), present

    def _backgrounds(self, like: Tensor, side: int, zoom: tuple[float, float]) -> Tensor:
        self.backgrounds = self.backgrounds.to(like.device)
        chosen = self.backgrounds[torch.randint(len(self.backgrounds), (len(like),), device=like.device)]
        scale = _between(like, *zoom) * _between(like, -0.2, 0.2, 2).exp()
        shift = _between(like, -1, 1, 2) * (1 - scale).clamp(min=0)
        mirrored = scale * torch.cat([_between(like, -1, 1).sign(), torch.ones_like(scale[:, :1])], dim=1)
        return warp(chosen.permute(0, 3, 1, 2).float(), torch.cat([mirrored.diag_embed(), shift[..., None]], 2), side)


def _polished(cutouts: Tensor) -> Tensor:
    """Make some as sharp, bright and vivid as signs are in photos that people take. GTSRB's are dim video frames."""
    colours, amount = cutouts[:, :3], _image(_between(cutouts, 0.3, 1) * _chance(cutouts, 0.45))
    blurred = F.avg_pool2d(colours, 3, 1, 1, count_include_pad=False)
    inner = blurred.where(cutouts[:, 3:] > 250, blurred.mean((2, 3), keepdim=True))
    low, high = inner.amin((1, 2, 3), keepdim=True), inner.amax((1, 2, 3), keepdim=True)
    levelled = (colours + (colours - blurred) * _image(_between(cutouts, 0, 2)) - low) / (high - low + 8)
    vivid = torch.lerp(levelled.mean(1, keepdim=True), levelled, _image(_between(cutouts, 1, 2)))
    contrasted = (0.5 + (vivid - 0.45) * _image(_between(cutouts, 0.9, 1.5))).clamp(0, 1) * 255
    return torch.cat([torch.lerp(colours, contrasted, amount), cutouts[:, 3:]], dim=1)


def _faded(pixels: Tensor) -> Tensor:
    """Make some black-and-white photos."""
    gray = 0.3 * pixels[:, :1] + 0.59 * pixels[:, 1:2] + 0.11 * pixels[:, 2:]
    return torch.where(_image(_chance(pixels, 0.08)), gray, pixels)


def _watermarked(pixels: Tensor) -> Tensor:
    """Lay a faint band of letter-like strokes across some, as photo agencies do."""
    side = pixels.shape[2]
    places = torch.linspace(-1, 1, side, device=pixels.device)
    line = _image(_between(pixels, -0.8, 0.8)) + _image(_between(pixels, -1, 1) ** 5) * places
    band = (places[:, None] - line).abs() < _image(_between(pixels, 0.04, 0.2))
    strokes = F.interpolate(torch.randn_like(pixels[:, :1, ::4, ::2]), (side, side), mode="bilinear")
    strokes = (4 * strokes + _image(_between(pixels, -2, 3))).clamp(0, 1)
    strength = _image(_between(pixels, 0.15, 0.6) * _chance(pixels, 0.2))
    shade = pixels.amax((1, 2, 3), keepdim=True) * _image(_between(pixels, 0.4, 1.4)).clamp(max=1)
    return torch.lerp(pixels, shade, band * strokes * strength)


def _between(like: Tensor, low: float, high: float, count: int = 1) -> Tensor:
    return like.new_empty(len(like), count).uniform_(low, high)


def _chance(like: Tensor, share: float) -> Tensor:
    return _between(like, 0, 1) < share


def _image(values: Tensor) -> Tensor:
    """One value for each image, shaped to apply to all its pixels."""
    return values[..., None, None]
