"""From a command line to the trials that it asks for. A sweep stores its plan, and is resumed from it."""

import itertools
import json
import math
import shlex
from collections.abc import Sequence
from typing import Annotated, Any, Self

from omegaconf import DictConfig, OmegaConf
from pydantic import Field

from tsr.components import Count, Share
from tsr.config.backbone import allow_downloads
from tsr.config.compose import Composer
from tsr.config.hydra_node import is_runner
from tsr.config.loader import SLURM
from tsr.config.overrides import apply, key_of, keys_set_by, last_of_each, normalise, parse, value_of
from tsr.config.plain import read_json
from tsr.config.references import NAME, is_own, leaves, overlap
from tsr.config.resolve import finish, resolved
from tsr.config.schema import GROUPS, HARDWARE, CountOrAuto, RunConfig, Section, Seed
from tsr.config.space import MAX_TRIALS, each_value, first_value, is_sweep, links_of, stand_ins, without_resolvers
from tsr.config.unused import Review, own_keys_in_use
from tsr.errors import InputError, require_format
from tsr.limits import require_plain
from tsr.migrations import migrate_config
from tsr.tracking.names import Name, checked_name
from tsr.tracking.record import setting_text
from tsr.trust import targets_in, trust_typed, trusted

FORMAT = 2
MAX_BYTES, MAX_VALUES = 2**26, 400 * MAX_TRIALS


class Trial(Section):
    overrides: list[str]
    swept: dict[str, Any]
    config: RunConfig
    links: dict[str, str] = Field(default_factory=dict)  # interpolations, which must follow what a search draws
    own: dict[str, Any] = Field(default_factory=dict)  # the values of the user's own keys that the links refer to
    config_name: str | None = None
    number: int | None = None  # in its grid, if that is not its place in the plan

    @property
    def name(self) -> str:
        return name_of(self.swept)

    @property
    def pinned_overrides(self) -> list[str]:
        """With what `auto` and `latest` stood for, and nothing about launching."""
        config = self.config
        pinned = {f"trainer.{key}": getattr(config.trainer, key) for key in HARDWARE} | {"init_from": config.init_from}
        pinned = {key: value for key, value in pinned.items() if value not in (None, "auto")}
        lines = [line for line in self.overrides if key_of(line) not in pinned and not is_runner(line)]
        return [*lines, *(f"{key}={value}" for key, value in pinned.items())]

    def command(self) -> str:
        """What trains the same weights again."""
        flags = [*trusted().flags(), *(["--config-name", self.config_name] if self.config_name else [])]
        return shlex.join(["tsr", "train", *flags, *self.pinned_overrides])


def name_of(swept: dict[str, Any]) -> str:
    return " ".join(f"{key}={setting_text(value, digits=4)}" for key, value in swept.items())


class SearchSettings(Section):
    n_trials: Annotated[int, Field(gt=0, le=MAX_TRIALS)]
    seed: Seed
    startup_trials: Count
    prune: bool
    prune_after: Share


class LocalSettings(Section):
    n_jobs: CountOrAuto


class Plan(Section):
    """A grid's `trials` are all of them. A search has one for each combination of group options, and draws the values
    of `space` on top."""

    name: str
    is_sweep: bool
    trials: Annotated[list[Trial], Field(min_length=1, max_length=MAX_TRIALS)]
    launcher: str
    launcher_settings: dict[str, Any]
    search: SearchSettings | None = None
    space: list[str] = Field(default_factory=list)
    seeds: list[Seed] = Field(default_factory=list)  # on which a search scores each config, if not just on its own
    given_name: Name | None = Field(default=None, exclude=True)

    @property
    def size(self) -> int:
        """Its trials, if a search prunes none."""
        return self.search.n_trials * max(1, len(self.seeds)) if self.search else len(self.trials)

    @property
    def numbered(self) -> dict[int, Trial]:
        """A grid's trials, by the numbers that their runs have."""
        return {place if trial.number is None else trial.number: trial for place, trial in enumerate(self.trials)}

    @property
    def on_slurm(self) -> bool:
        return self.launcher == SLURM

    def with_configs(self, configs: Sequence[RunConfig]) -> Self:
        trials = [trial.model_copy(update={"config": c}) for trial, c in zip(self.trials, configs, strict=True)]
        return self.model_copy(update={"trials": trials})

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **self.model_dump()})

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        what = "the sweep's plan"
        if len(content) > MAX_BYTES:
            raise InputError(f"{what} is larger than {MAX_BYTES // 2**20} MB, the limit.")
        values = read_json(content, what, MAX_VALUES)
        require_format(version := values.pop("format", None), FORMAT, what)
        for trial in trials if isinstance(trials := values.get("trials"), list) else []:
            if isinstance(trial, dict):
                require_plain(trial, f"a trial in {what}")
                trial["config"] = migrate_config(trial.get("config"), version)
        plan = cls.checked(values)
        if not plan.on_slurm:
            launcher_settings(plan.launcher, plan.launcher_settings)
        return plan


