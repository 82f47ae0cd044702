"""From a command line to the trials that it asks for. A sweep stores its plan, and is resumed from it."""

import itertools
import json
import math
import re
import shlex
from collections.abc import Sequence
from typing import Annotated, Any, Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, RangeSweep
from omegaconf import OmegaConf
from pydantic import Field

from tsr.components import Count, Share
from tsr.config.compose import ALL_GROUPS, SLURM, Composer, finish, resolved
from tsr.config.overrides import key_of, normalise, parse, value_of
from tsr.config.plain import escaped, literal, read_json, unescaped
from tsr.config.schema import HARDWARE, CountOrAuto, RunConfig, Section, Seed, flatten
from tsr.errors import InputError, require_format
from tsr.limits import require_plain
from tsr.migrations import migrate_config
from tsr.tracking.record import setting_text
from tsr.trust import targets_in, trust_typed, trusted

FORMAT = 2
MAX_TRIALS = 10_000
MAX_BYTES, MAX_VALUES = 2**26, 400 * MAX_TRIALS


class Trial(Section):
    overrides: list[str]
    swept: dict[str, Any]
    config: RunConfig
    links: dict[str, str] = Field(default_factory=dict)  # interpolations, which must follow what a search draws

    @property
    def name(self) -> str:
        return " ".join(f"{key}={setting_text(value, digits=4)}" for key, value in self.swept.items())

    def command(self) -> str:
        """What trains the same weights again."""
        config = self.config
        pinned = {f"trainer.{key}": getattr(config.trainer, key) for key in HARDWARE} | {"init_from": config.init_from}
        pinned = {key: value for key, value in pinned.items() if value not in (None, "auto")}
        lines = [line for line in self.overrides if key_of(line) not in pinned and not key_of(line).startswith("hydra")]
        flags = trusted().flags()
        return shlex.join(["tsr", "train", *flags, *lines, *(f"{key}={value}" for key, value in pinned.items())])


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

    @property
    def size(self) -> int:
        return self.search.n_trials if self.search else len(self.trials)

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
            _launcher_settings(plan.launcher, plan.launcher_settings)
        return plan


def make_plan(composer: Composer, arguments: Sequence[str], multirun: bool) -> Plan:
    lines = {key_of(line): normalise(line, multirun) for line in arguments}
    for line in lines.values():
        if parse(line).is_sweep_override() and not multirun:
            raise InputError(f"'{line}' gives several values. Add -m to sweep over them.")
    experiments = _values(composer, lines["experiment"]) if "experiment" in lines else []
    grids = [_with_params(composer, lines | {"experiment": line}) for line in experiments]
    grids = grids or [_with_params(composer, lines)]
    hydra = _hydra_settings(composer, grids[0])
    sweeper, launcher = hydra["choices"]["sweeper"], hydra["choices"]["launcher"]
    swept = list(dict.fromkeys(key for grid in [lines, *grids] for key in grid if parse(grid[key]).is_sweep_override()))
    search, space = None, []
    if sweeper == "optuna" and (swept or "hydra/sweeper" in lines):  # an experiment's search may be pinned to one trial
        search = SearchSettings.checked({k: v for k, v in hydra["sweeper"].items() if k != "params"}, "hydra.sweeper.")
        space = [grids[0][key] for key in swept if key not in ALL_GROUPS]
        if not swept:
            raise InputError("a search needs -m and something to vary, such as 'optimizer.lr=interval(1e-4,1e-2)'.")
        grids = [{key: line for key, line in grid.items() if line not in space} for grid in grids]
        space = [_without_resolvers(composer, line) for line in space]
    if launcher == SLURM and "hydra/launcher" in lines and not (multirun or swept):
        raise InputError("a launcher runs only sweeps. Add -m, also for a single trial.")
    settings = _launcher_settings(launcher, hydra["launcher"])
    trials = [trial for grid in grids for trial in _trials(composer, grid, swept, linked=bool(search))]
    trust_typed(targets_in([trial.config.model_dump() for trial in trials]))
    typed = " × ".join(key for key in swept if key in lines)
    name = ": ".join(filter(None, [str(value_of(experiments[0])) if len(experiments) == 1 else "", typed]))
    name = name or " × ".join(swept) or "sweep"
    return Plan(
        name=f"search: {name}" if search else name,
        is_sweep=multirun or bool(swept),
        trials=trials,
        launcher=launcher,
        launcher_settings=settings,
        search=search,
        space=space,
    )


