"""What each swept setting did to the monitor, and whether that is more than noise.

Two values are compared in trials that agree in everything else, and were validated on the same images. The interval of
their difference allows for the seeds, the splits and the sampling of those images. docs/reports.md gives the method,
and benchmarks/verdicts.py measures its error rate.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from tsr.analysis.groups import Group, Trial, mean_score
from tsr.analysis.intervals import Estimate, student
from tsr.analysis.noise import Repeat, Spread, combined, smallest, spreads
from tsr.analysis.sampling import Sample, limits
from tsr.monitor import Monitor

RISK = 0.04  # of any false verdict in a report. 5% is promised, and the intervals are approximate


class Cell(NamedTuple):
    """What two trials must share to be compared."""

    others: frozenset[tuple[str, str]]
    repeat: Repeat
    validation: int


class Pair(NamedTuple):
    """Two values, in the cells that both have."""

    better: str
    worse: str
    samples: tuple[Sample, Sample]
    repeats: int
    spreads: dict[str, Spread]  # of the difference; empty with a single repeat


@dataclass(frozen=True)
class Comparison:
    better: str
    worse: str
    repeats: int
    difference: Estimate  # the better value's score − the worse one's

    @property
    def clear(self) -> bool | None:
        """None without an interval."""
        low, high = self.difference.low, self.difference.high
        return None if low is None or high is None else low > 0 or high < 0


@dataclass(frozen=True)
class Effect:
    setting: str
    monitor: Monitor
    scores: dict[str, list[float]]  # by value, the best first if `same_images`
    means: dict[str, float]
    comparisons: list[Comparison]
    same_images: bool  # whether all values were validated on the same images

    @property
    def best(self) -> str | None:
        return next(iter(self.scores)) if self.same_images else None


Table = dict[str, dict[Cell, Trial]]  # by the value of one setting


def effects(groups: Sequence[Group]) -> list[Effect]:
    tables: dict[str, Table] = defaultdict(lambda: defaultdict(dict))
    for group in groups:
        for setting, value in group.settings.items():
            others = frozenset(item for item in group.settings.items() if item[0] != setting)
            for repeat, trial in group.validated.items():
                tables[setting][value][Cell(others, repeat, trial.validation)] = trial
    monitor = groups[0].monitor if groups else Monitor()
    pairs = {setting: _pairs(table, monitor) for setting, table in tables.items() if len(table) > 1}
    risk = RISK / max(sum(any(pair.spreads for pair in found) for found in pairs.values()), 1)
    return [_effect(setting, tables[setting], found, monitor, risk) for setting, found in pairs.items()]


def _effect(setting: str, table: Table, pairs: Sequence[Pair], monitor: Monitor, risk: float) -> Effect:
    scores = {value: [t.record.metrics[monitor.name] for t in cells.values()] for value, cells in table.items()}
    same_images = len({frozenset(cell.validation for cell in cells) for cells in table.values()}) == 1
    means = {value: mean_score(cells.values(), monitor.name) for value, cells in table.items()}
    if same_images:
        scores = dict(sorted(scores.items(), key=lambda item: -monitor.merit(means[item[0]])))
    place = {value: number for number, value in enumerate(scores)}
    pairs = sorted(pairs, key=lambda pair: sorted((place[pair.better], place[pair.worse])))
    judge = _Judge([pair for pair in pairs if pair.spreads], risk)
    comparisons = [Comparison(pair.better, pair.worse, pair.repeats, judge.difference(pair)) for pair in pairs]
    return Effect(setting, monitor, scores, means, comparisons, same_images)


def _pairs(table: Table, monitor: Monitor) -> list[Pair]:
    shared = (
        (a, b, {cell: (table[a][cell], table[b][cell]) for cell in table[a] if cell in table[b]})
        for a, b in combinations(table, 2)
    )
    return [_pair(a, b, trials, monitor) for a, b, trials in shared if trials]


def _pair(first: str, second: str, trials: Mapping[Cell, tuple[Trial, Trial]], monitor: Monitor) -> Pair:
    distinct: dict[Hashable, Cell] = {}
    for cell, (a, b) in trials.items():
        distinct.setdefault((cell.others, a.outcome, b.outcome), cell)
    by_repeat = defaultdict(list)
    for cell in distinct.values():
        by_repeat[cell.repeat].append(trials[cell])
    scores = {
        repeat: [fmean(trial.record.metrics[monitor.name] for trial in side) for side in zip(*found, strict=True)]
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


class _Judge:
    """Intervals for the repeated pairs of one setting, which all hold but for `risk`."""

    def __init__(self, pairs: Sequence[Pair], risk: float) -> None:
        self.risk, self.pairs = risk, len(pairs)
        self.values = len({value for pair in pairs for value in (pair.better, pair.worse)})
        by_source = defaultdict(list)
        for pair in pairs:
            for source, spread in pair.spreads.items():
                by_source[source].append(spread)
        self.pooled = {source: self._pooled_margin(found) for source, found in by_source.items()}

    def difference(self, pair: Pair) -> Estimate:
        size = pair.samples[0].mean - pair.samples[1].mean
        if not pair.spreads:
            return Estimate(size)
        better, worse = (sample.margins(self.risk / self.pairs) for sample in pair.samples)
        if better is None or worse is None:
            return Estimate(size)
        margins = {
            source: max(self.pooled[source] / spread.levels**0.5, self._own_margin(spread))
            for source, spread in pair.spreads.items()
        }
        # Newcombe's interval. It takes the two values' mistakes as unrelated, which is the worst that is likely.
        below, above = (combined(margins, math.hypot(*both)) for both in zip(better, reversed(worse), strict=True))
        lowest, highest = limits(pair.samples[0].metric)
        return Estimate(size, max(size - below, lowest - highest), min(size + above, highest - lowest))

    def _pooled_margin(self, found: Sequence[Spread]) -> float:
        """For a single repeat, if all values are equally noisy: Bonferroni's, over all pairs."""
        freedom = [spread.levels - 1 for spread in found]
        variance = fmean([spread.variance * spread.levels for spread in found], freedom)
        return student(max(min(freedom), 2 * sum(freedom) // self.values), self.risk / self.pairs) * variance**0.5

    def _own_margin(self, spread: Spread) -> float:
        """For a pair that is noisier than the pool. Few pairs can be, so the risk is divided among fewer than all,
        which matters with few repeats. The divisor comes from simulation."""
        divisor = min(self.pairs, self.values / 2 * max(1, spread.levels / 3))
        return student(spread.levels - 1, self.risk / divisor) * spread.variance**0.5
