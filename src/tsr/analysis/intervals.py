"""95% intervals."""

from dataclasses import dataclass
from functools import lru_cache

from scipy import special, stats

CONFIDENCE = 0.95
RISK = 1 - CONFIDENCE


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


def sampling_margins(accuracy: float, images: float, risk: float) -> tuple[float, float]:
    """How far Clopper and Pearson's interval reaches below and above an accuracy. It holds for few images too."""
    hits, misses = accuracy * images, (1 - accuracy) * images
    low = special.betaincinv(hits, misses + 1, risk / 2) if hits > 0 else 0
    high = special.betaincinv(hits + 1, misses, 1 - risk / 2) if misses > 0 else 1
    return float(accuracy - low), float(high - accuracy)


@lru_cache(maxsize=1024)
def student(freedom: int, risk: float) -> float:
    """Half the width of Student's interval, in standard errors."""
    return float(stats.t.isf(risk / 2, freedom))
