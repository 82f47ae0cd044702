"""From a box as its label file gives it to a box on the upright image."""

import math
from collections.abc import Iterator

import numpy as np

from tsr.data.boxes.annotations import FRACTIONS, Labelled, Mark, Size
from tsr.data.images import QUARTER_TURNS

LEAST_INSIDE = 0.5  # of a box's area
SAME_SHAPE = 0.02  # as a difference between the logarithms of two aspect ratios


def faults(image: Labelled, size: Size | None) -> Iterator[tuple[Labelled, int, str]]:
    """For boxes that were measured on an image of this size, if that is known yet."""
    for mark in image.marks:
        if fault := mark.fault or (not mark.ignored and _fault(mark, size)):
            yield image, mark.place, fault


def frame_of(image: Labelled, size: tuple[int, int], turn: int) -> tuple[Size, int]:
    """The size that the boxes were measured on, and the EXIF orientation that they have yet to be turned by.

    Some labelling tools ignore that tag. Their boxes come with the stored size, or fit only the stored image.
    """
    if image.size == FRACTIONS or turn not in QUARTER_TURNS:
        return image.size or size, 1
    if image.size:
        return image.size, turn if is_sideways(image.size, size) else 1
    stored = size[1], size[0]
    return (stored, turn) if any(faults(image, size)) and not any(faults(image, stored)) else (size, 1)


def is_sideways(stated: Size, size: Size) -> bool:
    given, real = math.log(stated[0] / stated[1]), math.log(size[0] / size[1])
    return abs(given + real) < SAME_SHAPE < abs(given - real)


def placed(marks: list[Mark], frame: Size, turn: int, size: tuple[int, int]) -> np.ndarray:
    """Clipped, turned and scaled to the upright image's `size`."""
    corners = (np.array([mark.box for mark in marks], float).reshape(-1, 2, 2) / frame).clip(0, 1)
    if turn in QUARTER_TURNS:
        corners = np.sort(np.where(QUARTER_TURNS[turn], 1 - corners[..., ::-1], corners[..., ::-1]), axis=1)
    return (corners * size).round(3).reshape(-1, 4).astype(np.float32)


def _fault(mark: Mark, size: Size | None) -> str:
    x1, y1, x2, y2 = mark.box
    if x1 >= x2 or y1 >= y2:
        return f"{_the_box(mark)} has no area, or its corners are swapped"
    if size != FRACTIONS and x2 - x1 < 1 and y2 - y1 < 1:
        return f"{_the_box(mark)} is smaller than a pixel. This format takes pixels, not fractions"
    if size is None:
        return ""
    if max(0, min(x2, size[0]) - max(x1, 0)) / (x2 - x1) * (min(y2, size[1]) - max(y1, 0)) / (y2 - y1) >= LEAST_INSIDE:
        return ""
    extent = ". This format takes fractions from 0 to 1" if size == FRACTIONS else f" of {size[0]:g}×{size[1]:g}"
    return f"{_the_box(mark)} lies mostly outside the image{extent}"


def _the_box(mark: Mark) -> str:
    return "the box from ({:g}, {:g}) to ({:g}, {:g})".format(*mark.box)
