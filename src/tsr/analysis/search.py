"""What a search drew, how its configs scored, and which of its settings mattered."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tsr.analysis.groups import usable
from tsr.monitor import Monitor
from tsr.tracking.record import FINISHED, PRUNED, RunRecord, Tag

UNFINISHED = "UNFINISHED"
FEWEST_CONFIGS, FEWEST_FINISHED, ENOUGH_CONFIGS = 10, 4, 30
SHUFFLES, MOST_SHUFFLED = 19, 200


class Dimension(NamedTuple):
    """What a search draws for one key: a choice, or a number between two bounds."""

    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = 0
    log: bool = False

    def position(self, value: float) -> float:
        """From 0 at the lower bound to 1 at the upper, on the scale of the search."""
        low, high, at = (math.log(number) if self.log else number for number in (self.low, self.high, value))
        return (at - low) / (high - low)


class Draw(NamedTuple):
    """A config, with its trial for each seed."""

    number: int  # from 1
    values: Mapping[str, Any]
    status: str  # FINISHED if all its seeds are, PRUNED or UNFINISHED
    score: float | None  # the mean over the seeds, or a pruned trial's last
    trials: list[RunRecord]


class Importances(NamedTuple):
    shares: dict[str, float]  # the largest first
    top: int  # how many configs were taken as the best
    beyond_chance: bool | None  # whether shuffled scores never gave as large a one. None if that was not tried


@dataclass(frozen=True)
class Search:
    sweep: RunRecord
    space: dict[str, Dimension]
    draws: list[Draw]
    seeds: int  # for each config
    size: int  # the configs that it is to draw
    monitor: Monitor

    def having(self, status: str) -> list[Draw]:
        return [draw for draw in self.draws if draw.status == status]

    @cached_property
    def records(self) -> list[Draw]:
        """The configs that were the best so far when they were drawn."""
        found: list[Draw] = []
        for draw in self.having(FINISHED):
            if not found or self._merit(draw) > self._merit(found[-1]):
                found.append(draw)
        return found

    @cached_property
    def importances(self) -> Importances | None:
        """PED-ANOVA's: how far the values of the best configs depart from those of all. None with too few configs."""
        finished, judged = self.having(FINISHED), [draw for draw in self.draws if draw.status != UNFINISHED]
        if len(judged) < FEWEST_CONFIGS or len(finished) < FEWEST_FINISHED:
            return None
        # Only the order counts. Without the pruned configs, the values that did worst would go unseen.
        merits = np.array([self._merit(draw) if draw.status == FINISHED else -np.inf for draw in judged])
        wanted = min(max(5, len(judged) // 10), len(judged) // 3, len(finished))
        top = merits >= np.sort(merits)[-wanted]
        if top.all():
            return None
        raw = _divergences(self.space, judged, top)
        beyond_chance = None
        if len(judged) <= MOST_SHUFFLED:
            random = np.random.default_rng(0)
            shuffled = (_divergences(self.space, judged, random.permutation(top)) for _ in range(SHUFFLES))
            beyond_chance = all(max(chance.values()) < max(raw.values()) for chance in shuffled)
        total = sum(raw.values()) or 1
        return Importances({key: value / total for key, value in raw.items()}, int(top.sum()), beyond_chance)

    def _merit(self, draw: Draw) -> float:
        assert draw.score is not None
        return self.monitor.merit(draw.score)


def draws_of(
    trials: Sequence[RunRecord], values: Mapping[str, Mapping[str, Any]], seeds: int, monitor: Monitor
) -> list[Draw]:
    """`values` are what was drawn, by a trial's id. A search of 0.1.0 has one trial for each config."""
    by_number = defaultdict(list)
    for trial in trials:
        by_number[int(trial.tags.get(Tag.DRAW, trial.trial))].append(trial)
    draws = []
    for number, found in sorted(by_number.items()):
        scores = [score for trial in usable(found) if (score := trial.score(monitor.name)) is not None]
        status, score = (FINISHED, fmean(scores)) if len(scores) >= seeds else (UNFINISHED, None)
        if pruned := next((trial for trial in found if trial.status == PRUNED), None):
            status, score = PRUNED, pruned.score(f"epoch/{monitor.name}")
        draws.append(Draw(number + 1, values[found[0].id], status, score, found))
    return draws


def _divergences(space: Mapping[str, Dimension], draws: Sequence[Draw], top: np.ndarray) -> dict[str, float]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(d.choices) if d.choices else FloatDistribution(d.low, d.high, log=d.log)
        for key, d in space.items()
    }
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # or it announces the study
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    optuna.logging.set_verbosity(verbosity)
    for draw, is_top in zip(draws, top, strict=True):
        params = {key: draw.values[key] for key in space}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=float(is_top)))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=(top.sum() - 0.5) / len(top))
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return optuna.importance.get_param_importances(study, evaluator=evaluator, normalize=False)
