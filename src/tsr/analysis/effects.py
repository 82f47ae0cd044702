"""What each setting did to the monitor, and whether that is more than noise.

Two values are compared in trials that agree in everything else, and were validated on the same images. The interval of
their difference allows for the seeds, the splits and the sampling of those images. docs/reports.md gives the method,
and benchmarks/verdicts.py measures its error rate.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple

from tsr.analysis.groups import Group, Trial, data_sets, mean_score, rankings
from tsr.analysis.intervals import Estimate
from tsr.analysis.pairs import Cell, Judge, Pair, matches, pair_of
from tsr.analysis.settings import ABSENT, FOLD
from tsr.monitor import Monitor
from tsr.tracking.record import Tag

RISK = 0.04  # of any false verdict in a report. 5% is promised, and the intervals are approximate
MOST_ALL_PAIRS = 20  # values. With more, the best is compared with each of the others
CONTENDERS = 5

Keys = tuple[str, ...]  # of one setting: several if they only ever change together, and none for whole configs
Table = dict[str, dict[Cell, Trial]]  # by the value of one setting


class Scope(NamedTuple):
    """The groups on one data set."""

    groups: Sequence[Group]
    name: str = ""  # empty if the report has no other data


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    difference: Estimate  # the better value's score − the worse one's

    @property
    def better(self) -> str:
        return self.pair.better

    @property
    def worse(self) -> str:
        return self.pair.worse

    @property
    def repeats(self) -> int:
        return self.pair.repeats

    @property
    def clear(self) -> bool | None:
        """None without an interval."""
        low, high = self.difference.low, self.difference.high
        return None if low is None or high is None else low > 0 or high < 0


@dataclass(frozen=True)
class Effect:
    keys: Keys
    monitor: Monitor
    scores: dict[str, list[float]]  # by value, the best first if `same_images`
    means: dict[str, float]
    comparisons: list[Comparison]
    same_images: bool  # whether all values were validated on the same images
    averaged: bool  # over several combinations of the other settings
    judge: Judge
    scope: Scope

    @property
    def setting(self) -> str:
        return " + ".join(self.keys) or "config"

    @property
    def where(self) -> str:
        return f" (on {self.scope.name})" if self.scope.name else ""

    @property
    def title(self) -> str:
        return self.setting + self.where

    @property
    def best(self) -> str | None:
        return next(iter(self.scores)) if self.same_images and self.comparisons else None

    @property
    def deciding(self) -> list[Comparison]:
        """Those of the best value, or all if there is none."""
        return [c for c in self.comparisons if self.best in (None, c.better, c.worse)]


def value_in(group: Group, keys: Keys) -> str:
    return " + ".join(group.settings.get(key, ABSENT) for key in keys) if keys else group.name


def others_in(group: Group, keys: Keys) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in group.settings.items() if keys and item[0] not in keys)


def effects(groups: Sequence[Group]) -> list[Effect]:
    """For each data set apart, since a setting may act otherwise on other data, and few images would blur many."""
    scored = [group for group in groups if group.validated]
    if not scored:
        return []
    parts = data_sets(scored)
    found = [(scope, *compared) for scope in _scopes(parts) for compared in _compared(scope.groups)]
    if len(parts) > 1:
        within = {FOLD, *(key for _, keys, _, _ in found for key in keys)}
        tables = _tables([group for group in scored if not _is_drawn(group)])
        found += [(Scope(scored), keys, table, []) for keys, table in tables.items() if not within.issuperset(keys)]
    risk = RISK / max(sum(any(pair.spreads for pair in pairs) for *_, pairs in found), 1)
    return [_effect(scope, keys, table, pairs, risk) for scope, keys, table, pairs in found]


def table_of(groups: Sequence[Group], keys: Keys) -> Table:
    table: Table = defaultdict(dict)
    for group in groups:
        if not keys or keys[0] in group.settings:
            cells, others = table[value_in(group, keys)], others_in(group, keys)
            cells |= {Cell(others, repeat, trial.validation): trial for repeat, trial in group.validated.items()}
    return table


def _scopes(parts: Sequence[Sequence[Group]]) -> list[Scope]:
    """Named by the data's settings, or else by all that their groups share, or by the numbers in the CSV files."""
    if len(parts) == 1:
        return [Scope(parts[0])]
    shared = [
        [f"{key}={value}" for key, value in part[0].settings.items() if all(g.settings.get(key) == value for g in part)]
        for part in parts
    ]
    for prefix in ("data=", "data", ""):
        names = [" ".join(setting for setting in settings if setting.startswith(prefix)) for settings in shared]
        if all(names) and len(set(names)) == len(names):
            break
    else:
        names = [f"validation set {min(part[0].validation) + 1}" for part in parts]
    return list(map(Scope, parts, names, strict=True))


