"""Laying a user's primary config over tsr's defaults, so that it need hold only what differs."""

import copy
from dataclasses import replace
from typing import Any

from hydra._internal.config_repository import CachingConfigRepository, IConfigRepository
from hydra._internal.defaults_list import Overrides, _create_defaults_list
from hydra.core.default_element import ConfigDefault, GroupDefault, InputDefault, ResultDefault
from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf

from tsr.config.plain import MISSING
from tsr.config.schema import GROUPS
from tsr.config.sources import DEFAULTS, PRIMARY
from tsr.errors import InputError

# The keys of `data` that belong to the run, and so outlast a change of source.
RUN_DATA_KEYS = (
    "size", "batch_size", "val_share", "fold", "folds", "split_seed", "fraction", "classes", "scenes", "seen_by",
)  # fmt: skip
# A section with one of these stands for a whole option. Any other changes the settings of one.
WHOLE = ("_target_", "transforms")


class Files(CachingConfigRepository):
    """The files of one composition, which may be changed in memory before Hydra composes them."""

    def __init__(self, delegate: IConfigRepository) -> None:
        self.delegate, self.cache = copy.copy(delegate), {}
        self.users_part: list[ResultDefault] = []  # what would be composed without tsr's defaults
        self.written_out: list[str] = []  # groups for which the primary config holds a whole section

    def load_config(self, config_path: str) -> Any:
        loaded = super().load_config(config_path)
        for entry in loaded.defaults_list or [] if loaded and config_path == PRIMARY else []:
            if isinstance(entry, ConfigDefault) and entry.path in (PRIMARY, f"/{PRIMARY}"):
                entry.path = DEFAULTS  # a config.yaml that extends `config` cannot mean itself
        return loaded

    def lay_over_defaults(self, name: str, overrides: list[Override]) -> None:
        """Put tsr's values, and the groups that the primary config leaves out, before it, and the experiment last."""
        primary = self.load_config(name)
        if self._is_tsrs(name):
            return
        if primary.header["package"] not in (("_global_",) if "/" in name else ("_global_", None)):
            raise InputError(f"as the primary config, {name}.yaml must begin with the line '# @package _global_'.")
        entries = primary.defaults_list
        if not any(entry.is_self() for entry in entries):
            _append(entries, ConfigDefault(path="_self_"))
        parts, found = self._walk(name, overrides)
        if any(self._is_tsrs(str(part.config_path)) for part in parts):
            return
        if not _names("experiment", parts, found):
            _append(entries, GroupDefault(group="/experiment", value=None))
            parts, found = self._walk(name, overrides)
        left_out = [group for group in GROUPS if not _names(group, parts, found)]
        top = [self.load_config(str(part.config_path)).config for part in parts if _is_top(part)]
        defaults, chosen = self.load_config(DEFAULTS), {*found.override_choices, *found.deletions}
        defaults.defaults_list = [
            entry
            for entry in defaults.defaults_list
            if not isinstance(entry, GroupDefault)
            or (entry.group in left_out and self._applies(entry, top, entry.group in chosen))
        ]
        entries.insert(0, ConfigDefault(path=f"/{DEFAULTS}"))
        self.users_part = parts

    def _walk(self, name: str, overrides: list[Override]) -> tuple[list[ResultDefault], Overrides]:
        """Hydra's walk of the defaults lists. An option such as `${model}` may need a default, so it stays open."""
        primary, found = self.load_config(name), Overrides(self, overrides)
        entries = primary.defaults_list
        primary.defaults_list = [
            replace(entry, value=None) if isinstance(entry, GroupDefault) and entry.is_interpolation() else entry
            for entry in entries
        ]
        parts, _ = _create_defaults_list(self, name, found, prepend_hydra=False, skip_missing=True)
        primary.defaults_list = entries
        return parts, found

    def _is_tsrs(self, name: str) -> bool:
        return name in (PRIMARY, DEFAULTS) and self.load_config(name).provider == "main"

    def _applies(self, entry: GroupDefault, configs: list[Any], is_chosen: bool) -> bool:
        """Whether a group gets an option. A whole section takes the default's place, and gives way to a chosen one."""
        group = str(entry.group)
        for config in configs:
            values: Any = OmegaConf.to_container(config)
            if (section := values.get(group)) == MISSING:
                entry.value = MISSING
            elif isinstance(section, str) and "${" not in section:
                raise InputError(f"'{group}: {section}' chooses an option only under 'defaults:'. Move it there.")
            elif isinstance(section, str) or (isinstance(section, dict) and any(key in section for key in WHOLE)):
                if is_chosen:
                    settings = section if group == "data" and isinstance(section, dict) else {}
                    config[group] = {key: value for key, value in settings.items() if key in RUN_DATA_KEYS}
                else:
                    self.written_out.append(group)
        return group not in self.written_out


def _append(entries: list[InputDefault], entry: InputDefault) -> None:
    """Hydra wants a list's overrides at its end."""
    entries.insert(next((i for i, other in enumerate(entries) if other.is_override()), len(entries)), entry)


def _names(group: str, parts: list[ResultDefault], found: Overrides) -> bool:
    """Whether a defaults list has the group: with an option, with a list of them, or deleted by an override."""
    changes: list[Any] = [found.override_metadata.get(group), found.deletions.get(group)]
    in_its_place = any(part.package == group for part in parts)
    return group in found.known_choices or in_its_place or any(change and change.used for change in changes)


def _is_top(part: ResultDefault) -> bool:
    """The primary config and those that it extends."""
    return not part.package and (part.primary or "/" not in str(part.config_path))
