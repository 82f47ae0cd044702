"""Where what one setting does depends on the value of another."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from tsr.analysis.effects import MOST_ALL_PAIRS, RISK, Comparison, Effect, Keys, others_in, value_in
from tsr.analysis.groups import Group, Trial
from tsr.analysis.intervals import Estimate
from tsr.analysis.pairs import Cell, Judge, Matches, matches, pair_of

Grid = dict[tuple[str, str], dict[Cell, Trial]]  # by the values of two settings


class Interaction(NamedTuple):
    """One value's lead over another, under two values of a second setting."""

    setting: str
    values: tuple[str, str]
    other: str
    leads: dict[str, float]  # by the other's value, the larger first. Positive where the first value is better
    change: Estimate  # the larger lead less the smaller
    where: str


def interactions(found: Sequence[Effect]) -> list[Interaction]:
    """For each two settings their largest, if it is clear. If there is none, one is named at a risk of `RISK`."""
    few = [effect for effect in found if effect.keys and effect.comparisons and len(effect.scores) <= MOST_ALL_PAIRS]
    couples = [(a, b) for a, b in combinations(sorted(few, key=lambda e: len(e.scores)), 2) if a.scope is b.scope]
    judged = (
        _largest(first, second, _grid(first.scope.groups, first.keys, second.keys), RISK / len(couples))
        for first, second in couples
    )
    return [interaction for interaction in judged if interaction]


def _grid(groups: Sequence[Group], first: Keys, second: Keys) -> Grid:
    grid: Grid = defaultdict(dict)
    for group in groups:
        cells, others = grid[value_in(group, first), value_in(group, second)], others_in(group, first + second)
        cells |= {Cell(others, repeat, trial.validation): trial for repeat, trial in group.validated.items()}
    return dict(grid)


def _largest(first: Effect, second: Effect, grid: Grid, risk: float) -> Interaction | None:
    monitor = first.monitor

    def lead(trials: Sequence[tuple[Trial, Trial]]) -> float:
        return monitor.merit(
            fmean([a.record.metrics[monitor.name] - b.record.metrics[monitor.name] for a, b in trials])
        )

    candidates, count = [], 0
    for a, b in combinations(first.scores, 2):
        under = {v: m for v in second.scores if (m := matches(grid.get((a, v), {}), grid.get((b, v), {})))}
        leads = {value: lead(list(trials.values())) for value, trials in under.items()}
        if len(leads) > 1:
            low, *_, high = sorted(leads, key=leads.__getitem__)
            candidates.append((leads[high] - leads[low], (a, b), {high: under[high], low: under[low]}))
            count += math.comb(len(leads), 2)
    if not candidates:
        return None
    _, values, under = max(candidates, key=lambda candidate: candidate[0])
    (high, with_high), (low, with_low) = under.items()
    shared = [cell for cell in with_high if cell in with_low]
    if not shared:
        return None
    # The two diagonals of the four combinations differ by half the change in the lead.
    diagonals: Matches = {cell._replace(others=cell.others | {("", high)}): with_high[cell] for cell in shared}
    diagonals |= {cell._replace(others=cell.others | {("", low)}): with_low[cell][::-1] for cell in shared}
    pair = pair_of("along", "across", diagonals, monitor)
    half = Judge([pair], risk / count).difference(pair)
    if not Comparison(pair, half).clear or pair.better != "along":
        return None
    leads = {value: lead([trials[cell] for cell in shared]) for value, trials in under.items()}
    return Interaction(first.setting, values, second.setting, leads, half.times(monitor.merit(2)), first.where)
