"""The standard error of any score, by resampling its images."""

import math
from collections.abc import Callable

import numpy as np

PARTS = 50


def standard_error(score: Callable[[np.ndarray], float], labels: np.ndarray) -> float:
    """How far `score`, which takes row indices, would vary over other images of these classes. NaN if it cannot say.

    This is the delete-a-group jackknife, with each class dealt evenly to the parts. A bootstrap would see too little
    noise in a class of a few images, which a macro average weighs as much as any other.
    """
    rows = np.arange(len(labels))
    if (parts := min(PARTS, len(rows))) < 2:
        return math.nan
    part = np.empty_like(rows)
    part[np.lexsort((np.random.default_rng(0).random(len(rows)), labels))] = rows % parts
    scores = np.array([score(rows[part != left_out]) for left_out in range(parts)], float)
    scores = scores[np.isfinite(scores)]
    return math.sqrt((parts - 1) * scores.var()) if len(scores) > 1 else math.nan
