"""What tsr keeps of Hydra's own config: the sweeper, the launcher, and the values that `${hydra:...}` gives."""

import re
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tsr.config.loader import JOB_NAME, SLURM
from tsr.config.overrides import key_of
from tsr.config.plain import literal
from tsr.config.resolve import config_errors
from tsr.config.schema import GROUPS
from tsr.config.sources import UNUSED_GROUP
from tsr.config.unused import unused_hydra_keys
from tsr.errors import InputError, suggest
from tsr.extras import require_extra

RUNNERS = {"hydra/sweeper": ["grid", "optuna"], "hydra/launcher": ["local", SLURM]}


def is_runner(line: str) -> bool:
    """Whether an override says how to run, and not what."""
    return bool(re.match(r"hydra\b", key_of(line)))


def plain_hydra_node() -> dict[str, Any]:
    """What `${hydra:...}` can know without a composition."""
    return {"runtime": {"cwd": literal(str(Path.cwd()))}, "job": {"name": JOB_NAME}, "ignored": []}


def require_slurm() -> None:
    require_extra("slurm", "submitit", "hydra_plugins.hydra_submitit_launcher")


def as_tree(composed: DictConfig) -> DictConfig:
    """Hydra's config, with `choices`, and of its large `hydra` node only what tsr reads or `${hydra:...}` may."""
    values: Any = OmegaConf.to_container(composed)
    hydra = values.pop("hydra")
    chosen = {group: name and name.removesuffix(".yaml") for group, name in hydra["runtime"]["choices"].items()}
    chosen |= {group: name or chosen.get(group) for group, name in values.pop("choices").items()}
    if chosen["experiment"] and isinstance(values.get("experiment"), dict):
        raise InputError(f"experiment/{chosen['experiment']}.yaml must begin with the line '# @package _global_'.")
    for group, known in RUNNERS.items():
        if (name := chosen.get(group)) not in known:
            raise InputError(f"tsr cannot run {group}={name or 'null'}. {suggest(str(name), known)}")
        if not isinstance(settings := hydra[group.removeprefix("hydra/")], dict):
            raise InputError(f"'{group.replace('/', '.')}' is {settings}, but should hold keys. Remove it.")
    if chosen["hydra/launcher"] == SLURM:
        require_slurm()
    ignored = unused_hydra_keys(hydra, values)
    own = {group: name for group, name in chosen.items() if re.fullmatch(r"(?!hydra\b)[\w/-]+", group, re.ASCII)}
    values["choices"] = {group: chosen[group] for group in (*GROUPS, "experiment")} | own
    values["hydra"] = {
        "sweeper": hydra["sweeper"],
        "launcher": hydra["launcher"],
        "choices": {name: chosen[f"hydra/{name}"] for name in ("sweeper", "launcher")},
        "multirun": hydra["mode"] == RunMode.MULTIRUN,
        "ignored": literal(ignored),
        "job": {key: hydra["job"][key] for key in ("name", "config_name")},
        "runtime": {
            "cwd": literal(str(Path.cwd())),
            "choices": {group: name for group, name in chosen.items() if not UNUSED_GROUP.match(group)},
        },
    }
    with config_errors():
        return OmegaConf.create(values)
