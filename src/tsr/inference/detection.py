"""Finding and naming every sign in a frame. It is all tensor arithmetic, so the same code is exported to ONNX.

1. The detector searches the frame at three scales, and each peak of its scores is a candidate.
2. It looks again at each candidate, enlarged to one size, which rejects most false ones and improves the boxes.
3. The classifier names those that are left.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.errors import InputError
from tsr.models.finder import Finder
from tsr.models.precision import full_precision
from tsr.signs import OUT_OF_CLASS
from tsr.transforms.boxes import areas, cut_out, intersections, out_of_view, overlaps, scaled, sides
from tsr.transforms.scaling import resized

MOST = 100  # signs in a frame
STEP = 5  # from one scale to the next. The detector finds signs over a range of 8, so the scales overlap
AFFORDABLE = 400  # pixels. A small frame is not reduced below this, so even smaller signs are found in it
CANDIDATE, CONFIRMED = 0.15, 0.2  # the scores that the first look and the second must give
DOUBTFUL, MOST_DOUBTFUL = 0.35, 12  # a box below this score goes on only if it is among so many best
CONTEXT = 2  # the side of the second look's view, in sides of the sign
SEARCHED = 2048  # pixels. A photo is reduced for the search only if its shorter side keeps so many
DAMAGED = "the model is damaged: its detector's answers are not finite."
# Squares of pixels (N, 3, side, side) to probabilities, whose last column is for all that is none of the classes.
Naming = Callable[[Tensor], Tensor]


class Found(NamedTuple):
    """The signs of a frame, the likeliest first."""

    boxes: Tensor
    class_ids: Tensor
    scores: Tensor
    probabilities: Tensor


class Detector(nn.Module):
    """`name` takes cut-outs of `size` pixels, with a `margin` around the sign."""

    def __init__(self, finder: Finder, name: Naming, size: int, margin: float) -> None:
        super().__init__()
        self.finder, self.name, self.size, self.margin = finder, name, size, margin

    def search(self, frame: np.ndarray, min_score: float) -> Found:
        """On the detector's device, with the results on the CPU."""
        device = next(self.finder.parameters()).device
        with torch.no_grad(), full_precision(device.type):
            found = self(as_tensor(frame).to(device), min_score)
        return Found(*(part.cpu() for part in found))

    def forward(self, frame: Tensor, min_score: float) -> Found:
        """For uint8 RGB (H, W, 3)."""
        pixels = frame.float()[None].permute(0, 3, 1, 2)
        boxes, is_sign = locate(self.finder, pixels, max(min_score, CONFIRMED), AFFORDABLE)
        probabilities = self.name(cut_out(pixels, scaled(boxes, 1 + 2 * self.margin)[None], self.size))
        class_ids, certainty = decide(probabilities)
        scores = is_sign * certainty
        known, eligible = class_ids != OUT_OF_CLASS, (is_sign >= CONFIRMED) & (scores >= min_score)
        # A sign hides the details within it. A board that is no known sign gives way to one that is.
        merits = torch.where(eligible, known + scores * areas(boxes) / (areas(boxes) + 100), -1)
        nested = intersections(boxes[:, None], boxes) > 0.6 * torch.minimum(areas(boxes)[:, None], areas(boxes))
        kept = torch.nonzero(eligible & ~_outranked(merits, nested))[:, 0]
        kept = kept[scores[kept].argsort(descending=True)]
        return Found(boxes[kept], class_ids[kept], scores[kept], probabilities[kept])


def require_finite(finder: Finder) -> None:
    """Otherwise a search would find nothing, and say nothing."""
    with torch.no_grad():
        answers = finder(next(finder.parameters()).new_zeros(1, 3, finder.side, finder.side))
    if not all(part.isfinite().all() for part in answers):
        raise InputError(DAMAGED)


def as_tensor(frame: np.ndarray) -> Tensor:
    """Without a copy, even of Pillow's read-only arrays, about which `from_numpy` warns. Nothing here writes to it."""
    return torch.from_dlpack(np.ascontiguousarray(frame))


