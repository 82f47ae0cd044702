"""Drawing trials with Optuna. The store is the only record: a resumed search tells Optuna its trials again."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState, create_trial

from tsr.config.distributions import bounds, distribution_of
from tsr.config.init_from import find_source
from tsr.config.overrides import apply, key_of, value_of
from tsr.config.plain import literal
from tsr.config.plan import Plan, SearchSettings, Trial
from tsr.config.references import calls_resolver, is_link, is_own
from tsr.config.resolve import finish
from tsr.config.schema import RunConfig, flatten
from tsr.errors import InputError
from tsr.tracking.record import FINISHED, PRUNED
from tsr.tracking.run import Run

optuna.logging.set_verbosity(optuna.logging.ERROR)
VARIANT = "variant"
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
    def __init__(self, plan: Plan, settings: SearchSettings, started: int = 0) -> None:
        self.plan, self.settings = plan, settings
        self.space = {line.partition("=")[0]: distribution_of(line) for line in plan.space}
        self.space[VARIANT] = CategoricalDistribution(range(len(plan.trials)))
        seed = (settings.seed + started) % 2**32  # a resumed search must not draw its first trials again
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=settings.startup_trials)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.asked: dict[int, optuna.Trial] = {}
        self.curves: list[list[float]] = []

    def corners(self) -> list[Trial]:
        """Trials at each bound and each choice, to check the whole space before it is searched."""
        first = {key: bounds(distribution)[0] for key, distribution in self.space.items()}
        changes = [{key: value} for key, distribution in self.space.items() for value in bounds(distribution)]
        return [self.trial(first | change | {VARIANT: v}) for change in changes for v in range(len(self.plan.trials))]

    def draw(self, number: int) -> dict[str, Any]:
        self.asked[number] = self.study.ask(self.space)
        return self.asked[number].params

    def trial(self, drawn: dict[str, Any]) -> Trial:
        if drawn.keys() != self.space.keys() or drawn[VARIANT] not in range(len(self.plan.trials)):
            raise InputError("a trial's drawn values are not those of its search, so the store is damaged.")
        variant = self.plan.trials[drawn[VARIANT]]
        lines = [f"{key}={value}" for key, value in drawn.items() if key != VARIANT]
        config = finish(_with_drawn(variant, lines)).changed("trainer", test=False)
        if "init_from" in drawn:
            config = find_source(config.model_copy(update={"init_hash": None}))
        if config.data.val_share == 0:
            raise InputError("a search needs a validation score, and data.val_share=0 leaves none.")
        swept = variant.swept | {key_of(line): value_of(line) for line in lines}
        return Trial(overrides=variant.overrides + lines, swept=swept, config=config, config_name=variant.config_name)

    def pruner(self, epochs: int) -> MedianPruner | None:
        warmup = max(1, math.ceil(self.settings.prune_after * epochs))
        return MedianPruner(list(self.curves), self.settings.startup_trials, warmup) if self.settings.prune else None

    def tell(self, run: Run, drawn: dict[str, Any]) -> None:
        record, monitor = run.record, run.record.monitor
        curve = {step: monitor.merit(value) for step, value in run.curve(f"epoch/{monitor.name}").items()}
        state = {FINISHED: TrialState.COMPLETE, PRUNED: TrialState.PRUNED}.get(record.status, TrialState.FAIL)
        value = monitor.merit(record.metrics[monitor.name]) if state == TrialState.COMPLETE else None
        if asked := self.asked.pop(record.trial, None):
            for step, merit in curve.items():
                asked.report(merit, step)
            self.study.tell(asked, value, state)
        else:
            known: dict[str, Any] = {"params": drawn, "distributions": self.space, "intermediate_values": curve}
            self.study.add_trial(create_trial(state=state, value=value, **known))
        if state == TrialState.COMPLETE:
            self.curves.append(list(curve.values()))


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
