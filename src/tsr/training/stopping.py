"""Rules for stopping early. Each sees the validation accuracy of every epoch so far, and keeps no state."""

from collections.abc import Sequence

from tsr.components import Count


class BelowPrevious:
    """Stop once an epoch is worse than each of the `epochs` before it."""

    def __init__(self, epochs: Count = 3) -> None:
        self.epochs = epochs

    def __call__(self, accuracies: Sequence[float]) -> bool:
        return len(accuracies) > self.epochs and accuracies[-1] < min(accuracies[-self.epochs - 1 : -1])


class Patience:
    """Stop after `epochs` without a new best."""

    def __init__(self, epochs: Count = 5) -> None:
        self.epochs = epochs

    def __call__(self, accuracies: Sequence[float]) -> bool:
        return len(accuracies) > self.epochs and max(accuracies[-self.epochs :]) <= max(accuracies[: -self.epochs])
