"""What the networks learn from in a step: the detector's two looks at a scene, and the cut-outs to name."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tsr.data.scenes import IGNORED
from tsr.inference.detection import CONTEXT
from tsr.models.finder import SMALLEST, Finder
from tsr.signs import OUT_OF_CLASS
from tsr.tasks.detection.scenery import Views, in_range, is_sign
from tsr.tasks.detection.tiles import EMPTY
from tsr.transforms.boxes import around, cut_out, into_view, middles, sides
from tsr.transforms.draws import between, chance, each_image

LEAST = 0.75 * SMALLEST  # pixels of the smallest sign that is learnt


class FalseBoxes(NamedTuple):
    """For each view, what the detector most mistakes for a sign."""

    boxes: Tensor
    scores: Tensor


def detector_loss(finder: Finder, views: Views) -> tuple[Tensor, FalseBoxes]:
    """The second look goes to a sign, or else to the view's worst false box. So it always has hard cases to learn."""
    labels = in_range(views.boxes, views.labels, views.pixels.shape[2], LEAST)
    pixels, boxes = F.interpolate(views.pixels, finder.side, mode="bilinear"), views.boxes / finder.shrink
    first, (logits, found) = _look(finder, pixels, boxes, labels)
    scores, found = logits.detach().sigmoid(), found.detach() * finder.shrink
    worst, false_cell = (scores * ~finder.cells_within(pixels, boxes, labels != EMPTY)).max(1)
    on_sign = finder.cells_within(pixels, around(middles(boxes), sides(boxes) / 4), is_sign(labels))
    true_cell = ((scores + torch.rand_like(scores)) * on_sign).argmax(1)
    cell = torch.where(on_sign.any(1) & chance(scores, 0.6)[:, 0], true_cell, false_cell)
    view = _jittered(_each(found, cell), CONTEXT, 0.1)[:, None]
    closer = into_view(views.boxes, view, finder.side)
    # A sign that was too small, or cut off, is no better for being enlarged.
    labels = in_range(closer, labels, finder.side, LEAST / finder.shrink)
    second, _ = _look(finder, cut_out(views.pixels, view, finder.side), closer, labels)
    return first + second, FalseBoxes(_each(found, false_cell), worst)


def cutouts_to_name(views: Views, false: FalseBoxes, size: int, margin: float, other: int) -> tuple[Tensor, Tensor]:
    """Pixels and labels for half of the views: signs first, and a quarter of them the worst false boxes.

    Those and the out-of-class signs get the label `other`. A sign from a mirrored view is turned back.
    """
    labels = in_range(views.boxes, views.labels, views.pixels.shape[2], LEAST)[:, 0]
    has_sign, count = labels >= OUT_OF_CLASS, max(1, len(labels) // 8)
    signs = (has_sign + between(false.scores, 0, 0.5)[:, 0]).topk(min(3 * count, len(labels))).indices
    rows = torch.cat([signs, false.scores.topk(count).indices])
    true = torch.cat([has_sign[signs], has_sign.new_zeros(count)])
    boxes = torch.where(true[:, None], views.boxes[rows, 0], false.boxes[rows])
    pixels = cut_out(views.pixels[rows], _jittered(boxes, 1 + 2 * margin, 0.06)[:, None], size)
    pixels = torch.where(each_image(views.mirrored[rows]), pixels.flip(3), pixels)
    return pixels, torch.where(true & (labels[rows] >= 0), labels[rows], other)


def _look(finder: Finder, pixels: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    answers = finder(pixels.contiguous(memory_format=torch.channels_last))
    return finder.loss(pixels, answers, boxes, is_sign(labels), labels == IGNORED), answers


def _jittered(boxes: Tensor, factor: float, amount: float) -> Tensor:
    size = sides(boxes).clamp(min=LEAST / 2)
    middle = middles(boxes) + size * between(boxes, -amount, amount, 2)
    return around(middle, factor * size * (between(boxes, -amount, amount) + between(boxes, -amount, amount, 2)).exp())


def _each(found: Tensor, cells: Tensor) -> Tensor:
    return found[torch.arange(len(found), device=found.device), cells]
