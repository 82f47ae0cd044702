"""How far chance moves a mean over repeated trials: by their seeds, their splits and their few images."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

SPLIT = "split"


class Repeat(NamedTuple):
    """What chance decided for a trial."""

    split: tuple[str, ...]  # the values of the keys that drew its validation images
    seeds: tuple[tuple[str, str], ...]  # the other chance keys, with their values


class Spread(NamedTuple):
    """The variance of a mean, as seen over so many `levels`: seeds, or splits."""

    variance: float
    levels: int


class Sizes(NamedTuple):
    scored: float
    trained: float | None = None

    def distinct(self, splits: int) -> float:
        """How many different images that many splits can have scored."""
        return min(splits * self.scored, self.scored + (self.trained or math.inf))

    def overlap(self, splits: int) -> float:
        """Scored images for each training image. Without a count, the splits are taken for folds, of five at most."""
        return self.scored / self.trained if self.trained else 1 / (min(splits, 5) - 1)


def smallest(sizes: Iterable[Sizes]) -> Sizes:
    scored, trained = zip(*sizes, strict=True)
    return Sizes(min(scored), min(filter(None, trained), default=None))


def spreads(scores: Mapping[Repeat, float], sizes: Sizes) -> dict[str, Spread]:
    """For SPLIT and each seed key that varies. Trials that share a seed or a split are not independent, so each is
    averaged first."""
    levels: dict[str, dict[Hashable, list[float]]] = defaultdict(lambda: defaultdict(list))
    for repeat, score in scores.items():
        for source, level in ((SPLIT, repeat.split), *repeat.seeds):
            levels[source][level].append(score)
    seen = {source: _spread(list(map(fmean, by.values()))) for source, by in levels.items() if len(by) > 1}
    if splits := seen.get(SPLIT):
        # Nadeau and Bengio's correction: the splits' training sets overlap, so their scores vary too little.
        seen[SPLIT] = Spread(splits.variance * (1 + splits.levels * sizes.overlap(splits.levels)), splits.levels)
    return seen


def combined(margins: Mapping[str, float], sampling: float) -> float:
    """Margins add as squares. The spread between splits includes the sampling of images, so the larger one counts."""
    seeds = (margin for source, margin in margins.items() if source != SPLIT)
    return math.hypot(max(margins.get(SPLIT, 0), sampling), *seeds)


def _spread(means: Sequence[float]) -> Spread:
    centre, count = fmean(means), len(means)
    return Spread(sum((mean - centre) ** 2 for mean in means) / (count - 1) / count, count)
