"""95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None

    def percent(self, sign: str = "") -> str:
        interval = (
            f" ({100 * self.low:{sign}.2f} to {100 * self.high:{sign}.2f})"
            if self.low is not None and self.high is not None
            else ""
        )
        return f"{100 * self.value:{sign}.2f}{interval}"


def proportion(hits: int, total: int) -> Estimate:
    """Wilson's interval."""
    low, high = stats.binomtest(hits, total).proportion_ci(CONFIDENCE, "wilson")
    return Estimate(hits / total, float(low), float(high))


def mean(values: Sequence[float], highest: float) -> Estimate:
    """Student's interval, cut to what is possible: from 0 to `highest`. A single value has none."""
    centre = float(np.mean(values))
    if len(values) < 2:
        return Estimate(centre)
    half = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5)
    return Estimate(centre, max(centre - half, 0), min(centre + half, highest))
