"""What each swept setting did to validation accuracy, and whether that is more than noise.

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
from tsr.analysis.intervals import Estimate, sampling_margins, student
from tsr.analysis.noise import Repeat, Spread, combined, smallest, spreads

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
    accuracies: tuple[float, float]
    repeats: int
    images: float
    spreads: dict[str, Spread]  # of the difference; empty with a single repeat


@dataclass(frozen=True)
class Comparison:
    better: str
    worse: str
    repeats: int
    difference: Estimate

    @property
    def clear(self) -> bool | None:
        """None with a single repeat."""
        return None if self.difference.low is None else self.difference.low > 0


@dataclass(frozen=True)
class Effect:
    setting: str
    accuracies: dict[str, list[float]]  # by value, the best first if `same_images`
    means: dict[str, float]
    comparisons: list[Comparison]
    same_images: bool  # whether all values were validated on the same images

    @property
    def best(self) -> str | None:
        return next(iter(self.accuracies)) if self.same_images else None


Table = dict[str, dict[Cell, Trial]]  # by the value of one setting


def effects(groups: Sequence[Group]) -> list[Effect]:
    tables: dict[str, Table] = defaultdict(lambda: defaultdict(dict))
    for group in groups:
        for setting, value in group.settings.items():
            others = frozenset(item for item in group.settings.items() if item[0] != setting)
            for repeat, trial in group.validated.items():
                tables[setting][value][Cell(others, repeat, trial.validation)] = trial
    pairs = {setting: _pairs(table) for setting, table in tables.items() if len(table) > 1}
    judged = sum(any(pair.spreads for pair in found) for found in pairs.values())
    return [_effect(setting, tables[setting], found, RISK / max(judged, 1)) for setting, found in pairs.items()]


def _effect(setting: str, table: Table, pairs: Sequence[Pair], risk: float) -> Effect:
    accuracies = {value: list(map(_accuracy, cells.values())) for value, cells in table.items()}
    same_images = len({frozenset(cell.validation for cell in cells) for cells in table.values()}) == 1
    means = {value: mean_score(cells.values(), "val_acc") for value, cells in table.items()}
    if same_images:
        accuracies = dict(sorted(accuracies.items(), key=lambda item: -means[item[0]]))
    place = {value: number for number, value in enumerate(accuracies)}
    pairs = sorted(pairs, key=lambda pair: sorted((place[pair.better], place[pair.worse])))
    judge = _Judge([pair for pair in pairs if pair.spreads], risk)
    comparisons = [Comparison(pair.better, pair.worse, pair.repeats, judge.difference(pair)) for pair in pairs]
    return Effect(setting, accuracies, means, comparisons, same_images)


def _pairs(table: Table) -> list[Pair]:
    shared = ((a, b, [cell for cell in table[a] if cell in table[b]]) for a, b in combinations(table, 2))
    return [_pair(a, b, {cell: (table[a][cell], table[b][cell]) for cell in cells}) for a, b, cells in shared if cells]


def _pair(first: str, second: str, trials: Mapping[Cell, tuple[Trial, Trial]]) -> Pair:
    distinct: dict[Hashable, Cell] = {}
    for cell, (a, b) in trials.items():
        distinct.setdefault((cell.others, a.outcome, b.outcome), cell)
    by_repeat = defaultdict(list)
    for cell in distinct.values():
        by_repeat[cell.repeat].append(trials[cell])
    scores = {
        repeat: [fmean(map(_accuracy, side)) for side in zip(*found, strict=True)]
        for repeat, found in by_repeat.items()
    }
    high, low = map(fmean, zip(*scores.values(), strict=True))
    if high < low:
        first, second, high, low = second, first, low, high
    sizes = smallest(trial.sizes for both in trials.values() for trial in both)
    images = sizes.distinct(len({repeat.split for repeat in scores}))
    differences = {repeat: a - b for repeat, (a, b) in scores.items()}
    return Pair(first, second, (high, low), len(scores), images, spreads(differences, sizes))


def _accuracy(trial: Trial) -> float:
    return trial.record.metrics["val_acc"]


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
        size = pair.accuracies[0] - pair.accuracies[1]
        if not pair.spreads:
            return Estimate(size)
        margins = {
            source: max(self.pooled[source] / spread.levels**0.5, self._own_margin(spread))
            for source, spread in pair.spreads.items()
        }
        # Newcombe's interval. It takes the two values' mistakes as unrelated, which is the worst that is likely.
        better, worse = (sampling_margins(share, pair.images, self.risk / self.pairs) for share in pair.accuracies)
        below, above = (combined(margins, math.hypot(*both)) for both in zip(better, reversed(worse), strict=True))
        return Estimate(size, max(size - below, -1), min(size + above, 1))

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