def _compared(groups: Sequence[Group]) -> list[tuple[Keys, Table, list[Pair]]]:
    """Each setting. Where these leave something open, as a search always does, also the leading configs."""
    monitor, planned = groups[0].monitor, [group for group in groups if not _is_drawn(group)]
    found = [(keys, table, _pairs(table, monitor)) for keys, table in _tables(planned).items()]
    if len(planned) < len(groups) or not _all_linked(planned, [keys for keys, _, pairs in found if pairs]):
        leading = table_of(max(rankings(groups), key=len)[:CONTENDERS], ())
        if len(leading) > 1:
            found.append(((), leading, _pairs(leading, monitor)))
    return found


def _tables(groups: Sequence[Group]) -> dict[Keys, Table]:
    return {keys: table for keys in _settings(groups) if len(table := table_of(groups, keys)) > 1}


def _is_drawn(group: Group) -> bool:
    """Whether only a search has asked for this config. It may have been reproduced with other seeds since."""
    firsts = [trial for trial in group.trials if Tag.REPRODUCES not in trial.tags]
    return bool(firsts) and all(Tag.DRAWN in trial.tags for trial in firsts)


def _settings(groups: Sequence[Group]) -> list[Keys]:
    together = defaultdict(list)
    for key in dict.fromkeys(key for group in groups for key in group.settings):
        numbers: dict[str | None, int] = {}
        together[tuple(numbers.setdefault(group.settings.get(key), len(numbers)) for group in groups)].append(key)
    return [tuple(keys) for keys in together.values()]


def _all_linked(groups: Sequence[Group], settings: Sequence[Keys]) -> bool:
    """Whether changes of one setting at a time lead from the best group to all that have its validation images."""
    peers = max(rankings(groups), key=len)
    marks = [{(keys, others_in(group, keys)) for keys in settings} for group in peers]
    reached, waiting = set(marks[0]), marks[1:]
    while near := [mark for mark in waiting if mark & reached]:
        waiting = [mark for mark in waiting if not mark & reached]
        reached.update(*near)
    return not waiting


def _effect(scope: Scope, keys: Keys, table: Table, pairs: Sequence[Pair], risk: float) -> Effect:
    monitor = scope.groups[0].monitor
    same_images = len({frozenset(cell.validation for cell in cells) for cells in table.values()}) == 1
    alike = _alike(table)
    scores = {value: [t.record.metrics[monitor.name] for t in cells.values()] for value, cells in alike.items()}
    means = _means(alike, monitor)
    if same_images:
        scores = {value: scores[value] for value in means}
    place = {value: number for number, value in enumerate({**scores, **table})}
    pairs = sorted(pairs, key=lambda pair: sorted((place[pair.better], place[pair.worse])))
    judge = Judge(pairs, risk)
    if len(table) > MOST_ALL_PAIRS:
        judge = Judge(_paired(table, pairwise(table), monitor), risk, math.comb(len(table), 2))
    comparisons = [Comparison(pair, judge.difference(pair)) for pair in pairs]
    averaged = len({cell.others for cells in alike.values() for cell in cells}) > 1
    return Effect(keys, monitor, scores, means, comparisons, same_images, averaged, judge, scope)


def _alike(table: Table) -> Table:
    """The trials with those combinations of the other settings that most values have. A value that was also tried in
    better company would otherwise seem better itself."""
    counts = Counter(others for cells in table.values() for others in {cell.others for cell in cells})
    most = max(counts.values())
    kept = {value: {c: t for c, t in cells.items() if counts[c.others] == most} for value, cells in table.items()}
    return {value: cells for value, cells in kept.items() if cells}


def _means(table: Table, monitor: Monitor) -> dict[str, float]:
    """The best first. Each combination of the other settings weighs the same, however many seeds it has."""
    means = {}
    for value, cells in table.items():
        by_others = defaultdict(list)
        for cell, trial in cells.items():
            by_others[cell.others].append(trial)
        means[value] = math.fsum(mean_score(trials, monitor.name) for trials in by_others.values()) / len(by_others)
    return dict(sorted(means.items(), key=lambda item: -round(monitor.merit(item[1]), 14)))


def _pairs(table: Table, monitor: Monitor) -> list[Pair]:
    if len(table) <= MOST_ALL_PAIRS:
        return _paired(table, combinations(table, 2), monitor)
    best = next(iter(_means(_alike(table), monitor)))
    return _paired(table, ((best, value) for value in table if value != best), monitor)


def _paired(table: Table, chosen: Iterable[tuple[str, str]], monitor: Monitor) -> list[Pair]:
    return [pair_of(a, b, trials, monitor) for a, b in chosen if (trials := matches(table[a], table[b]))]
