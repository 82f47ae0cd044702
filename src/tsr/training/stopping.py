"""Rules for stopping early.

Each keeps no state, and sees the monitored score of every epoch so far. Higher is better, so a loss is negated.
"""

from collections.abc import Sequence

from tsr.components import Count


class BelowPrevious:
    """Stop once an epoch is worse than each of the `epochs` before it."""

    def __init__(self, epochs: Count = 3) -> None:
        self.epochs = epochs

    def __call__(self, scores: Sequence[float]) -> bool:
        return len(scores) > self.epochs and scores[-1] < min(scores[-self.epochs - 1 : -1])


class Patience:
    """Stop after `epochs` without a new best."""

    def __init__(self, epochs: Count = 5) -> None:
        self.epochs = epochs

    def __call__(self, scores: Sequence[float]) -> bool:
        return len(scores) > self.epochs and max(scores[-self.epochs :]) <= max(scores[: -self.epochs])