def decide(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """The class id for each row, and how certain that is."""
    best, class_ids = probabilities[:, :-1].max(1)
    known = best >= probabilities[:, -1]
    return torch.where(known, class_ids, OUT_OF_CLASS), torch.where(known, best, 1 - best)


def locate(finder: Finder, pixels: Tensor, min_score: float, least: int = 0) -> tuple[Tensor, Tensor]:
    """The boxes that may hold a sign, and their scores. There is always one, however unlikely.

    The frame is not reduced to less than `least` pixels on its shorter side.
    """
    peaks, image = [], pixels
    for size in _scales(finder, pixels.shape[2], pixels.shape[3], least):
        # The first is at least half the frame's size, so it needs no antialiasing.
        image = resized(image, size) if image is pixels else F.interpolate(image, size, mode="bilinear", antialias=True)
        peaks.append(_peaks(finder, image, pixels))
    scores, order = torch.cat([scores for _, scores in peaks]).topk(MOST)
    first, _ = _distinct(torch.cat([boxes for boxes, _ in peaks])[order], scores, scores, CANDIDATE)
    boxes, scores = _look_closer(finder, pixels, first)
    boxes = torch.minimum(boxes.clamp(min=0), _corner(pixels))
    scores = scores * (sides(boxes).amin(1) >= 1)
    # A box that had to move far was seen off centre, or in part, so one that stayed in place is better.
    merits, order = torch.where(scores >= min_score, scores + 0.3 * overlaps(boxes, first), scores - 1).sort(
        descending=True
    )
    return _distinct(boxes[order], scores[order], merits, min_score)


def _scales(finder: Finder, height: int, width: int, least: int) -> list[tuple[int, int]]:
    """The sizes to search the frame at. In the last, a sign that fills the frame is small enough."""
    shorter = torch.sym_min(height, width)
    first = torch.sym_max(shorter // finder.shrink, torch.sym_min(shorter, least))
    wanted = [torch.sym_max(first, finder.side), torch.sym_max(first // STEP, finder.side), finder.side]
    sizes = [
        (_fitted(height, side, shorter, finder.side), _fitted(width, side, shorter, finder.side)) for side in wanted
    ]
    return sizes if torch.compiler.is_exporting() else list(dict.fromkeys(sizes))


def _fitted(length: int, side: Any, shorter: Any, least: int) -> Any:
    """A thin strip is squeezed, where enlarging it evenly would take any amount of memory."""
    return torch.sym_min(length * side // shorter, torch.sym_max(length, 8 * least))


def _peaks(finder: Finder, image: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
    """The cells that score higher than their neighbours, with their boxes in the frame."""
    logits, boxes = finder(image)
    rows, columns = ((side + finder.cell - 1) // finder.cell for side in image.shape[2:])
    grid = logits.sigmoid().view(1, 1, rows, columns)
    peaks = (grid * (grid == F.max_pool2d(grid, 3, 1, 1))).flatten()
    scores, cells = F.pad(peaks, (0, MOST), value=-1.0).topk(MOST)  # a small grid has fewer cells than that
    return boxes[0, cells.clamp(max=rows * columns - 1)] * _corner(frame) / _corner(image), scores


def _corner(pixels: Tensor) -> Tensor:
    """Width, height, width, height."""
    return torch.stack([pixels.new_full((), pixels.shape[axis]) for axis in (3, 2, 3, 2)])


def _look_closer(finder: Finder, pixels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The cells that see the same sign vote on its box."""
    views = scaled(boxes, CONTEXT)
    logits, seen = finder(cut_out(pixels, views[None], finder.side))
    seen = out_of_view(seen, views[:, None], finder.side)
    scores = logits.sigmoid() * (overlaps(seen, boxes[:, None]) > 0.3)
    best, cell = scores.max(1, keepdim=True)
    agreeing = overlaps(seen, seen.gather(1, cell[..., None].expand(-1, 1, 4))) > 0.5
    votes = (scores.square() * agreeing + 1e-12)[..., None]
    return (seen * votes).sum(1) / votes.sum(1), best[:, 0]


def _distinct(boxes: Tensor, scores: Tensor, merits: Tensor, least: float) -> tuple[Tensor, Tensor]:
    """Non-maximum suppression, of boxes that are sorted by merit. The first stays, so that no batch is empty."""
    places = torch.arange(boxes.shape[0], device=boxes.device)
    wanted = (scores >= least) & ~_outranked(merits, overlaps(boxes[:, None], boxes) > 0.4)
    wanted = (wanted & ((wanted.cumsum(0) <= MOST_DOUBTFUL) | (scores >= DOUBTFUL))) | (places == 0)
    kept = torch.nonzero(wanted)[:, 0]
    torch._check(kept.shape[0] >= 1)
    return boxes[kept], scores[kept]


def _outranked(merits: Tensor, rivals: Tensor) -> Tensor:
    """For each, whether one of its rivals has more merit, or as much and comes first."""
    places = torch.arange(merits.shape[0], device=merits.device)
    better = (merits > merits[:, None]) | ((merits == merits[:, None]) & (places < places[:, None]))
    return (better & rivals).any(1)
