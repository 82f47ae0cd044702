"""What a search drew, how its configs scored, and which of its settings mattered."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from tsr.analysis.groups import usable
from tsr.monitor import Monitor
from tsr.tracking.record import FINISHED, PRUNED, RunRecord

UNFINISHED = "UNFINISHED"
FEWEST_CONFIGS, ENOUGH_CONFIGS = 10, 30
TREES = 48
LEAST_EXPLAINED = 0.3  # noise seldom gives as much: see benchmarks/verdicts.py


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
    explained: float  # the share of the scores' variance that the settings predict

    @property
    def beyond_chance(self) -> bool:
        return self.explained >= LEAST_EXPLAINED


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
        """None with too few configs. Without the pruned ones, the values that did worst would go unseen."""
        scored = [draw for draw in self.draws if draw.score is not None]
        if len(scored) < FEWEST_CONFIGS or len({draw.score for draw in scored}) < 2:
            return None
        return Importances(_shares(self.space, scored), _explained(self.space, scored))

    def _merit(self, draw: Draw) -> float:
        assert draw.score is not None
        return self.monitor.merit(draw.score)


def draws_of(
    trials: Sequence[RunRecord], values: Mapping[str, Mapping[str, Any]], seeds: int, monitor: Monitor
) -> list[Draw]:
    """`values` are what was drawn, by a trial's id."""
    by_number = defaultdict(list)
    for trial in trials:
        by_number[trial.draw].append(trial)
    draws = []
    for number, found in sorted(by_number.items()):
        scores = [score for trial in usable(found) if (score := trial.score(monitor.name)) is not None]
        status, score = (FINISHED, fmean(scores)) if len(scores) >= seeds else (UNFINISHED, None)
        if pruned := next((trial for trial in found if trial.status == PRUNED), None):
            status, score = PRUNED, pruned.score(f"epoch/{monitor.name}")
        draws.append(Draw(number + 1, values[found[0].id], status, score, found))
    return draws


def _shares(space: Mapping[str, Dimension], draws: Sequence[Draw]) -> dict[str, float]:
    """By mean decrease in impurity. Optuna's default, PED-ANOVA, compares the best configs with all that were drawn,
    and so misses a choice that the sampler has soon settled on."""
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(d.choices) if d.choices else FloatDistribution(d.low, d.high, log=d.log)
        for key, d in space.items()
    }
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # or it announces the study
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    optuna.logging.set_verbosity(verbosity)
    for draw in draws:
        params = {key: draw.values[key] for key in space}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=draw.score))
    evaluator = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(n_trees=TREES, seed=0)
    return {
        key: float(share) for key, share in optuna.importance.get_param_importances(study, evaluator=evaluator).items()
    }


def _explained(space: Mapping[str, Dimension], draws: Sequence[Draw]) -> float:
    """The out-of-bag R² of such a forest. Importances add up to 1 even if the scores are pure noise."""
    from sklearn.ensemble import RandomForestRegressor

    def features(key: str, value: Any) -> list[float]:
        dimension = space[key]
        return [value == choice for choice in dimension.choices] or [dimension.position(value)]

    rows = [[feature for key in space for feature in features(key, draw.values[key])] for draw in draws]
    forest = RandomForestRegressor(TREES, oob_score=True, random_state=0)
    return float(forest.fit(rows, [draw.score for draw in draws]).oob_score_)
