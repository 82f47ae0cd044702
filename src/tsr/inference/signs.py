"""The signs that `detect` gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tsr.errors import InputError
from tsr.signs import OUT_OF_CLASS

MIN_SCORE = 0.5
UNKNOWN = "unknown"  # the name of an out-of-class sign


@dataclass(frozen=True)
class Sign:
    """`box` is x1, y1, x2, y2 in the upright image. A sign outside the model's classes has the `class_id` -1.

    `probabilities` has one for each class, and a last one for all else. In a video a sign has a `track`.
    """

    box: tuple[int, int, int, int]
    class_id: int
    name: str
    score: float
    probabilities: np.ndarray = field(repr=False, compare=False)
    track: int | None = None

    def to_dict(self) -> dict[str, Any]:
        values = {"box": list(self.box), "class_id": self.class_id, "name": self.name, "score": round(self.score, 6)}
        return values | ({} if self.track is None else {"track": self.track})


def name_of(class_id: int, class_names: Sequence[str]) -> str:
    return UNKNOWN if class_id == OUT_OF_CLASS else class_names[class_id]


def require_score(min_score: float) -> None:
    if isinstance(min_score, bool) or not isinstance(min_score, int | float | np.number) or not 0 <= min_score <= 1:
        raise InputError(f"min_score is {min_score!r:.40}, but should be a number from 0 to 1.")