def _launcher_settings(launcher: str, values: dict[str, Any]) -> dict[str, Any]:
    if launcher != SLURM:
        return LocalSettings.checked(values, "hydra.launcher.").model_dump()
    from tsr.config.slurm_settings import checked_settings

    return checked_settings(values)


def _with_params(composer: Composer, lines: dict[str, str]) -> dict[str, str]:
    """Add the grid that an experiment holds, but for the keys that the command line sets."""
    params = _hydra_settings(composer, lines)["sweeper"].get("params") or {}
    written = [f"{key}={_as_override(value)}" for key, value in params.items()]
    return {key_of(line): normalise(line, sweeping=True) for line in written} | lines


def _as_override(value: Any) -> str:
    if isinstance(value, list):
        raise InputError(f"hydra.sweeper.params holds the list {value}. Write values as on the command line: a,b,c")
    return value if isinstance(value, str) else json.dumps(value)


def _hydra_settings(composer: Composer, lines: dict[str, str]) -> dict[str, Any]:
    relevant = [line for key, line in lines.items() if key == "experiment" or key.startswith("hydra")]
    return resolved(composer.tree(relevant).hydra)


def _trials(composer: Composer, grid: dict[str, str], swept: list[str], linked: bool) -> list[Trial]:
    axes = [_values(composer, line) for line in grid.values()]
    if (count := math.prod(map(len, axes))) > MAX_TRIALS:
        raise InputError(f"this sweep has {count:,} trials, and the limit is {MAX_TRIALS:,}. Split it, or search.")
    trials = []
    for lines in itertools.product(*axes):
        differing = {key_of(line): value_of(line) for line in lines if key_of(line) in swept}
        tree = composer.tree(lines)
        links = {key: value for key, value in flatten(OmegaConf.to_container(tree)) if is_link(value)} if linked else {}
        trials.append(Trial(overrides=list(lines), swept=differing, config=finish(tree), links=links))
    return trials


def is_link(value: Any) -> bool:
    """Whether a value refers to other keys and calls no resolver."""
    return isinstance(value, str) and bool(re.fullmatch(r"[^$\\]*(\$\{[\w.]+\}[^$\\]*)+", value))


def calls_resolver(value: Any) -> bool:
    """Whether an override's value holds any interpolation but a link."""
    if isinstance(value, dict | list):
        return any(map(calls_resolver, value.values() if isinstance(value, dict) else value))
    return not is_link(value) and escaped(unescaped(value)) != value


def _without_resolvers(composer: Composer, line: str) -> str:
    """Resolve such choices as ${oc.env:NAME} now: a search draws from its stored plan, which resolves nothing."""
    if "${" not in line:
        return line
    choices = []
    for choice in _values(composer, line):
        text = choice.partition("=")[2]
        if calls_resolver(value := value_of(choice)):
            (value,) = literal(resolved(OmegaConf.create([value])))
            text = QuotedString(value, Quote.single).with_quotes() if isinstance(value, str) else json.dumps(value)
        choices.append(text)
    return f"{line.partition('=')[0]}=choice({','.join(choices)})"


def _values(composer: Composer, line: str) -> list[str]:
    """An override for each value of a sweep."""
    if not parse(line).is_sweep_override():
        return [line]
    override = OverridesParser.create(composer.hydra.config_loader).parse_overrides([line])[0]  # for glob()
    if not override.is_discrete_sweep():
        raise InputError(f"'{line}' is an interval, which only a search can draw from. Add hydra/sweeper=optuna.")
    sweep = override.value()
    if isinstance(sweep, RangeSweep) and not sweep.step:
        raise InputError(f"'{line}' has a step of zero.")
    values = list(itertools.islice(override.sweep_string_iterator(), MAX_TRIALS + 1))
    if not 0 < len(values) <= MAX_TRIALS:
        raise InputError(f"'{line}' should give from 1 to {MAX_TRIALS:,} values.")
    return [f"{override.get_key_element()}={value}" for value in values]