def make_plan(composer: Composer, arguments: Sequence[str], multirun: bool) -> Plan:
    lines = last_of_each([normalise(line, multirun) for line in arguments], is_sweep)
    for line in filter(is_sweep, lines):
        if not multirun:
            raise InputError(f"'{line}' gives several values. Add -m to sweep over them, or in Python call tsr.sweep.")
        if is_runner(line):
            raise InputError(f"'{line}' gives several values, but a sweep has one sweeper and one launcher.")
    typed = {key_of(line): line for line in lines}
    grids = [with_params(composer, grid, multirun) for grid in _each_experiment(composer, lines)]
    hydra = _runners(composer, grids[0])
    sweeper, launcher = hydra["choices"]["sweeper"], hydra["choices"]["launcher"]
    swept = list(dict.fromkeys(key_of(line) for grid in [lines, *grids] for line in grid if is_sweep(line)))
    search, space = None, []
    if sweeper == "optuna" and (swept or "hydra/sweeper" in typed):  # an experiment's search may be pinned to one trial
        search = SearchSettings.checked({k: v for k, v in hydra["sweeper"].items() if k != "params"}, "hydra.sweeper.")
        space = [line for line in grids[0] if is_sweep(line) and not _needs_composing(composer, line)]
        if not swept:
            raise InputError("a search needs -m and something to vary, such as 'optimizer.lr=interval(1e-4,1e-2)'.")
        grids = [[line for line in grid if line not in space] for grid in grids]
        space = [without_resolvers(composer, line) for line in space]
    if launcher == SLURM and "hydra/launcher" in typed and not (multirun or swept):
        raise InputError("a launcher runs only sweeps. Add -m, also for a single trial.")
    settings = launcher_settings(launcher, hydra["launcher"])
    review = Review()
    trials = [trial for grid in grids for trial in _trials(composer, grid, swept, space if search else None, review)]
    composer.review([*itertools.chain(*grids), *space], review)
    trust_typed(targets_in([trial.config.model_dump() for trial in trials]))
    trust_typed(_drawn_targets(composer, space, trials))
    allow_downloads(trial.config for trial in trials)
    experiment = typed.get("experiment", "~")
    named = "" if experiment.startswith("~") or is_sweep(experiment) else value_of(experiment)
    name = ": ".join(filter(None, [named and setting_text(named), " × ".join(key for key in swept if key in typed)]))
    name = name or " × ".join(swept) or "sweep"
    plan = Plan(
        name=f"search: {name}" if search else name,
        is_sweep=multirun or bool(swept),
        trials=trials,
        launcher=launcher,
        launcher_settings=settings,
        search=search,
        space=[line for line in space if not _lists_seeds(line)],
        given_name=_given_name(composer, grids[0], space, NAME in typed) if NAME in review.holders else None,
    )
    return with_seeds(plan, [choice for line in filter(_lists_seeds, space) for choice in each_value(composer, line)])


def with_seeds(plan: Plan, lines: Sequence[str]) -> Plan:
    """A search that also scores each config on the seed of each of these overrides."""
    seeds = [RunConfig.checked(plan.trials[0].config.model_dump() | {"seed": value_of(line)}).seed for line in lines]
    plan = plan.model_copy(update={"seeds": list(dict.fromkeys([*plan.seeds, *seeds]))})
    require_size(plan.size)
    return plan


