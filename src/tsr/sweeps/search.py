"""Drawing trials with Optuna. The store is the only record: a resumed search tells Optuna its trials again."""

import json
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import optuna
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState, create_trial

from tsr.config.distributions import bounds, combinations, distribution_of
from tsr.config.init_from import find_source
from tsr.config.overrides import apply, key_of, value_of
from tsr.config.plain import literal
from tsr.config.plan import Plan, SearchSettings, Trial
from tsr.config.references import calls_resolver, is_link, is_own
from tsr.config.resolve import finish
from tsr.config.schema import RunConfig, flatten
from tsr.config.space import MAX_TRIALS
from tsr.errors import InputError
from tsr.tracking.record import FINISHED, PRUNED, RunRecord, Tag
from tsr.tracking.run import Run

optuna.logging.set_verbosity(optuna.logging.ERROR)
log = logging.getLogger(__name__)
VARIANT = "variant"
MAX_REPEATS = 10
MAX_REFERENCES = 200


@dataclass(frozen=True)
class MedianPruner:
    """Whether a trial's best epoch so far is below the median of the finished trials at that epoch."""

    finished: list[list[float]]
    startup_trials: int
    warmup_epochs: int

    def __call__(self, merits: Sequence[float]) -> bool:
        study = optuna.create_study(direction="maximize")
        study.add_trials([create_trial(value=max(c), intermediate_values=dict(enumerate(c, 1))) for c in self.finished])
        trial = create_trial(state=TrialState.RUNNING, intermediate_values=dict(enumerate(merits, 1)))
        return optuna.pruners.MedianPruner(self.startup_trials, self.warmup_epochs).prune(study, trial)


