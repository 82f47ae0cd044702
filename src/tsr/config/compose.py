"""From YAML files and overrides to a RunConfig.

Hydra composes the groups. It takes a tenth of a second, so each combination is composed once, and the overrides of
single values are applied to copies.
"""

import copy
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tsr.config.overrides import apply, key_of, normalise, parse
from tsr.config.plain import literal
from tsr.config.schema import GROUPS, RunConfig
from tsr.errors import InputError, one_line, suggest
from tsr.extras import require_extra
from tsr.trust import targets_in, trust, trust_typed

SLURM = "submitit_slurm"
RUNNERS = {"hydra/sweeper": ["grid", "optuna"], "hydra/launcher": ["local", SLURM]}
ALL_GROUPS = (*GROUPS, "experiment", *RUNNERS)
# The keys of `data` that belong to the run, and so outlast a change of source.
RUN_DATA_KEYS = ("size", "batch_size", "val_share", "fold", "folds", "split_seed", "seen_by")


class Composer:
    """tsr's own configs, and ahead of them those in `folders`, whose code is then trusted."""

    def __init__(self, folders: Sequence[Path] = (), config_name: str | None = None) -> None:
        self.config_name = config_name
        self.folders = [folder.expanduser().resolve() for folder in folders]
        trust(self.folders)
        search_path = ConfigSearchPathImpl()
        for folder in self.folders:
            search_path.append("command-line", f"file://{folder}")
        search_path.append("main", "pkg://tsr.conf")
        search_path.append("hydra", "pkg://hydra.conf")
        search_path.append("schema", "structured://")
        with _config_errors():
            for folder in [Path(str(files("tsr.experiments"))), *(folder / "experiments" for folder in self.folders)]:
                for path in folder.glob("*.yaml"):
                    ConfigStore.instance().store(path.stem, OmegaConf.load(path), "experiment", package="_global_")
        Plugins.instance()  # registers the config sources
        _register_slurm()
        GlobalHydra.instance().clear()
        self.hydra = Hydra.create_main_hydra2("tsr", search_path)
        self._composed: dict[tuple[str, ...], DictConfig] = {}

    def options(self, group: str) -> list[str]:
        return RUNNERS.get(group) or self.hydra.config_loader.get_group_options(group)

    def config(self, lines: Sequence[str], base: RunConfig | None = None) -> RunConfig:
        """The defaults with these overrides, or a saved config with them."""
        config = finish(self.tree([normalise(line) for line in lines], base))
        typed = set(re.findall(r"[\w.]+", " ".join(lines)))
        trust_typed(target for target in targets_in(config.model_dump()) if not base or target in typed)
        return config

    def tree(self, lines: Sequence[str], base: RunConfig | None = None) -> DictConfig:
        """The unresolved config, with `hydra.sweeper` and `hydra.launcher` in it."""
        groups = tuple(line for line in lines if key_of(line) in ALL_GROUPS)
        if groups not in self._composed:
            self._composed[groups] = self._compose(groups)
        tree = copy.deepcopy(self._composed[groups])
        values, chosen = [line for line in lines if line not in groups], [key_of(line) for line in groups]
        if base:
            tree = _replace_sections(base, tree, chosen)
        typed = [line for line in values if key_of(line) == "init_from"]
        apply(tree, typed)
        if typed or not base:
            _start_from(tree, base, chosen)
        apply(tree, [line for line in values if key_of(line) != "init_from"])
        return tree

    def _compose(self, groups: tuple[str, ...]) -> DictConfig:
        for line in groups:
            group, option = key_of(line), line.partition("=")[2].strip("'\"")
            if parse(line).is_sweep_override():
                raise InputError(f"'{line}' gives several values. To sweep over them, use tsr train -m.")
            if not line.startswith("~") and option not in (known := self.options(group)):
                raise InputError(f"unknown option '{line}'. {suggest(option, known, prefix=f'{group}=')}")
        with _config_errors(), warnings.catch_warnings(action="ignore"):
            composed = self.hydra.compose_config(self.config_name or "config", list(groups), RunMode.RUN)
        values: Any = OmegaConf.to_container(composed)
        hydra = values.pop("hydra")
        chosen = hydra["runtime"]["choices"]
        if "experiment" in values:
            raise InputError(f"experiment/{chosen['experiment']}.yaml must begin with the line '# @package _global_'.")
        for group, known in RUNNERS.items():
            if chosen[group] not in known:
                raise InputError(f"tsr cannot run {group}={chosen[group]}. {suggest(chosen[group], known)}")
        if chosen["hydra/launcher"] == SLURM:
            require_slurm()
        values["choices"] = {group: chosen.get(group) for group in (*GROUPS, "experiment")}
        values["hydra"] = {name: hydra[name] for name in ("sweeper", "launcher")}
        values["hydra"]["choices"] = {name: chosen[f"hydra/{name}"] for name in ("sweeper", "launcher")}
        return OmegaConf.create(values)


