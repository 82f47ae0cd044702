"""What each swept setting did to validation accuracy, and whether that is more than noise.

Two values are compared in trials that agree in everything else. Those differences are averaged within each repeat,
because trials that share a seed are not independent. Tukey's range allows for all pairs of a setting's values, and
Bonferroni's division for the number of settings. Tukey's method pools the noise of all values, so a pair that is
noisier than the pool is judged by its own noise.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from scipy import stats

from tsr.analysis.groups import Group
from tsr.analysis.intervals import CONFIDENCE, Estimate

Cells = dict[tuple[object, object], float]  # accuracy by (the other settings, repeat)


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
    accuracies: dict[str, list[float]]  # by value, the best first
    comparisons: list[Comparison]


def effects(groups: Sequence[Group]) -> list[Effect]:
    tables: dict[str, dict[str, Cells]] = defaultdict(lambda: defaultdict(dict))
    for group in groups:
        for setting, value in group.settings.items():
            others = frozenset(item for item in group.settings.items() if item[0] != setting)
            for repeat, trial in group.trials.items():
                if "val_acc" in trial.metrics:
                    tables[setting][value][others, repeat] = trial.metrics["val_acc"]
    varied = {setting: table for setting, table in tables.items() if len(table) > 1}
    return [_effect(setting, table, (1 - CONFIDENCE) / len(varied)) for setting, table in varied.items()]


def _effect(setting: str, table: dict[str, Cells], risk: float) -> Effect:
    values = sorted(table, key=lambda value: -np.mean(list(table[value].values())))
    paired = {(a, b): found for a, b in combinations(values, 2) if (found := _differences(table[a], table[b]))}
    repeated = [differences for differences in paired.values() if len(differences) > 1]
    pooled = critical = 0.0
    if repeated:
        freedom = [len(differences) - 1 for differences in repeated]
        pooled = float(np.average([np.var(differences, ddof=1) for differences in repeated], weights=freedom))
        critical = _critical(len(values), max(1, 2 * sum(freedom) // len(values)), risk)
    comparisons = []
    for (a, b), differences in paired.items():
        centre, count = float(np.mean(differences)), len(differences)
        better, worse, size = (a, b, centre) if centre >= 0 else (b, a, -centre)
        half = critical * (max(pooled, float(np.var(differences, ddof=1))) / count) ** 0.5 if count > 1 else None
        estimate = Estimate(size) if half is None else Estimate(size, size - half, size + half)
        comparisons.append(Comparison(better, worse, count, estimate))
    return Effect(setting, {value: list(table[value].values()) for value in values}, comparisons)


@cache
def _critical(values: int, freedom: int, risk: float) -> float:
    """In standard errors of a difference. With two values, this is the paired t-test's."""
    return float(stats.studentized_range.ppf(1 - risk, values, freedom) / 2**0.5)


def _differences(first: Cells, second: Cells) -> list[float]:
    by_repeat = defaultdict(list)
    for cell in first.keys() & second.keys():
        by_repeat[cell[1]].append(first[cell] - second[cell])
    return [float(np.mean(differences)) for differences in by_repeat.values()]
