"""A sweep's trials, grouped so that those in a group differ only by chance: in seed or fold."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tsr.analysis.intervals import Estimate, mean
from tsr.tracking.record import FINISHED, RunRecord, setting_text

CHANCE_KEYS = ("seed", "data.fold", "data.split_seed")


@dataclass(frozen=True)
class Group:
    settings: dict[str, str]
    trials: dict[tuple[str, ...], RunRecord]  # by repeat: the values of CHANCE_KEYS
    curves: list[list[float]]  # validation accuracy by epoch, for each trial

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings.items()) or "all trials"

    def values(self, metric: str) -> list[float]:
        return [trial.metrics[metric] for trial in self.trials.values() if metric in trial.metrics]

    def estimate(self, metric: str) -> Estimate | None:
        if not (values := self.values(metric)):
            return None
        return mean(values, highest=1 if metric.endswith("_acc") else math.inf)

    @property
    def gap(self) -> float | None:
        """Training accuracy less validation accuracy."""
        train, val = self.values("train_acc"), self.values("val_acc")
        return float(np.mean(train) - np.mean(val)) if train and val else None

    @property
    def peak_epoch(self) -> float | None:
        return float(np.median([np.argmax(curve) + 1 for curve in self.curves])) if self.curves else None

    @property
    def mean_curve(self) -> np.ndarray:
        """Over the epochs that all its trials ran."""
        length = min(map(len, self.curves), default=0)
        return np.mean([curve[:length] for curve in self.curves], axis=0) if length else np.empty(0)

    def epochs_to(self, accuracy: float) -> int | None:
        return next((epoch for epoch, value in enumerate(self.mean_curve, 1) if value >= accuracy), None)


def group_trials(trials: Sequence[RunRecord], curves: Mapping[str, list[float]]) -> list[Group]:
    """The groups of the finished trials, the best validation accuracy first."""
    members: dict[tuple[tuple[str, str], ...], dict[tuple[str, ...], RunRecord]] = defaultdict(dict)
    for trial in trials:
        if trial.status == FINISHED:
            swept = {key: setting_text(value) for key, value in trial.swept.items()}
            settings = tuple((key, value) for key, value in swept.items() if key not in CHANCE_KEYS)
            members[settings][tuple(swept.get(key, "") for key in CHANCE_KEYS)] = trial
    groups = [
        Group(dict(settings), repeats, [curves[t.id] for t in repeats.values() if curves.get(t.id)])
        for settings, repeats in members.items()
    ]
    return sorted(groups, key=lambda group: -np.mean(group.values("val_acc") or [-1]))