def require_size(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(f"this sweep has {trials:,} trials, and the limit is {MAX_TRIALS:,}. Split it, or search.")


def _needs_composing(composer: Composer, line: str) -> bool:
    """An option of a group, or a backbone, which brings its own input size and weights."""
    return composer.chooses_option(line) or bool(keys_set_by(line) & {"model.name", "model.pretrained"})


def _lists_seeds(line: str) -> bool:
    return key_of(line) == "seed" and parse(line).is_discrete_sweep()


def _given_name(composer: Composer, grid: list[str], space: list[str], is_typed: bool) -> Name | None:
    first = [first_value(composer, line) if is_sweep(line) else line for line in grid]
    return name_in(composer.tree([*first, *stand_ins(composer, first, space)]), is_typed)


def name_in(tree: DictConfig, is_typed: bool) -> Name | None:
    return None if (value := resolved(tree, NAME)) is None else checked_name(value, is_typed)


def typed_name(lines: Sequence[str]) -> tuple[Name | None, list[str]]:
    """For a command that starts from a saved config: its `name=`, and its other overrides."""
    tree = OmegaConf.create()
    apply(tree, [normalise(line) for line in lines if key_of(line) == NAME])
    return name_in(tree, is_typed=True), [line for line in lines if key_of(line) != NAME]


def launcher_settings(launcher: str, values: dict[str, Any]) -> dict[str, Any]:
    if launcher != SLURM:
        return LocalSettings.checked(values, "hydra.launcher.").model_dump()
    from tsr.config.slurm_settings import checked_settings

    return checked_settings(values)


def _each_experiment(composer: Composer, lines: list[str]) -> list[list[str]]:
    """Each may hold a grid of its own, as may an option of the user's own groups."""
    holders = [line for line in lines if key_of(line) not in GROUPS and composer.chooses_option(line)]
    axes = [each_value(composer, line) if line in holders else [line] for line in lines]
    return [list(grid) for grid in itertools.product(*axes)]


def with_params(composer: Composer, lines: list[str], multirun: bool) -> list[str]:
    """Add the grid of `hydra.sweeper.params`, but for the keys that the command line sets."""
    hydra = _runners(composer, lines)
    is_typed = any(overlap(key, ["hydra.sweeper.params"]) for line in lines for key in keys_set_by(line))
    params = hydra["sweeper"].get("params") if multirun or hydra["multirun"] or is_typed else None
    if not isinstance(params := params or {}, dict):
        raise InputError("hydra.sweeper.params should give each key its values, such as {seed: '0,1,2'}.")
    written = [normalise(f"{key}={_as_override(value)}", sweeping=True) for key, value in params.items()]
    typed = {key for line in lines for key in keys_set_by(line)}
    return [*(line for line in written if not keys_set_by(line) <= typed), *lines]


def _as_override(value: Any) -> str:
    if isinstance(value, list):
        raise InputError(f"hydra.sweeper.params holds the list {value}. Write values as on the command line: a,b,c")
    return value if isinstance(value, str) else json.dumps(value)


def _runners(composer: Composer, lines: list[str]) -> dict[str, Any]:
    """Of tsr's groups, only a typed option can hold settings for them. A swept one would cost a composition."""
    relevant = [line for line in lines if not (is_sweep(line) and key_of(line) in GROUPS)]
    return composer.runners([first_value(composer, line) for line in relevant])


def _trials(
    composer: Composer, grid: list[str], swept: list[str], space: list[str] | None, review: Review
) -> list[Trial]:
    """`space` is what a search draws on top of them."""
    axes = [each_value(composer, line) for line in grid]
    require_size(math.prod(map(len, axes)))
    varied = [key_of(line) for line in [*grid, *(space or [])] if is_sweep(line)]
    if twice := [key for key in varied if varied.count(key) > 1]:
        raise InputError(f"'{twice[0]}' is swept twice. Sweep its settings one by one, as {twice[0]}.KEY=a,b")
    # A key that one experiment sweeps may be fixed in another. A dict for a swept group is no choice of an option.
    named = [is_sweep(line) or (key_of(line) in swept and key_of(line) not in varied) for line in grid]
    drawn = [(key_of(line), line.partition("=")[2]) for line in space or []]
    trials = []
    for lines in map(list, itertools.product(*axes)):
        differing = {key_of(line): value_of(line) for line, is_named in zip(lines, named, strict=True) if is_named}
        tree = composer.tree([*lines, *stand_ins(composer, lines, space)] if space else lines)
        review.add(tree, drawn)
        links, own = links_of(tree, space) if space else ({}, {})
        in_use = own_keys_in_use(tree, drawn, with_runners=False)
        overrides = [line for line in lines if not is_idle(composer, line, in_use)]
        trial = Trial(overrides=overrides, swept=differing, config=finish(tree), links=links, own=own)
        trials.append(trial.model_copy(update={"config_name": composer.config_name}))
    return trials


def is_idle(composer: Composer, line: str, in_use: set[str]) -> bool:
    """Whether it sets an own key that only other trials or the launcher use. The trial's command would refuse it."""
    sets_own = is_own(key_of(line)) and not (line.startswith("~") or composer.chooses_option(line))
    return sets_own and not overlap(key_of(line), in_use)


def _drawn_targets(composer: Composer, space: list[str], trials: list[Trial]) -> list[str]:
    """The `_target_`s that a search may draw, which the user has typed as much as those of a grid."""
    linked = {link[2:-1] for trial in trials for key, link in trial.links.items() if key.endswith("_target_")}
    choices = [
        leaves(value_of(choice), key_of(choice))
        for line in space
        if "_target_" in line or key_of(line) in linked
        for choice in each_value(composer, line)
    ]
    return [str(text) for found in choices for key, text in found.items() if key.endswith("_target_") or key in linked]
