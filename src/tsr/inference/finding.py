"""From a finder's grid to the few boxes that may hold the main sign of a photo."""

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from tsr.data.images import Box
from tsr.models.finder import CELL, Finder
from tsr.transforms.scaling import to_pixels

MOST, LONGEST = 4, 8  # candidates, and sides of the finder's square: a longer photo is squeezed


class Candidate(NamedTuple):
    box: Box  # as shares of the photo's sides
    score: float


@torch.no_grad()
def find_signs(finder: Finder, image: Image.Image) -> list[Candidate]:
    """The likeliest first. There is always one, however unlikely."""
    sides = [CELL * round(finder.side * min(side / min(image.size), LONGEST) / CELL) for side in image.size]
    pixels = torch.from_numpy(np.array(image.resize((sides[0], sides[1]), Image.Resampling.BILINEAR)))
    logits, found = finder.eval()(to_pixels(pixels[None].to(next(finder.parameters()).device)))
    scores, boxes = logits[0].sigmoid().cpu().numpy().astype(float), found[0].cpu().numpy() / (2 * sides)
    candidates: list[Candidate] = []
    while len(candidates) < MOST and scores.max() > (0.4 * candidates[0].score if candidates else -1):
        best = int(scores.argmax())
        overlaps = _overlaps(boxes, boxes[best])
        # The cells that see the same sign vote on its box.
        x1, y1, x2, y2 = np.average(boxes, axis=0, weights=scores**2 * (overlaps > 0.5) + 1e-30).clip(0, 1).tolist()
        candidates.append(
            Candidate(Box(min(x1, 0.99), min(y1, 0.99), max(x2, x1 + 0.01), max(y2, y1 + 0.01), 1, 1), scores[best])
        )
        scores[overlaps > 0.3] = 0
    return candidates


def extent(box: Box) -> float:
    return math.sqrt((box.x2 - box.x1) * (box.y2 - box.y1))


def _overlaps(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
    return shared / ((boxes[:, 2:] - boxes[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - shared)