class Search:
    """Each drawn config has a trial for each seed. Only the first can be pruned, and the others wait for it.

    A trial's number is that of its config, plus MAX_TRIALS for each earlier seed. So more of either leaves it as it is.
    """

    def __init__(self, plan: Plan, settings: SearchSettings, trials: Sequence[RunRecord] = ()) -> None:
        self.plan, self.settings = plan, settings
        self.space = {line.partition("=")[0]: distribution_of(line) for line in plan.space}
        self.space[VARIANT] = CategoricalDistribution(range(len(plan.trials)))
        self.drawn = {record.draw: json.loads(record.tags[Tag.DRAWN]) for record in trials}
        seed = (settings.seed + len(self.drawn)) % 2**32  # a resumed search must not draw its first trials again
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=settings.startup_trials)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.asked: dict[int, optuna.Trial] = {}
        self.ended: dict[int, RunRecord] = {}
        self.curves: dict[int, dict[int, float]] = {}  # of each config's first seed
        self.is_exhausted = False
        self._identities: dict[str, int] = {}

    def corners(self) -> list[Trial]:
        """Trials at each bound and each choice, to check the whole space before it is searched."""
        first = {key: bounds(distribution)[0] for key, distribution in self.space.items()}
        changes = [{key: value} for key, distribution in self.space.items() for value in bounds(distribution)]
        return [self.trial(first | change | {VARIANT: v}) for change in changes for v in range(len(self.plan.trials))]

    def numbers(self, draw: int) -> range:
        """Those of a config's trials."""
        return range(draw, MAX_TRIALS * max(1, len(self.plan.seeds)), MAX_TRIALS)

    def numbered(self, number: int) -> Trial | None:
        """Its config is drawn now if need be. None if every config of the space has been drawn."""
        if (draw := number % MAX_TRIALS) not in self.drawn and not self._draw(draw):
            return None
        return self.trial(self.drawn[draw], number)

    def seed_of(self, number: int) -> dict[str, int]:
        """As a swept setting, if the search has seeds of its own."""
        return {"seed": self.plan.seeds[number // MAX_TRIALS]} if self.plan.seeds else {}

    def tags(self, number: int) -> dict[Tag, object]:
        return {Tag.DRAW: number % MAX_TRIALS, Tag.DRAWN: json.dumps(self.drawn[number % MAX_TRIALS])}

    def pruner(self, number: int, epochs: int) -> MedianPruner | None:
        place, draw = divmod(number, MAX_TRIALS)
        if place or not self.settings.prune or any(other in self.ended for other in self.numbers(draw)):
            return None
        finished = [list(curve.values()) for first, curve in self.curves.items() if self._has_finished(first)]
        warmup = max(1, math.ceil(self.settings.prune_after * epochs))
        return MedianPruner(finished, self.settings.startup_trials, warmup)

    def tell(self, run: Run) -> None:
        """Note a trial that has ended. Optuna hears of its config when no more of its trials will run."""
        record, monitor, draw = run.record, run.record.monitor, run.record.draw
        self.ended[record.trial] = record
        if record.trial == draw:
            curve = run.curve(f"epoch/{monitor.name}")
            self.curves[draw] = {step: monitor.merit(value) for step, value in curve.items()}
        numbers = self.numbers(draw) if self._has_finished(draw) else [draw]
        if record.trial not in numbers or not all(number in self.ended for number in numbers):
            return
        state, value = TrialState.PRUNED if record.status == PRUNED else TrialState.FAIL, None
        if all(map(self._has_finished, numbers)):
            scores = [self.ended[number].metrics[monitor.name] for number in numbers]
            state, value = TrialState.COMPLETE, monitor.merit(fmean(scores))
        if asked := self.asked.pop(draw, None):
            for step, merit in self.curves[draw].items():
                asked.report(merit, step)
            self.study.tell(asked, value, state)
        else:
            known = {"params": self.drawn[draw], "distributions": self.space, "intermediate_values": self.curves[draw]}
            self.study.add_trial(create_trial(state=state, value=value, **known))

    def _has_finished(self, number: int) -> bool:
        return number in self.ended and self.ended[number].status == FINISHED

    def _draw(self, draw: int) -> bool:
        """Optuna likes to repeat a good config. If it offers nothing else, any that is left is taken."""
        if self.is_exhausted:
            return False
        for _ in range(MAX_REPEATS):
            if self._is_new((asked := self.study.ask(self.space)).params):
                break
            self.study.tell(asked, state=TrialState.FAIL)  # which the sampler ignores
        else:
            if (left := next(filter(self._is_new, combinations(self.space, asked.params)), None)) is None:
                self.is_exhausted = True
                log.info("the search has only %d different configs, and has drawn them all", len(self.drawn))
                return False
            self.study.enqueue_trial(left)
            asked = self.study.ask(self.space)
        self.asked[draw], self.drawn[draw] = asked, asked.params
        self._taken.add(self._identity(asked.params))
        return True

    def _is_new(self, drawn: dict[str, Any]) -> bool:
        return self._identity(drawn) not in self._taken

    @cached_property
    def _taken(self) -> set[int]:
        return set(map(self._identity, self.drawn.values()))

    def _identity(self, drawn: dict[str, Any]) -> int:
        """Other values may give the same config: 0.001 and 1e-3, or a key that one of the options ignores."""
        if (key := json.dumps(drawn, sort_keys=True)) not in self._identities:
            self._identities[key] = hash(self.trial(drawn).config.identity)
        return self._identities[key]

    def trial(self, drawn: dict[str, Any], number: int = 0) -> Trial:
        if drawn.keys() != self.space.keys() or drawn[VARIANT] not in range(len(self.plan.trials)):
            raise InputError("a trial's drawn values are not those of its search, so the store is damaged.")
        variant = self.plan.trials[drawn[VARIANT]]
        lines = [f"{key}={value}" for key, value in drawn.items() if key != VARIANT]
        lines += [f"{key}={seed}" for key, seed in self.seed_of(number).items()]
        config = finish(_with_drawn(variant, lines)).changed("trainer", test=False)
        if "init_from" in drawn:
            config = find_source(config.model_copy(update={"init_hash": None}))
        if config.data.val_share == 0:
            raise InputError("a search needs a validation score, and data.val_share=0 leaves none.")
        swept = variant.swept | {key_of(line): value_of(line) for line in lines}
        overrides = [line for line in variant.overrides if not (self.plan.seeds and key_of(line) == "seed")]
        return Trial(overrides=overrides + lines, swept=swept, config=config, config_name=variant.config_name)


def possible_configs(plan: Plan) -> list[RunConfig]:
    """Those of a grid. For a search, enough of them to name every component that it may draw."""
    corners = Search(plan, plan.search).corners() if plan.search and "_target_" in "".join(plan.space) else []
    return [trial.config for trial in [*plan.trials, *corners]]


def _with_drawn(variant: Trial, lines: list[str]) -> DictConfig:
    """Links and drawn values may come from the store, so they can repeat the config's own values and nothing else."""
    tree = OmegaConf.create(literal(variant.config.model_dump()))
    tree.merge_with(literal({key: value for key, value in variant.own.items() if is_own(key)}))
    for key, link in variant.links.items():
        if is_link(link) and not key.startswith("hydra."):
            try:
                OmegaConf.update(tree, key, link)
            except (OmegaConfBaseException, LookupError, ValueError, TypeError) as error:
                raise InputError(f"the search links {key!r}, which its config does not have.") from error
    _limit_references(tree)
    for line in lines:
        if calls_resolver(value_of(line)):
            raise InputError(f"the search holds '{line}', and tsr resolves nothing that was stored. Start it anew.")
        apply(tree, [line])
        if "${" in line:
            _limit_references(tree)
    return tree


def _limit_references(tree: DictConfig) -> None:
    """Links to links multiply. Follow them as resolving would, and count."""
    references: list[tuple[list[str], list[str]]] = []
    for key, value in flatten(OmegaConf.to_container(tree)):
        path = re.findall(r"[^.]+", key)
        for dots, target in re.findall(r"\$\{(\.*)([\w.]+)\}", str(value)):
            references.append((path, (path[: -len(dots)] if dots else []) + target.split(".")))
    waiting = [target for _, target in references]
    for target in waiting:
        if len(waiting) > MAX_REFERENCES:
            raise InputError(f"the search's interpolations take more than {MAX_REFERENCES} steps, the limit.")
        waiting += [further for path, further in references if path[: len(target)] == target[: len(path)]]
