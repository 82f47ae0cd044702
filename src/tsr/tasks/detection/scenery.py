"""From a batch of tiles to the images that a training step learns from. It all happens on the device."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.data.scenes import IGNORED
from tsr.signs import OUT_OF_CLASS
from tsr.tasks.detection.tiles import EMPTY
from tsr.transforms.batch import warp
from tsr.transforms.boxes import areas, around, cut_out, intersections, into_view, middles, sides
from tsr.transforms.camera import recoloured
from tsr.transforms.draws import between, chance, each_image
from tsr.transforms.scaling import to_pixels
from tsr.transforms.stage import Stage, faded

TILE = 1.25  # the side of a tile, in sides of the view that is taken from it
PASTED = -4  # the label of a sign that is no part of the data. The detector learns from it, and the classifier does not
TILT = 0.12  # radians
LEAST_SEEN = 0.6  # of a sign's box, or else it is ignored


class Views(NamedTuple):
    pixels: Tensor
    boxes: Tensor  # (N, signs, 4)
    labels: Tensor
    mirrored: Tensor  # (N, 1)


class Pasting(nn.Module):
    """Cut-out signs for the detector: `real` is the share of tiles that get one, and `drawn` that of images which are
    generated whole, as photos and close-ups."""

    def __init__(self, stage: Stage, real: float, drawn: float) -> None:
        super().__init__()
        self.stage, self.real, self.drawn = stage, real, drawn
        self.cutouts = torch.empty(0)  # uint8 (N, H, W, 4). As a buffer, weight averaging would copy it each step

    def into(self, views: Views) -> Views:
        """Into the first views, as batches are shuffled. A sign is left out where it would cover another."""
        if not (count := round(self.real * len(views.pixels))):
            return views
        pixels, box, present = self.stage.with_sign(views.pixels[:count], self._some(views.pixels, count))
        covers = intersections(views.boxes[:count], box) > 0.05 * areas(views.boxes[:count])
        free = ~(covers & (views.labels[:count] != EMPTY)).any(1, keepdim=True)
        rest = len(views.pixels) - count
        labels = F.pad(torch.where(free & present, PASTED, EMPTY), (0, 0, 0, rest), value=EMPTY)
        return Views(
            torch.cat([torch.where(each_image(free), pixels, views.pixels[:count]), views.pixels[count:]]),
            torch.cat([views.boxes, F.pad(box, (0, 0, 0, 0, 0, rest))], dim=1),
            torch.cat([views.labels, labels], dim=1),
            views.mirrored,
        )

    def beside(self, views: Views) -> Views:
        if not (count := round(self.drawn * len(views.pixels))):
            return views
        pixels, boxes, present = self.stage.scenes(self._some(views.pixels, count), views.pixels.shape[2])
        # Some show only a detail, such as a digit, which a large sign does when a photo is searched for small ones.
        side, zoomed = pixels.shape[2], chance(pixels, 0.12)
        reach = torch.where(zoomed, between(pixels, 0.12, 0.35), 1)
        view = side * around(0.5 + between(pixels, -0.3, 0.3, 2) * zoomed, reach.expand(-1, 2))[:, None]
        pixels, boxes = cut_out(pixels, view, side, samples=1), into_view(boxes, view, side)
        spare = views.labels.shape[1] - present.shape[1]
        labels = F.pad(torch.where(present, PASTED, EMPTY), (0, spare), value=EMPTY)
        drawn = pixels, F.pad(boxes, (0, 0, 0, spare)), labels, torch.zeros_like(present[:, :1])
        return Views(*map(torch.cat, zip(views, drawn, strict=True)))

    def _some(self, like: Tensor, count: int) -> Tensor:
        self.cutouts = self.cutouts.to(like.device)
        return to_pixels(self.cutouts[torch.randint(len(self.cutouts), (count,), device=like.device)])


class Scenery(nn.Module):
    def __init__(self, side: int, camera: nn.Module, pasting: Pasting | None) -> None:
        super().__init__()
        self.side, self.camera, self.pasting = side, camera, pasting

    def forward(self, pixels: Tensor, boxes: Tensor, labels: Tensor) -> Views:
        views = self._framed(pixels, boxes, labels)
        signless = (labels == EMPTY).all(1, keepdim=True)
        views = views._replace(pixels=recoloured(views.pixels, signless & chance(pixels, 0.3)))
        views = self.pasting.into(views) if self.pasting else views
        views = views._replace(pixels=self.camera(faded(views.pixels)))
        return self.pasting.beside(views) if self.pasting else views

    def _framed(self, pixels: Tensor, boxes: Tensor, labels: Tensor) -> Views:
        """A part of each tile: zoomed, a little squeezed and tilted, and mirrored or not. The detector names nothing,
        so it may see a sign's mirror image."""
        mirrored, angle = chance(pixels, 0.5), between(pixels, -TILT, TILT) * between(pixels, 0, 1)
        reach = (between(pixels, -0.45, -0.05) + between(pixels, -0.1, 0.1, 2)).exp()
        shift = between(pixels, -1, 1, 2) * (1 - reach).clamp(min=0)
        wide, high = torch.where(mirrored, -reach[:, :1], reach[:, :1]), reach[:, 1:]
        cos, sin = angle.cos(), angle.sin()
        rows = torch.cat([wide * cos, -high * sin, shift[:, :1], wide * sin, high * cos, shift[:, 1:]], dim=1)
        x, y = (2 * middles(boxes) / pixels.shape[2] - 1 - shift[:, None]).unbind(2)
        moved = torch.stack([(cos * x + sin * y) / wide, (cos * y - sin * x) / high], dim=2)
        # Most signs are round, so a slight tilt leaves the size of their boxes as it is.
        boxes = around((moved + 1) * self.side / 2, sides(boxes) * self.side / pixels.shape[2] / reach[:, None])
        return Views(warp(pixels, rows.view(-1, 2, 3), self.side), boxes, labels, mirrored)


def is_sign(labels: Tensor) -> Tensor:
    return (labels >= OUT_OF_CLASS) | (labels == PASTED)


def in_range(boxes: Tensor, labels: Tensor, side: int, least: float) -> Tensor:
    """The labels for an image of this side. A sign that is too small, too large or mostly outside is ignored.

    One that is far too large is background, or its digits and its rim would be found as signs.
    """
    size = sides(boxes).amax(2)
    seen = areas(boxes.clamp(0, side)) / areas(boxes).clamp(min=1e-3)
    unfit = (size < least) | (size > 1.25 * side) | (seen < LEAST_SEEN)
    labels = torch.where(is_sign(labels) & (size > 2.5 * side), EMPTY, labels)
    return torch.where(is_sign(labels) & unfit, IGNORED, labels)
