"""Two values of a setting in trials that agree in everything else, and the interval of their difference."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from tsr.analysis.groups import Trial
from tsr.analysis.intervals import Estimate, student
from tsr.analysis.noise import Repeat, Spread, combined, smallest, spreads
from tsr.analysis.sampling import Sample, limits
from tsr.monitor import Monitor

Others = frozenset[tuple[str, str]]


class Cell(NamedTuple):
    """What two trials must share to be compared."""

    others: Others
    repeat: Repeat
    validation: int


Cells = Mapping[Cell, Trial]
Matches = dict[Cell, tuple[Trial, Trial]]


class Pair(NamedTuple):
    """Two values, in the cells that both have."""

    better: str
    worse: str
    samples: tuple[Sample, Sample]
    repeats: int
    spreads: dict[str, Spread]  # of the difference; empty with a single repeat

    @property
    def size(self) -> float:
        return self.samples[0].mean - self.samples[1].mean


def matches(first: Cells, second: Cells) -> Matches:
    """Seeds are interchangeable, so those that only one side has are matched in their order."""
    seeds = [dict.fromkeys(cell.repeat.seeds for cell in side) for side in (first, second)]
    spare = [[own for own in mine if own not in theirs] for mine, theirs in (seeds, seeds[::-1])]
    if stand_ins := dict(zip(spare[1], spare[0], strict=False)):
        second = {
            cell._replace(repeat=Repeat(cell.repeat.split, stand_ins.get(cell.repeat.seeds, cell.repeat.seeds))): trial
            for cell, trial in second.items()
        }
    return {cell: (trial, second[cell]) for cell, trial in first.items() if cell in second}


def pair_of(first: str, second: str, trials: Matches, monitor: Monitor) -> Pair:
    distinct: dict[Hashable, Cell] = {}
    for cell, (a, b) in trials.items():
        distinct.setdefault((cell.others, a.outcome, b.outcome), cell)
    by_repeat = defaultdict(list)
    for cell in distinct.values():
        by_repeat[cell.repeat].append(trials[cell])
    scores = {
        repeat: [fmean([trial.record.metrics[monitor.name] for trial in side]) for side in zip(*found, strict=True)]
        for repeat, found in by_repeat.items()
    }
    sizes = smallest(trial.sizes for both in trials.values() for trial in both)
    images = sizes.distinct(len({repeat.split for repeat in scores}))
    better, worse = (
        Sample(monitor.name, fmean(means), [trial.record for trial in side], sizes.scored, images)
        for means, side in zip(zip(*scores.values(), strict=True), zip(*trials.values(), strict=True), strict=True)
    )
    if monitor.merit(better.mean) < monitor.merit(worse.mean):
        first, second, better, worse = second, first, worse, better
    differences = {repeat: a - b for repeat, (a, b) in scores.items()}
    return Pair(first, second, (better, worse), len(scores), spreads(differences, sizes))


class Judge:
    """Intervals for the repeated pairs of one setting, which all hold but for `risk`.

    Of very many pairs, `count` in all, a chain through the values is enough to pool the noise.
    """

    def __init__(self, pairs: Sequence[Pair], risk: float, count: int = 0) -> None:
        self.pairs = [pair for pair in pairs if pair.spreads]
        self.risk, self.count = risk, count or len(self.pairs or pairs)
        self.values = len({value for pair in self.pairs for value in (pair.better, pair.worse)})
        by_source = defaultdict(list)
        for pair in self.pairs:
            for source, spread in pair.spreads.items():
                by_source[source].append(spread)
        self.pooled = {source: self._pooled_margin(found) for source, found in by_source.items()}

    def difference(self, pair: Pair) -> Estimate:
        if not pair.spreads or (sampling := self.image_margins(pair)) is None:
            return Estimate(pair.size)
        below, above = (combined(self.margins(pair), margin) for margin in sampling)
        lowest, highest = limits(pair.samples[0].metric)
        return Estimate(pair.size, max(pair.size - below, lowest - highest), min(pair.size + above, highest - lowest))

    def margins(self, pair: Pair) -> dict[str, float]:
        """For each source of noise that was repeated."""
        return {
            source: max(self.pooled.get(source, 0) / spread.levels**0.5, self._own_margin(spread))
            for source, spread in pair.spreads.items()
        }

    def image_margins(self, pair: Pair) -> tuple[float, float] | None:
        """Newcombe's, below and above. They take the two values' mistakes as unrelated: the worst that is likely."""
        better, worse = (sample.margins(self.risk / self.count) for sample in pair.samples)
        if better is None or worse is None:
            return None
        return math.hypot(better[0], worse[1]), math.hypot(better[1], worse[0])

    def _pooled_margin(self, found: Sequence[Spread]) -> float:
        """For a single repeat, if all values are equally noisy: Bonferroni's, over all pairs."""
        freedom = [spread.levels - 1 for spread in found]
        variance = fmean([spread.variance * spread.levels for spread in found], freedom)
        pooled = sum(freedom) // 2 if len(self.pairs) < self.count else 2 * sum(freedom) // self.values
        return student(max(min(freedom), pooled), self.risk / self.count) * variance**0.5

    def _own_margin(self, spread: Spread) -> float:
        """For a pair that is noisier than the pool. Few pairs can be, so the risk is divided among fewer than all,
        which matters with few repeats. The divisor comes from simulation."""
        divisor = min(self.count, max(self.values, 2) / 2 * max(1, spread.levels / 3))
        return student(spread.levels - 1, self.risk / divisor) * spread.variance**0.5
