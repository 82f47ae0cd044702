"""95% intervals."""

from dataclasses import dataclass
from functools import lru_cache

from scipy import special  # scipy.stats takes three times as long to import

CONFIDENCE = 0.95
RISK = 1 - CONFIDENCE


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None

    def times(self, factor: float) -> Estimate:
        if self.low is None or self.high is None:
            return Estimate(factor * self.value)
        return Estimate(factor * self.value, *sorted((factor * self.low, factor * self.high)))

    def percent(self, sign: str = "") -> str:
        interval = (
            f" ({100 * self.low:{sign}.2f} to {100 * self.high:{sign}.2f})"
            if self.low is not None and self.high is not None
            else ""
        )
        return f"{100 * self.value:{sign}.2f}{interval}"


def proportion(hits: int, total: int) -> Estimate:
    """Wilson's interval."""
    z = float(special.ndtri(1 - RISK / 2))
    centre, margin = hits + z**2 / 2, z * (hits * (total - hits) / total + z**2 / 4) ** 0.5
    low, high = ((centre + sign * margin) / (total + z**2) for sign in (-1, 1))
    return Estimate(hits / total, low if hits else 0.0, high if hits < total else 1.0)


def sampling_margins(accuracy: float, images: float, risk: float) -> tuple[float, float]:
    """How far Clopper and Pearson's interval reaches below and above an accuracy. It holds for few images too."""
    hits, misses = accuracy * images, (1 - accuracy) * images
    low = special.betaincinv(hits, misses + 1, risk / 2) if hits > 0 else 0
    high = special.betaincinv(hits + 1, misses, 1 - risk / 2) if misses > 0 else 1
    return float(accuracy - low), float(high - accuracy)


@lru_cache(maxsize=1024)
def student(freedom: int, risk: float) -> float:
    """Half the width of Student's interval, in standard errors."""
    return -float(special.stdtrit(freedom, risk / 2))
