"""Hydra's config loader, apart from any Hydra that the calling program runs."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.importlib_resources_config_source import ImportlibResourcesConfigSource
from hydra._internal.core_plugins.structured_config_source import StructuredConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.conf import HydraConf
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import ResultDefault
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tsr.config.backbone import BACKBONE_DEFAULTS, has_backbone
from tsr.config.overrides import parse
from tsr.config.plain import MISSING
from tsr.config.primary import Files
from tsr.config.references import leaves
from tsr.config.resolve import config_errors, hydra_lock, own_resolvers
from tsr.config.schema import GROUPS
from tsr.config.sources import BuiltIn, Experiments, Folder
from tsr.errors import InputError

SLURM = "submitit_slurm"
JOB_NAME = "tsr"
WRITTEN_OUT = "custom"  # the choice for a section that is no option of its group


class Loader(ConfigLoaderImpl):
    """Use it only within `active()`."""

    def __init__(self, folders: Sequence[Path]) -> None:
        search_path = ConfigSearchPathImpl()
        for folder in folders:
            search_path.append("command-line", f"file://{folder}")
            search_path.append("command-line", f"experiments://{folder / 'experiments'}")
        search_path.append("main", f"tsr://{files('tsr.conf')}")
        search_path.append("tsr", f"experiments://{files('tsr.experiments')}")
        search_path.append("hydra", "pkg://hydra.conf")
        search_path.append("schema", "structured://")
        slurm = _slurm_settings()
        self._singletons: dict[type, Any] = {}
        with self.active():
            for source in (Folder, Experiments, BuiltIn, ImportlibResourcesConfigSource, StructuredConfigSource):
                SourcesRegistry.instance().register(source)
            ConfigStore.instance().store("config", HydraConf, "hydra", provider="hydra")
            ConfigStore.instance().store(SLURM, slurm, "hydra/launcher")
            JobRuntime().set("name", JOB_NAME)
            super().__init__(search_path)

    @contextmanager
    def active(self, with_plugins: bool = False) -> Iterator[None]:
        """Hydra keeps its state in singletons. Put the program's aside, and this loader's in their place."""
        with hydra_lock:
            if with_plugins:  # they register as they are imported, which happens once, so with the program's
                self._singletons[Plugins] = Plugins.instance()
            theirs, Singleton._instances = Singleton._instances, self._singletons
            try:
                with own_resolvers(), config_errors(), warnings.catch_warnings(action="ignore"):
                    yield
            finally:
                Singleton._instances = theirs

    def files(self, config_name: str | None, overrides: Sequence[Override] = ()) -> Files:
        """With those on the primary config's `hydra.searchpath`."""
        found = Files(self.repository)
        self._process_config_searchpath(config_name, list(overrides), found)
        return found

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> tuple[list[Override], Files]:
        parsed = [parse(line) for line in overrides]
        found = self.files(config_name, parsed)
        if config_name:
            found.lay_over_defaults(config_name, parsed)
        return parsed, found

    def _compose_config_from_defaults_list(self, defaults: list[ResultDefault], repo: Any) -> DictConfig:
        config = super()._compose_config_from_defaults_list(defaults, repo)
        if config.hydra is None:
            raise InputError("a config has the key 'hydra' with nothing under it. Remove it.")
        users = super()._compose_config_from_defaults_list(repo.users_part, repo)
        for key, value in leaves(OmegaConf.to_container(users)).items():
            if value == MISSING and key not in GROUPS:  # tsr's default must not stand in for a value that is demanded
                OmegaConf.update(config, key, MISSING)
        if has_backbone(config):
            own = [part for part in defaults if repo.load_config(part.config_path).provider not in ("main", "tsr")]
            written = leaves(OmegaConf.to_container(super()._compose_config_from_defaults_list(own, repo)))
            for key, value in BACKBONE_DEFAULTS.items():
                OmegaConf.update(config, key, written.get(key, value))
        for part in defaults:  # an experiment that holds a grid sweeps without -m
            if str(part.config_path).startswith("experiment/"):
                values = leaves(OmegaConf.to_container(repo.load_config(part.config_path).config))
                if any(key.startswith("hydra.sweeper.params.") for key in values):
                    config.hydra.mode = RunMode.MULTIRUN
        # Hydra records the choice of one option, but nothing for a list of them.
        labels = {group: _listed(group, defaults) for group in (*GROUPS, "experiment")}
        config.choices = labels | dict.fromkeys(repo.written_out, WRITTEN_OUT)
        return config


def _listed(group: str, defaults: list[ResultDefault]) -> str | None:
    """The options that were chosen for a group, without those that they bring in themselves."""
    inside = f"{group}/"
    parts = [part for part in defaults if part.package in (group, "") and not str(part.parent).startswith(inside)]
    paths = [str(part.config_path).removesuffix(".yaml") for part in parts]
    return label([path.removeprefix(inside) for path in paths if path.startswith(inside)])


def label(options: Sequence[str]) -> str | None:
    """What to write after `group=` for these options."""
    options = [name for name in dict.fromkeys(options) if name != "none"] or options[:1]
    return f"[{','.join(options)}]" if len(options) > 1 else next(iter(options), None)


def _slurm_settings() -> Any:
    """Without the extra the option still exists, so that choosing it can be answered with the install command."""
    try:
        from tsr.config.slurm_settings import SlurmSettings
    except ImportError:
        return {}
    return SlurmSettings
