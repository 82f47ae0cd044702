"""Runs, grouped so that those in a group differ only by chance: in a seed or the fold."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median

import numpy as np

from tsr.analysis.intervals import RISK, Estimate, student
from tsr.analysis.noise import Repeat, Sizes, combined, smallest, spreads
from tsr.analysis.sampling import Sample, limits
from tsr.analysis.settings import CHANCE_KEY, FOLD, differing
from tsr.analysis.validation import image_count, validation_sets
from tsr.monitor import Monitor
from tsr.tracking.record import FINISHED, RunRecord, Tag, shared_monitor

NO_FOLD, FOLDS = "null", "folds"

Curves = Mapping[str, list[float]]  # the monitor by epoch, for each run's id


@dataclass(frozen=True)
class Trial:
    record: RunRecord
    validation: int  # the same for trials that were validated on the same images
    sizes: Sizes

    @property
    def outcome(self) -> Hashable:
        """The same for trials that are copies of each other, since a seed that differs had no effect."""
        return self.record.tags.get(Tag.WEIGHTS, self.record.id), self.validation


@dataclass(frozen=True)
class Group:
    settings: dict[str, str]
    repeats: dict[Repeat, Trial]
    curves: list[list[float]]  # the monitor by epoch, for each trial
    monitor: Monitor
    copies: list[tuple[RunRecord, RunRecord]] = field(default_factory=list)  # each with the trial that it repeats

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings.items()) or "all trials"

    @property
    def trials(self) -> list[RunRecord]:
        return [trial.record for trial in self.repeats.values()]

    @cached_property
    def validated(self) -> dict[Repeat, Trial]:
        return {repeat: t for repeat, t in self.repeats.items() if t.record.score(self.monitor.name) is not None}

    @property
    def counted(self) -> dict[Repeat, Trial]:
        """The trials behind each of its means: those that have the monitor, if any has."""
        return self.validated or self.repeats

    @cached_property
    def validation(self) -> frozenset[int]:
        return frozenset(trial.validation for trial in self.validated.values())

    def values(self, metric: str) -> list[float]:
        return [trial.record.metrics[metric] for trial in self._scored(metric).values()]

    def mean(self, metric: str) -> float | None:
        return mean_score(scored.values(), metric) if (scored := self._scored(metric)) else None

    def estimate(self, metric: str) -> Estimate | None:
        """The mean, with an interval if it was repeated. A score's also allows for the sampling of its images, so
        without a standard error, only an accuracy has one."""
        scored = self._scored(metric)
        if not scored:
            return None
        centre, sizes = mean_score(scored.values(), metric), smallest(trial.sizes for trial in scored.values())
        distinct = {trial.outcome: (repeat, trial.record.metrics[metric]) for repeat, trial in scored.items()}
        found = spreads(dict(distinct.values()), sizes)
        margins = {source: student(s.levels - 1, RISK) * s.variance**0.5 for source, s in found.items()}
        if not margins:
            return Estimate(centre)
        records, split = [trial.record for trial in scored.values()], metric.partition("_")[0]
        if metric == "seconds":
            sampling: tuple[float, float] | None = (0, 0)
        elif split == "val":
            images = sizes.distinct(len({repeat.split for repeat in scored}))
            sampling = Sample(metric, centre, records, sizes.scored, images).margins(RISK)
        else:
            images = image_count(self.trials, split)
            sampling = Sample(metric, centre, records, images, images).margins(RISK)
        if sampling is None:
            return Estimate(centre)
        (below, above), (lowest, highest) = (combined(margins, margin) for margin in sampling), limits(metric)
        return Estimate(centre, max(centre - below, lowest), min(centre + above, highest))

    @property
    def gap(self) -> float | None:
        """Training accuracy less validation accuracy."""
        train, val = self.values("train_acc"), self.values("val_acc")
        return fmean(train) - fmean(val) if train and val else None

    @property
    def peak_epoch(self) -> float | None:
        merits = [[-math.inf if math.isnan(v) else self.monitor.merit(v) for v in curve] for curve in self.curves]
        return float(median(merit.index(max(merit)) + 1 for merit in merits)) if merits else None

    @cached_property
    def mean_curve(self) -> np.ndarray:
        """Over the epochs that all its trials ran."""
        length = min(map(len, self.curves), default=0)
        return np.mean([curve[:length] for curve in self.curves], axis=0) if length else np.empty(0)

    def epochs_to(self, goal: float) -> int | None:
        return next((epoch for epoch, value in enumerate(self.mean_curve, 1) if value >= goal), None)

    def _scored(self, metric: str) -> dict[Repeat, Trial]:
        """All that count, or none: the mean of a few would pass for the group's."""
        return self.counted if all(t.record.score(metric) is not None for t in self.counted.values()) else {}


