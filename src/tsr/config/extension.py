"""A sweep's plan with more values, seeds or trials.

A new trial is an earlier trial's saved config, plus what the new value changes. That change is found by composing the
trial with and without the value. So interpolations follow it, and other edits to YAML files do not enter the sweep.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from tsr.config.backbone import allow_downloads, chooses_weights, unpinned
from tsr.config.compose import Composer
from tsr.config.hydra_node import RUNNERS, is_runner
from tsr.config.overrides import apply, key_of, keys_set_by, normalise, sets_dict, value_of
from tsr.config.plain import canonical, literal
from tsr.config.plan import (
    Plan,
    SearchSettings,
    Trial,
    is_idle,
    launcher_settings,
    require_size,
    with_params,
    with_seeds,
)
from tsr.config.primary import RUN_DATA_KEYS
from tsr.config.references import calls_resolver, is_own, overlap, referred_to
from tsr.config.resolve import finish, resolved
from tsr.config.schema import GROUPS, RunConfig, flatten
from tsr.config.space import each_value, is_sweep
from tsr.config.unused import Review, own_keys_in_use, refuse_hydra_keys
from tsr.errors import InputError, suggest
from tsr.trust import targets_in, trust_typed

ABSENT: Any = object()
UNSET = "unset"  # the value of a key that was added later


def extended(plan: Plan, composer: Composer, arguments: Sequence[str]) -> Plan:
    """The earlier trials keep their places. The new ones are not checked yet."""
    lines = [normalise(line, sweeping=True) for line in arguments]
    plan = _with_runners(plan, list(filter(is_runner, lines)))
    values = [line for line in lines if not is_runner(line)]
    if plan.search:
        return _with_search_seeds(plan, composer, values)
    grid = _Grid(plan.trials, composer)
    for line in values:
        grid.add(line)
    composer.review([line for line in values if key_of(line) in grid.new_keys], grid.review)
    typed = set(re.findall(r"[\w.]+", " ".join(values)))
    trust_typed(typed.intersection(targets_in([trial.config.model_dump() for trial in grid.trials])))
    added = [key for key in grid.new_keys if all(key not in trial.swept for trial in plan.trials)]
    earlier = [plan.name] if plan.trials[0].swept or not added else []
    new = enumerate(grid.trials[plan.size :], max(plan.numbered) + 1)
    trials = [*grid.trials[: plan.size], *(trial.model_copy(update={"number": number}) for number, trial in new)]
    return plan.model_copy(update={"trials": trials, "name": " × ".join([*earlier, *added])})


def without(plan: Plan, arguments: Sequence[str]) -> Plan:
    """A grid less the trials that have one of these values. Each is written ~KEY=VALUE."""
    kept = plan.numbered
    for line in arguments:
        if plan.search or "=" not in line or is_sweep(line[1:]):
            raise InputError(f"'{line}' is refused: only one value of a grid can be taken out, as ~KEY=VALUE.")
        key, value = key_of(line), value_of(normalise(line[1:]))
        values = {number: canonical({key: trial.swept.get(key, ABSENT)}) for number, trial in kept.items()}
        if all(key not in trial.swept for trial in kept.values()):
            raise InputError(f"'{key}' is not swept. {suggest(key, plan.trials[0].swept)}")
        if not (kept := {number: trial for number, trial in kept.items() if values[number] != canonical({key: value})}):
            raise InputError(f"'{line}' would leave no trial. To remove the whole sweep, use tsr delete.")
    return plan.model_copy(update={"trials": [t.model_copy(update={"number": n}) for n, t in kept.items()]})


def _with_runners(plan: Plan, lines: list[str]) -> Plan:
    for line in lines:
        if key_of(line) in RUNNERS:
            if value_of(line) not in (plan.launcher, "optuna" if plan.search else "grid"):
                raise InputError(f"a sweep keeps its sweeper and its launcher, so '{line}' needs a new sweep.")
            continue
        refuse_hydra_keys(line)
        if is_sweep(line):
            raise InputError(f"'{line}' gives several values, but a sweep has one sweeper and one launcher.")
        if key_of(line).startswith("hydra.sweeper") and not plan.search:
            raise InputError(f"this sweep is a grid, which has no '{key_of(line)}'. Give it values, such as seed=3,4")
    sweeper = plan.search.model_dump() if plan.search else {}
    tree = OmegaConf.create(literal({"hydra": {"launcher": plan.launcher_settings, "sweeper": sweeper}}))
    apply(tree, [line for line in lines if key_of(line) not in RUNNERS])
    search = plan.search and SearchSettings.checked(resolved(tree, "hydra.sweeper"), "hydra.sweeper.")
    if plan.search and search and search.n_trials < plan.search.n_trials:
        raise InputError(
            f"'hydra.sweeper.n_trials' counts all the configs of a search, and this one has {plan.search.n_trials}. "
            f"To add {search.n_trials}, write hydra.sweeper.n_trials={plan.search.n_trials + search.n_trials}"
        )
    settings = launcher_settings(plan.launcher, resolved(tree, "hydra.launcher"))
    return plan.model_copy(update={"search": search, "launcher_settings": settings})


def _with_search_seeds(plan: Plan, composer: Composer, lines: list[str]) -> Plan:
    for line in (line for line in lines if key_of(line) != "seed"):
        raise InputError(
            f"a search keeps its space, so '{line}' needs a new one. It takes more configs, with "
            "hydra.sweeper.n_trials=N, or more seeds."
        )
    own = {trial.config.seed for trial in plan.trials}
    if lines and not plan.seeds:
        if len(own) > 1 or "seed" in map(key_of, plan.space) or any("seed" in trial.links for trial in plan.trials):
            raise InputError("this search drew the seed like any setting, so it cannot repeat its configs on others.")
        repeated = with_seeds(plan.model_copy(update={"seeds": list(own)}), _choices(composer, lines))
        return repeated if len(repeated.seeds) > 1 else plan
    return with_seeds(plan, _choices(composer, lines))


def _choices(composer: Composer, lines: Sequence[str]) -> list[str]:
    return [choice for line in lines for choice in each_value(composer, line)]


class _Grid:
    def __init__(self, trials: Sequence[Trial], composer: Composer) -> None:
        self.trials, self.composer, self.review = list(trials), composer, Review()
        self.new_keys: dict[str, None] = {}

    def add(self, line: str) -> None:
        """Give each combination of the other keys each of these values that it lacks."""
        key, choices = key_of(line), each_value(self.composer, line)
        if key in GROUPS and sets_dict(line):
            raise InputError(f"'{line}' sets several keys at once. Give them one by one, as {key}.KEY=VALUE")
        trials = [t if key in t.swept else self._labelled(t, line) for t in self.trials]
        bases = {canonical({k: v for k, v in trial.swept.items() if k != key}): trial for trial in reversed(trials)}
        require_size(len(bases) * len(choices))
        labels, configs = {canonical(trial.swept) for trial in trials}, {trial.config.identity for trial in trials}
        for base in list(bases.values())[::-1]:
            for choice in choices:
                if canonical(base.swept | {key: value_of(choice)}) not in labels:
                    try:
                        trial = self._with_value(base, choice)
                    except InputError as error:
                        raise InputError(f"with {base.name}: {error}") from error
                    labels.add(canonical(trial.swept))
                    # A key of the user's own may mean nothing to some trials, which a new sweep would train too.
                    if is_own(key) or trial.config.identity not in configs:
                        configs.add(trial.config.identity)
                        trials.append(trial)
        if len(trials) > len(self.trials):
            require_size(len(trials))
            self.trials, self.new_keys[key] = trials, None

    def _labelled(self, trial: Trial, line: str) -> Trial:
        """With the value that it has for a key that was not swept."""
        key, config = key_of(line), trial.config
        given = [value_of(old) for old in trial.overrides if key_of(old) == key and not old.startswith("~")]
        value: Any
        if self.composer.chooses_option(line):
            value = config.choices.get(key) or finish(self._tree(trial)).choices.get(key) or "none"
        elif (value := _at(config.model_dump(), key)) is ABSENT:
            value = resolved(self._tree(trial), key) if is_own(key) else None
            value = UNSET if value is None else value
        elif given and "${" not in str(given[-1]) and key != "init_from":
            value = given[-1]
        return trial.model_copy(update={"swept": trial.swept | {key: value}})

    def _with_value(self, base: Trial, line: str) -> Trial:
        key, composer, stored = key_of(line), self.composer, _without_resolvers(base)
        if not line.startswith("+") and any(old.startswith("+") and key_of(old) == key for old in stored):
            line = next(old for old in stored if key_of(old) == key).partition("=")[0] + line[len(key) :]
        lines = [*(old for old in stored if key_of(old) != key), line]
        is_option = composer.chooses_option(line)
        if is_option and key not in GROUPS and with_params(composer, lines, multirun=True) != lines:
            raise InputError(f"'{line}' holds a grid of its own. Sweep it anew, and give both sweeps to tsr report.")
        self.review.add(tree := composer.tree(lines))
        saved, before, after = (c.model_dump() for c in (base.config, finish(self._tree(base)), finish(tree)))
        given = {key, f"choices.{key}"} if is_option else keys_set_by(line)
        config = unpinned(RunConfig.checked(_merged(saved, before, after, given)), base.config)
        if chooses_weights(given):
            allow_downloads([config])
        if _data_settings(config) != _data_settings(base.config) and "data.fingerprint" not in given:
            config = config.changed("data", fingerprint=None)
            if config.data.source.get("legacy") and not _same_split(config, base.config):
                config = config.changed("data", legacy=False)  # the old rules serve only to give a run its old split
        in_use = own_keys_in_use(tree, with_runners=False)
        kept = [old for old in base.overrides if key_of(old) != key]
        overrides = kept if is_idle(composer, line, in_use) else [*kept, line]
        swept = base.swept | {key: value_of(line)}
        return base.model_copy(update={"overrides": overrides, "swept": swept, "config": config})

    def _tree(self, trial: Trial) -> DictConfig:
        return self.composer.tree(_without_resolvers(trial))


def _without_resolvers(trial: Trial) -> list[str]:
    """Its overrides. They come from the store, so one like ${oc.env:NAME} gets the value that it had."""
    lines = []
    for line in map(normalise, trial.pinned_overrides):
        if not line.startswith("~") and calls_resolver(written := value_of(line)):
            value = _at(trial.config.model_dump(), key_of(line))
            if value is ABSENT or isinstance(value, dict | list) or referred_to({}, flatten(written, key_of(line))):
                raise InputError(f"the sweep holds '{line}', and tsr resolves nothing that was stored. Start it anew.")
            is_text = isinstance(value, str)
            text = QuotedString(literal(value), Quote.single).with_quotes() if is_text else json.dumps(value)
            line = f"{line.partition('=')[0]}={text}"
        lines.append(line)
    return lines


def _merged(saved: Any, before: Any, after: Any, given: set[str], key: str = "") -> Any:
    """The saved value, unless the new override sets it or changes it."""
    if before == after and not (key == "" or overlap(key, given)):
        return saved
    if not all(isinstance(value, dict) for value in (saved, before, after)):
        return after
    names = dict.fromkeys([*after, *saved])
    if key in given or saved.get("_target_") != after.get("_target_"):  # another option, which shares no settings
        names = dict.fromkeys(RUN_DATA_KEYS if key == "data" else ())
    merged = dict(after)
    for name in names:
        old, without, new = (values.get(name, ABSENT) for values in (saved, before, after))
        merged[name] = _merged(old, without, new, given - {key}, f"{key}.{name}".lstrip("."))
    return {name: value for name, value in merged.items() if value is not ABSENT}


def _at(value: Any, key: str) -> Any:
    for step in key.split("."):
        members = dict(zip(map(str, range(len(value))), value, strict=True)) if isinstance(value, list) else value
        value = members.get(step, ABSENT) if isinstance(members, dict) else ABSENT
    return value


def _data_settings(config: RunConfig, but: Sequence[str] = ()) -> dict[str, Any]:
    return config.data.model_dump(exclude={"batch_size", "fingerprint", *but})


def _same_split(config: RunConfig, other: RunConfig) -> bool:
    return _data_settings(config, ("size", "crop")) == _data_settings(other, ("size", "crop"))
