"""The boxes that may hold a photo's main sign, for a detector that has learnt close-ups and no road scenes.

Such are those of `photos=scenes`. Their model files must answer as they always did, so this search does not change.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from tsr.data.images import Box
from tsr.errors import InputError
from tsr.inference.detection import DAMAGED
from tsr.models.finder import Finder
from tsr.models.precision import full_precision
from tsr.transforms.scaling import to_pixels

MOST, LONGEST = 4, 8  # candidates, and sides of the detector's square: a longer photo is squeezed
FOUND = 0.35  # the score below which the detector has seen no sign


class Candidate(NamedTuple):
    box: Box  # as shares of the photo's sides
    score: float


def find_signs(detector: Finder, image: Image.Image) -> list[Candidate]:
    """The likeliest first. There is always one, however unlikely."""
    cell = detector.cell
    width, height = (cell * round(detector.side * min(side / min(image.size), LONGEST) / cell) for side in image.size)
    scores, boxes = _look(detector, np.array(image.resize((width, height), Image.Resampling.BILINEAR)))
    candidates: list[Candidate] = []
    while len(candidates) < MOST and scores.max() > (0.4 * candidates[0].score if candidates else -1):
        best = int(scores.argmax())
        overlaps = _overlaps(boxes, boxes[best])
        candidates.append(Candidate(_inside(_vote(boxes, scores, overlaps)), scores[best]))
        scores[overlaps > 0.3] = 0
    return candidates


def look_closer(detector: Finder, image: Image.Image, box: Box) -> Box:
    """A better box, from a view in which the sign is square and half as wide as the view, whatever it was before."""
    middle, sides = np.add(box[:2], box[2:4]) / 2, np.subtract(box[2:4], box[:2])
    start, per_pixel = middle - sides, 2 * sides / detector.side
    # The view's pixels that lie within the photo. The others repeat its edge.
    first, last = np.ceil(-start / per_pixel).clip(0), np.floor((1 - start) / per_pixel).clip(max=detector.side)
    region = np.concatenate([start + first * per_pixel, start + last * per_pixel]).clip(0, 1) * (2 * image.size)
    width, height = (last - first).astype(int)
    part = np.array(image.resize((width, height), Image.Resampling.BILINEAR, tuple(region)))
    across, down = np.stack([first, detector.side - last], axis=1).astype(int)
    scores, boxes = _look(detector, np.pad(part, (down, across, (0, 0)), "edge"))
    boxes = np.tile(start, 2) + boxes * np.tile(2 * sides, 2)
    scores *= _overlaps(boxes, np.array(box[:4])) > 0.3
    return _inside(_vote(boxes, scores, _overlaps(boxes, boxes[scores.argmax()]))) if scores.max() > FOUND else box


@torch.no_grad()
def _look(detector: Finder, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's score, and its box as shares of the image's sides."""
    device = next(detector.parameters()).device
    with full_precision(device.type):
        logits, boxes = detector(to_pixels(torch.from_numpy(image)[None].to(device)))
    if not (logits.isfinite().all() and boxes.isfinite().all()):
        raise InputError(DAMAGED)
    return logits[0].sigmoid().cpu().numpy().astype(float), boxes[0].cpu().numpy() / (2 * image.shape[1::-1])


def _vote(boxes: np.ndarray, scores: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """The cells that see the same sign agree on its box."""
    return np.average(boxes, axis=0, weights=scores**2 * (overlaps > 0.5) + 1e-30)


def _inside(box: np.ndarray) -> Box:
    x1, y1 = box[:2].clip(0, 0.99).tolist()
    x2, y2 = box[2:].clip((x1 + 0.01, y1 + 0.01), 1).tolist()
    return Box(x1, y1, x2, y2, 1, 1)


def extent(box: Box) -> float:
    return math.sqrt((box.x2 - box.x1) * (box.y2 - box.y1))


def _overlaps(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
    return shared / ((boxes[:, 2:] - boxes[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - shared)
