"""Keys that tsr does not use: refused on the command line, and noted once where a YAML file holds them."""

import dataclasses
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf

from tsr.config.overrides import keys_set_by, unknown_key
from tsr.config.references import NAME, is_own, leaves, overlap, referred_to
from tsr.config.schema import RunConfig
from tsr.config.sources import UNUSED_GROUP
from tsr.errors import InputError

RUNNER_KEYS = ("hydra.sweeper", "hydra.launcher")
# Hydra fills these itself, or reads them as it composes.
COMPOSING = (
    "defaults", "mode", "searchpath", "runtime", "overrides", "job.name", "job.config_name", "job.override_dirname",
)  # fmt: skip
INSTEAD = {
    "hydra.mode": "To sweep, add -m.",
    "hydra.searchpath": "Name the folder with --config-dir.",
    "hydra.run": "A run's results go to the store that MLFLOW_TRACKING_URI names.",
    "hydra.sweep": "A sweep's results go to the store that MLFLOW_TRACKING_URI names.",
}
SIMILAR = 0.75  # one wrong letter in four


def refuse_hydra_keys(line: str) -> None:
    """For an override that chooses no option of tsr's or the user's groups."""
    for key in keys_set_by(line):
        if key in RUNNER_KEYS:
            group = key.replace(".", "/")
            raise InputError(f"'{key}' cannot be set as a whole. Set its keys, or choose {group}=OPTION.")
        section = ".".join(key.split(".")[:2])
        if UNUSED_GROUP.match(key) or (key.partition(".")[0] == "hydra" and section not in RUNNER_KEYS):
            instead = INSTEAD.get(section, f"Of Hydra's keys it takes {' and '.join(RUNNER_KEYS)}.")
            raise InputError(f"tsr does not use '{key}'. {instead}")


def unused_hydra_keys(hydra: dict[str, Any], job: dict[str, Any]) -> list[str]:
    """What the user's files have set in Hydra's composed config, to no effect."""
    plain, choices = leaves(dataclasses.asdict(HydraConf())), hydra["runtime"]["choices"]
    used = (*COMPOSING, "launcher", "sweeper")
    keys = [key for key, value in leaves(hydra).items() if value not in ({}, plain.get(key)) and not overlap(key, used)]
    if hydra["job"]["name"] != "tsr" and "hydra:job.name" not in str(job):
        keys.append("job.name")
    groups = [group for group, name in choices.items() if UNUSED_GROUP.match(group) and name not in (None, "default")]
    return list(dict.fromkeys([*(".".join(["hydra", *key.split(".")[:2]]) for key in keys), *groups]))


def own_keys_in_use(tree: DictConfig, also: Iterable[tuple[str, Any]] = (), with_runners: bool = True) -> set[str]:
    """The keys that tsr's own, and the values in `also`, refer to. Without keys of the user's own, none is sought."""
    if not any(is_own(str(key)) for key in tree):
        return set()
    values = leaves(OmegaConf.to_container(tree))
    starts = [(k, v) for k, v in values.items() if not is_own(k) and (with_runners or not overlap(k, RUNNER_KEYS))]
    starts += [(NAME, f"${{{NAME}}}")] * with_runners
    return referred_to(values, [*starts, *also])


class Review:
    """Gathers the trees of one command, since a key is in use if any trial refers to it."""

    def __init__(self, *trees: DictConfig) -> None:
        self.in_use: set[str] = set()
        self.holders: dict[str, DictConfig] = {}  # each top-level key of the user's own, and a tree that has it
        self.ignored: dict[str, None] = {}
        for tree in trees:
            self.add(tree)

    def add(self, tree: DictConfig, also: Iterable[tuple[str, Any]] = ()) -> None:
        self.in_use |= own_keys_in_use(tree, also)
        self.holders = {str(key): tree for key in tree if is_own(str(key))} | self.holders
        self.ignored |= dict.fromkeys(tree.hydra.ignored)
        if "sweeper" in tree.hydra and tree.hydra.choices.sweeper == "grid":
            self.ignored |= {f"hydra.sweeper.{key}": None for key in tree.hydra.sweeper if key != "params"}

    def unused(self, lines: Sequence[str]) -> list[str]:
        """Those of YAML files. One that an override sets, or that looks misspelt, is an error."""
        for line in (line for line in lines if not line.startswith("~")):
            for key in keys_set_by(line):
                key = key if key in self.holders else key.rpartition("@")[2].replace("/", ".")  # a group's package
                if key in self.ignored:
                    raise InputError(f"tsr does not use '{key}'.")
                if (top := key.partition(".")[0]) in self.holders and not overlap(key, self.in_use):
                    raise InputError(_not_referred_to(key, line, self.holders[top]))
        own = [key for key in self.holders if not overlap(key, self.in_use)]
        if "experiment" in own:
            raise InputError("'experiment' chooses an option only under 'defaults:'. Move it there.")
        for key in own:
            values: Any = OmegaConf.to_container(self.holders[key])
            similar = get_close_matches(key.lower(), [*RunConfig.model_fields, "defaults", "hydra"], 1, SIMILAR)
            if similar and not isinstance(values.get(key), bool):  # `train: true` is no misspelt `trainer`
                raise InputError(f"unknown key '{key}', which no interpolation refers to. Did you mean '{similar[0]}'?")
        return [*own, *self.ignored]


def _not_referred_to(key: str, line: str, tree: DictConfig) -> str:
    if not line.startswith("+"):
        return f"tsr does not use '{key}', and no interpolation refers to it, so setting it would change nothing."
    known = OmegaConf.masked_copy(tree, [str(other) for other in tree if not is_own(str(other))])
    remedy = f"A key of your own needs an interpolation, ${{{key}}}, that uses it."
    return f"{unknown_key(key, known, setting=False)} {remedy}"