def mean_score(trials: Iterable[Trial], metric: str) -> float:
    """Each validation set weighs the same, so a trial that failed on a hard one does not raise the mean."""
    by_set = defaultdict(list)
    for trial in trials:
        by_set[trial.validation].append(trial.record.metrics[metric])
    return fmean(map(fmean, by_set.values()))


def usable(trials: Iterable[RunRecord]) -> list[RunRecord]:
    """Those that finished, without a change of code on the way."""
    return [record for record in trials if record.status == FINISHED and Tag.CODE_CHANGED not in record.tags]


def group_trials(
    trials: Sequence[RunRecord],
    curves: Curves,
    monitor: Monitor | None = None,
    settings: Mapping[str, Mapping[str, str]] | None = None,
) -> list[Group]:
    """The groups of the usable trials, ranking by ranking. `settings` are those that differ, by a run's id."""
    monitor, records = monitor or shared_monitor(trials), usable(trials)
    settings = settings or differing(records).by_run
    members: dict[tuple[tuple[str, str], ...], list[tuple[dict[str, str], Trial]]] = defaultdict(list)
    folds = {settings[record.id].get(FOLD, NO_FOLD) for record in records}
    for trial in _with_images(records, settings):
        own = dict(settings[trial.record.id])
        chance = {key: own.pop(key) for key in sorted(own) if CHANCE_KEY.fullmatch(key)}
        if NO_FOLD in folds and len(folds) > 1:  # the usual split is not one more fold: its images may be theirs
            own[FOLD] = NO_FOLD if chance.get(FOLD, NO_FOLD) == NO_FOLD else FOLDS
        members[tuple(own.items())].append((chance, trial))
    resplit = any(len({trial.validation for _, trial in found}) > 1 for found in members.values())
    groups = [
        _group(dict(own), [(_repeat(chance, resplit), trial) for chance, trial in found], curves, monitor)
        for own, found in members.items()
    ]
    return [group for ranking in rankings(groups) for group in ranking]


def rankings(groups: Sequence[Group]) -> list[list[Group]]:
    """Groups that were validated on the same images, the best first. Between these lists there is no order."""
    alike = defaultdict(list)
    for group in groups:
        alike[group.validation].append(group)
    return [
        sorted(alike[images], key=_rank) for images in sorted(alike, key=lambda images: (-len(images), sorted(images)))
    ]


def data_sets(groups: Sequence[Group]) -> list[list[Group]]:
    """The groups that shared validation images link, as the folds of one data set do. They keep their order."""
    linked: dict[int, frozenset[int]] = {}
    for images in {group.validation for group in groups}:
        joined = images.union(*(linked.get(number, ()) for number in images))
        linked |= dict.fromkeys(joined, joined)
    found = defaultdict(list)
    for group in groups:
        found[linked[min(group.validation)]].append(group)
    return list(found.values())


def _rank(group: Group) -> tuple[float, float]:
    """Ties are broken as `ranked` does: by the loss, or in a search with several seeds by the order of the draws."""
    draw = group.trials[0].tags.get(Tag.DRAW) if len(group.repeats) > 1 else None
    merit = round(group.monitor.merit(group.mean(group.monitor.name) or 0), 14)
    return -merit, int(draw) if draw else group.mean("val_loss") or 0


def _group(settings: dict[str, str], trials: Sequence[tuple[Repeat, Trial]], curves: Curves, monitor: Monitor) -> Group:
    """A config that was trained twice with one seed counts once: the first time that it has a score."""
    repeats: dict[Repeat, Trial] = {}
    copies = []
    for repeat, trial in sorted(trials, key=lambda t: (t[1].record.score(monitor.name) is None, t[1].record.started)):
        if (first := repeats.setdefault(repeat, trial)) is not trial:
            copies.append((trial.record, first.record))
    drawn = [curves.get(t.record.id, []) for t in repeats.values() if t.record.score(monitor.name) is not None]
    return Group(settings, repeats, drawn if all(drawn) else [], monitor, copies)


def _with_images(records: Sequence[RunRecord], settings: Mapping[str, Mapping[str, str]]) -> list[Trial]:
    numbers, alike = validation_sets(records, settings), defaultdict(list)
    for record in records:
        alike[numbers[record.id]].append(record)
    counts = {number: image_count(found, "val") for number, found in alike.items()}
    return [Trial(r, numbers[r.id], Sizes(counts[numbers[r.id]], r.metrics.get("train_images"))) for r in records]


def _repeat(chance: Mapping[str, str], resplit: bool) -> Repeat:
    """The data's chance keys draw a split. Where they leave the validation images alone, they are plain seeds."""
    split = {key: value for key, value in chance.items() if resplit and key.startswith("data.")}
    return Repeat(tuple(split.values()), tuple(item for item in chance.items() if item[0] not in split))
