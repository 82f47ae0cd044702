"""Putting cut-out signs in front of backgrounds, on the device: close up for a classifier, and afar for a detector.

Cut-outs are floats (N, 4, H, W) from 0 to 255, whose last channel is the outline. Places run from -1 to 1.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.components import Amount, Share
from tsr.transforms.batch import Blur, Colour, Light, warp
from tsr.transforms.draws import between, chance, each_image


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
        margin = torch.where(chance(cutouts, 0.15), between(cutouts, -0.2, 0.45), between(cutouts, -0.05, 0.14))
        reach = (between(cutouts, -0.06, 0.06, 2)).exp() / (1 + margin)
        signs, outline, _ = self._place(_polished(cutouts), between(cutouts, -0.08, 0.08, 2), reach, side)
        behind = self._backgrounds(cutouts, side, zoom=(0.1, 0.7))
        pixels = torch.lerp(behind, signs, outline.maximum(each_image(chance(cutouts, 0.4))))
        reflection = between(cutouts, 0, 0.35) * chance(cutouts, 0.15)
        return faded(_watermarked(torch.lerp(pixels, behind.roll(1, 0), each_image(reflection))))

    def scenes(self, cutouts: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Pixels, the boxes (N, 2, 4) of up to two signs in each, and which of those boxes hold one."""
        cutouts = _polished(cutouts)
        tight = chance(cutouts, 0.3)
        any_size = between(cutouts, math.log(self.smallest), math.log(0.8)).exp()
        size = torch.where(tight, between(cutouts, 0.55, 1.2), any_size)
        lesser = (size * between(cutouts, 0.3, 1)).clamp(self.smallest, 0.45)
        pixels = self._backgrounds(cutouts, side, zoom=(0.3, 1.1))
        # A dark sign stands in a dark place, more often than not.
        dimming = (cutouts[:, :3].mean((1, 2, 3), keepdim=True) / 110).clamp(max=1) ** each_image(
            between(cutouts, 0, 1.3)
        )
        pixels, second, has_second = self._erect(pixels * dimming, cutouts.roll(1, 0), lesser, chance(cutouts, 0.3))
        pixels, first, has_first = self._erect(pixels, cutouts, size, chance(cutouts, 0.95), surrounded=tight)
        middle = (second[:, :2] + second[:, 2:]) / 2
        hidden = has_first & ((first[:, :2] < middle) & (middle < first[:, 2:])).all(1, keepdim=True)
        boxes = (torch.stack([first, second], dim=1) + 1) * side / 2
        return self.weather(faded(pixels)), boxes, torch.cat([has_first, has_second & ~hidden], dim=1)

    def with_sign(self, pixels: Tensor, cutouts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Add a sign to each image of a real scene, and most often a small one. It takes on some of the scene's light.

        Gives pixels, the boxes (N, 1, 4), and which of those hold a sign.
        """
        cutouts, smallest = _polished(cutouts), math.log(self.smallest)
        size = (smallest * (1 - 0.85 * between(cutouts, 0, 1) ** 1.5)).exp()
        ratio = (pixels.mean((1, 2, 3), keepdim=True) + 8) / (cutouts[:, :3].mean((1, 2, 3), keepdim=True) + 8)
        lit = (cutouts[:, :3] * ratio ** each_image(between(cutouts, 0, 0.8))).clamp(max=255)
        pixels, boxes, present = self._erect(pixels, torch.cat([lit, cutouts[:, 3:]], 1), size, size > 0)
        return pixels, (boxes[:, None] + 1) * pixels.shape[2] / 2, present

    def _erect(
        self, pixels: Tensor, cutouts: Tensor, size: Tensor, wanted: Tensor, surrounded: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Add a sign, most often on a pole. A `surrounded` one may bring its own background instead."""
        side = pixels.shape[2]
        squeeze = (between(cutouts, -1, 1) ** 3 * 0.75).exp()
        reach = size * torch.cat([squeeze, 1 / squeeze], dim=1).clamp(max=1)
        middle = between(cutouts, -1, 1, 2) * (1.03 - reach).abs().clamp(min=0.04)
        # Sampling skips pixels, so a sign that will be small is smoothed first.
        smooth = F.avg_pool2d(cutouts, 3, 1, 1, count_include_pad=False)
        cutouts = torch.lerp(cutouts, smooth, each_image(cutouts.shape[2] / (size * side) - 1).clamp(0, 1))
        signs, outline, present = self._place(cutouts, middle, reach, side)
        present = present & wanted
        places = torch.linspace(-1, 1, side, device=pixels.device)
        beside = (places - each_image(middle[:, :1])).abs() < each_image(size * between(cutouts, -0.04, 0.12))
        pole = beside & (places[:, None] > each_image(middle[:, 1:])) & each_image(wanted)
        pixels = torch.where(
            pole, pixels.mean((1, 2, 3), keepdim=True) * each_image(between(cutouts, 0.3, 1.5)), pixels
        )
        if surrounded is not None:
            outline = outline.maximum(each_image(surrounded & chance(cutouts, 0.3)))
        pixels = torch.lerp(pixels, signs, outline * each_image(present))
        return pixels, torch.cat([middle - reach, middle + reach], dim=1), present

    def _place(self, cutouts: Tensor, middle: Tensor, reach: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Tilt each sign, and fit it into the box `middle` ± `reach`. Gives pixels, outline, and whether it has one."""
        angle = between(cutouts, -1, 1) * between(cutouts, 0, math.radians(self.degrees))
        slant = between(cutouts, -1, 1) * between(cutouts, 0, self.shear)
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
        scale = between(like, *zoom) * between(like, -0.2, 0.2, 2).exp()
        shift = between(like, -1, 1, 2) * (1 - scale).clamp(min=0)
        mirrored = scale * torch.cat([between(like, -1, 1).sign(), torch.ones_like(scale[:, :1])], dim=1)
        return warp(chosen.permute(0, 3, 1, 2).float(), torch.cat([mirrored.diag_embed(), shift[..., None]], 2), side)


def _polished(cutouts: Tensor) -> Tensor:
    """Make some as sharp, bright and vivid as signs are in photos that people take. GTSRB's are dim video frames."""
    colours, amount = cutouts[:, :3], each_image(between(cutouts, 0.3, 1) * chance(cutouts, 0.45))
    blurred = F.avg_pool2d(colours, 3, 1, 1, count_include_pad=False)
    inner = blurred.where(cutouts[:, 3:] > 250, blurred.mean((2, 3), keepdim=True))
    low, high = inner.amin((1, 2, 3), keepdim=True), inner.amax((1, 2, 3), keepdim=True)
    levelled = (colours + (colours - blurred) * each_image(between(cutouts, 0, 2)) - low) / (high - low + 8)
    vivid = torch.lerp(levelled.mean(1, keepdim=True), levelled, each_image(between(cutouts, 1, 2)))
    contrasted = (0.5 + (vivid - 0.45) * each_image(between(cutouts, 0.9, 1.5))).clamp(0, 1) * 255
    return torch.cat([torch.lerp(colours, contrasted, amount), cutouts[:, 3:]], dim=1)


def faded(pixels: Tensor) -> Tensor:
    """Make some black-and-white photos."""
    gray = 0.3 * pixels[:, :1] + 0.59 * pixels[:, 1:2] + 0.11 * pixels[:, 2:]
    return torch.where(each_image(chance(pixels, 0.08)), gray, pixels)


def _watermarked(pixels: Tensor) -> Tensor:
    """Lay a faint band of letter-like strokes across some, as photo agencies do."""
    side = pixels.shape[2]
    places = torch.linspace(-1, 1, side, device=pixels.device)
    line = each_image(between(pixels, -0.8, 0.8)) + each_image(between(pixels, -1, 1) ** 5) * places
    band = (places[:, None] - line).abs() < each_image(between(pixels, 0.04, 0.2))
    strokes = F.interpolate(torch.randn_like(pixels[:, :1, ::4, ::2]), (side, side), mode="bilinear")
    strokes = (4 * strokes + each_image(between(pixels, -2, 3))).clamp(0, 1)
    strength = each_image(between(pixels, 0.15, 0.6) * chance(pixels, 0.2))
    shade = pixels.amax((1, 2, 3), keepdim=True) * each_image(between(pixels, 0.4, 1.4)).clamp(max=1)
    return torch.lerp(pixels, shade, band * strokes * strength)