def require_slurm() -> None:
    require_extra("slurm", "submitit", "hydra_plugins.hydra_submitit_launcher")


def _register_slurm() -> None:
    """Without the extra the option still exists, so that choosing it can be answered with the install command."""
    try:
        from tsr.config.slurm_settings import SlurmSettings
    except ImportError:
        ConfigStore.instance().store(SLURM, {}, "hydra/launcher")
    else:
        ConfigStore.instance().store(SLURM, SlurmSettings, "hydra/launcher")


def finish(tree: DictConfig) -> RunConfig:
    """Resolve and validate."""
    values = resolved(OmegaConf.masked_copy(tree, [str(key) for key in tree if key != "hydra"]))
    data = values.get("data")
    if isinstance(data, dict) and isinstance(data.get("root"), str):
        data |= _anchored(data["root"], data.get("labels"))
    return RunConfig.checked(values)


def _anchored(root: str, labels: object) -> dict[str, str | None]:
    """Paths that mean the same from any folder: the root absolute, and a label file below it if it lies there."""
    if not root:
        return {"root": None}
    with _config_errors():
        folder = Path(root).expanduser().resolve()
    if not isinstance(labels, str) or ((folder / labels).is_relative_to(folder) and (folder / labels).is_file()):
        return {"root": str(folder)}
    table = Path(labels).expanduser().resolve()
    found = table.relative_to(folder).as_posix() if table.is_relative_to(folder) else str(table)
    return {"root": str(folder), "labels": found if table.is_file() else labels}


def resolved(node: Any) -> Any:
    with _config_errors():
        return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)


def _start_from(tree: DictConfig, base: RunConfig | None, chosen: list[str]) -> None:
    """Pin `init_from`, and take over the source's network and input, but for the groups that the user chose."""
    with _config_errors():
        source = tree.get("init_from")
    values: dict[str, Any] = {"init_hash": None} if base else {}
    if isinstance(source, str):
        from tsr.config.init_from import inherited, pinned  # imports torch

        values = pinned(source)
        if not (base and values["init_from"] == base.init_from):
            values |= inherited(values["init_from"], chosen)
    for key, value in literal(values).items():
        OmegaConf.update(tree, key, value, merge=False)


def _replace_sections(base: RunConfig, fresh: DictConfig, groups: list[str]) -> DictConfig:
    if "experiment" in groups:
        raise InputError("an experiment cannot be laid over a saved config. Override its groups, or use tsr train.")
    tree = OmegaConf.create(literal(base.model_dump()))
    for group in set(groups) & set(GROUPS):
        kept = literal(base.data.model_dump(include=set(RUN_DATA_KEYS))) if group == "data" else {}
        tree[group] = OmegaConf.merge(fresh.get(group, {}), kept)
        tree.choices[group] = fresh.choices[group]
    return tree


@contextmanager
def _config_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, RuntimeError, ValueError) as error:
        text = one_line(error).partition(": ")[2].partition(" Config search path")[0].partition(" object_type")[0]
        raise InputError(f"cannot compose the config: {text}") from error
