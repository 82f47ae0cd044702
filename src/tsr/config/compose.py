"""From YAML files and overrides to a RunConfig.

Hydra composes the groups. It takes a tenth of a second, so each combination is composed once, and the overrides of
single values are applied to copies.
"""

import logging
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tsr.config.backbone import allow_downloads, chooses_weights, settle_size, unpinned
from tsr.config.hydra_node import RUNNERS, as_tree, is_runner, plain_hydra_node
from tsr.config.loader import Loader, label
from tsr.config.overrides import apply, key_of, keys_set_by, last_of_each, normalise, parse, sets_dict, value_of
from tsr.config.plain import MISSING, literal
from tsr.config.primary import RUN_DATA_KEYS
from tsr.config.references import is_own
from tsr.config.resolve import MissingValueError, config_errors, finish, own_resolvers, resolved
from tsr.config.schema import GROUPS, SHIPPED_MODEL, RunConfig
from tsr.config.sources import DEFAULTS, PRIMARY, UNUSED_GROUP, is_saved, refuse_saved
from tsr.config.unused import Review, refuse_hydra_keys
from tsr.errors import InputError, listed, suggest
from tsr.scope import once_per_call
from tsr.trust import targets_in, trust, trust_typed

log = logging.getLogger(__name__)
ALL_GROUPS = (*GROUPS, "experiment", *RUNNERS)


@once_per_call
def _noted() -> list[str]:
    """A command may compose many configs, and more than once."""
    return []


class Composer:
    """tsr's own configs, and ahead of them those in `folders`, whose code is then trusted.

    The primary config is `config_name`, or else a folder's config.yaml. What it leaves out comes from tsr's.
    """

    def __init__(self, folders: Sequence[Path] = (), config_name: str | None = None) -> None:
        self.folders = [folder.expanduser().resolve() for folder in folders]
        trust(self.folders)
        self.config_name = config_name and config_name.removesuffix(".yaml")
        self.primary = self.config_name or PRIMARY
        self.loader = Loader(self.folders)
        self._composed: dict[tuple[str, ...], bytes] = {}  # unpickling a config is much quicker than deepcopy
        self._is_group = dict.fromkeys(((group, primary) for group in ALL_GROUPS for primary in (True, False)), True)
        if self.config_name:
            self._require_primary(self.config_name)

    def groups(self) -> list[str]:
        """tsr's, and then the user's own."""
        with self.loader.active():
            found = self.loader.files(self.primary).get_group_options("", ObjectType.GROUP)
        own = [name for name in found if name not in (*ALL_GROUPS, "hydra", "experiments") and name[0] != "."]
        return [*ALL_GROUPS, *filter(self.options, own)]

    def options(self, group: str, primary: str | None = None) -> list[str]:
        with self.loader.active():
            return RUNNERS.get(group) or self.loader.files(primary or self.primary).get_group_options(group)

    def chooses_option(self, line: str, with_primary: bool = True) -> bool:
        """Whether an override is of a group. As in Hydra, `optimizer={lr:0.1}` is of values."""
        group = key_of(line).partition("@")[0]
        if (group, with_primary) not in self._is_group and group and "." not in group:
            with self.loader.active():
                files = self.loader.files(self.primary if with_primary else DEFAULTS)
                self._is_group[group, with_primary] = files.group_exists(group) and not UNUSED_GROUP.match(group)
        return self._is_group.get((group, with_primary), False) and not sets_dict(line)

    def config(self, lines: Sequence[str], base: RunConfig | None = None, with_primary: bool = True) -> RunConfig:
        """The defaults with these overrides, or a saved config with them. No primary config alters a saved one."""
        lines = [normalise(line) for line in lines]
        tree = self.tree(lines, base, with_primary)
        config = finish(tree)
        self.review(lines, Review(tree))
        typed = set(re.findall(r"[\w.]+", " ".join(lines)))
        trust_typed(target for target in targets_in(config.model_dump()) if not base or target in typed)
        if not base or chooses_weights(key for line in lines for key in keys_set_by(line)):
            allow_downloads([config])
        return unpinned(config, base) if base else config

    def option(self, group: str, name: str, lines: Sequence[str]) -> RunConfig:
        """tsr's defaults with one option, which may refer to the own keys of the config that `lines` give."""
        values: Any = OmegaConf.to_container(self.tree([normalise(line) for line in lines]))
        tree = self.tree([f"{group}={name}"], with_primary=False)
        tree.merge_with({key: value for key, value in values.items() if is_own(str(key))})
        config = finish(tree)
        trust_typed(targets_in(getattr(config, group)))
        return config

    def tree(self, lines: Sequence[str], base: RunConfig | None = None, with_primary: bool = True) -> DictConfig:
        """The unresolved config, with the user's own keys, and what tsr keeps of `hydra`."""
        with_primary = with_primary and not base
        groups, values = self.split(lines, with_primary)
        if base:
            tree = self._from_saved(base, groups)
        else:
            tree = self._compose(groups, with_primary)
            self._require_chosen(tree)
        tree.hydra.job.override_dirname = literal(",".join(sorted(line for line in lines if not is_runner(line))))
        first = [line for line in values if key_of(line) == "init_from" or is_own(key_of(line))]
        apply(tree, first)
        if "init_from" in map(key_of, first) or not base:
            _start_from(tree, base, [key_of(line) for line in groups])
        apply(tree, [line for line in values if line not in first])
        settle_size(tree)
        return tree

    def runners(self, lines: Sequence[str]) -> dict[str, Any]:
        """The sweeper and the launcher. A sweep may yet fill a `???` or choose a group, so those are not judged."""
        groups, values = self.split(lines, with_primary=True)
        tree = self._compose(groups, with_primary=True)
        own = [f"++{line.lstrip('+')}" for line in values if is_own(key_of(line)) and not line.startswith("~")]
        apply(tree, [*own, *filter(is_runner, values)])
        return {key: resolved(tree, f"hydra.{key}") for key in ("sweeper", "launcher", "choices", "multirun")}

    def review(self, lines: Sequence[str], review: Review) -> None:
        """Refuse an override that would have no effect. Note such keys of YAML files, once."""
        if (unused := review.unused(lines)) and not _noted():
            _noted().extend(unused)
            log.warning("tsr does not use these keys of your configs, and ignores them: %s.", listed(unused, most=20))

    def _require_primary(self, name: str) -> None:
        if found := [path for folder in self.folders if (path := folder / f"{name}.yaml").is_file()]:
            refuse_saved(found[0])
        with self.loader.active():
            if self.loader.repository.config_exists(name):
                return
            known = self.loader.repository.get_group_options("")
        refuse_saved(Path(f"{name}.yaml"))
        hint = suggest(name, known) if self.folders else "Name its folder with --config-dir."
        raise InputError(f"--config-name is {name}, but no --config-dir holds {name}.yaml. {hint}")

    def split(self, lines: Sequence[str], with_primary: bool) -> tuple[list[str], list[str]]:
        """The overrides of groups, in the form that Hydra takes, and those of values."""
        groups = [line for line in lines if self.chooses_option(line, with_primary)]
        values = [line for line in lines if line not in groups]
        for line in values:
            refuse_hydra_keys(line)
        groups = last_of_each(groups, gives_way=lambda line: not line.startswith("+"))
        return [re.sub(r"(?i)=null$", "=[]", line) for line in groups], values

    def _compose(self, groups: Sequence[str], with_primary: bool) -> DictConfig:
        primary = self.primary if with_primary else DEFAULTS
        if (primary, *groups) not in self._composed:
            if primary == PRIMARY and not any(key[0] == PRIMARY for key in self._composed):
                self._note_saved()
            for line in groups:
                self._require_options(line, primary)
            with self.loader.active():  # a multirun lets a group stay `???`
                composed = self.loader.load_configuration(primary, list(groups), RunMode.MULTIRUN)
            self._composed[(primary, *groups)] = pickle.dumps(as_tree(composed))
        return pickle.loads(self._composed[(primary, *groups)])

    def _note_saved(self) -> None:
        for path in filter(is_saved, (folder / f"{PRIMARY}.yaml" for folder in self.folders)):
            log.info("passing over %s, a saved config. To train that, use tsr reproduce.", path)

    def _require_options(self, line: str, primary: str) -> None:
        if parse(line).is_sweep_override():
            raise InputError(f"'{line}' gives several values. To sweep over them, use tsr train -m.")
        group, value = key_of(line).partition("@")[0], [] if line.startswith("~") else value_of(line)
        for option in map(str, value if isinstance(value, list) else [value]):
            with self.loader.active():
                exists = self.loader.files(primary).config_exists(f"{group}/{option}") or "${" in option
            if not (option in RUNNERS[group] if group in RUNNERS else exists):
                known = self.options(group, primary)
                raise InputError(f"unknown option '{group}={option}'. {suggest(option, known, prefix=f'{group}=')}")

    def _require_chosen(self, tree: DictConfig) -> None:
        for group, name in tree.hydra.runtime.choices.items_ex(resolve=False):
            if name == MISSING:
                remedy = f"Add {group}=OPTION, one of: {', '.join(self.options(group.partition('@')[0]))}."
                raise MissingValueError(f"'{group}' is ???, so it needs an option. {remedy}")

    def _from_saved(self, base: RunConfig, groups: Sequence[str]) -> DictConfig:
        tree = OmegaConf.create(literal(base.model_dump()) | {"hydra": plain_hydra_node()})
        tree.hydra.runtime.choices = "${choices}"
        for group in dict.fromkeys(map(key_of, groups)):
            if group == "experiment":
                raise InputError(
                    "an experiment cannot be laid over a saved config. Override its groups, or use tsr train."
                )
            if group not in GROUPS:
                raise InputError(f"'{group}' cannot be chosen for a saved config. Override values, or use tsr train.")
            fresh: Any = OmegaConf.to_container(self._compose(groups, with_primary=False))
            section, choice = fresh.get(group) or {}, fresh["choices"][group]
            if all(line.startswith("+") for line in groups if key_of(line) == group):  # +callbacks=[a] adds
                section = literal(base.model_dump()[group]) | section
                names = f"{base.choices.get(group) or 'none'},{choice or 'none'}"
                choice = literal(label(re.findall(r"[^][,]+", names)))
            kept = literal(base.data.model_dump(include=set(RUN_DATA_KEYS))) if group == "data" else {}
            tree[group], tree.choices[group] = section | kept, choice
            tree.merge_with({key: value for key, value in fresh.items() if is_own(str(key))})
        return tree


def _start_from(tree: DictConfig, base: RunConfig | None, chosen: list[str]) -> None:
    """Pin `init_from`, and take over the source's network and input, but for the groups that the user chose."""
    with own_resolvers(), config_errors():
        source = tree.get("init_from")
    values: dict[str, Any] = {"init_hash": None} if base else {}
    if isinstance(source, str):
        from tsr.config.init_from import inherited, pinned  # imports torch

        if OmegaConf.is_interpolation(tree, "init_from"):  # pinning it would hide which keys it uses
            written: Any = OmegaConf.to_container(tree)
            tree.hydra.init_from = written["init_from"]
        values = pinned(source)
        if not (base and values["init_from"] == base.init_from):
            if source == SHIPPED_MODEL and tree.choices.get("model") == "signnet":  # so that it can be swept
                chosen = [group for group in chosen if group != "model"]
            values |= inherited(values["init_from"], chosen)
    if (model := values.get("model")) and model.get("_target_") == OmegaConf.select(tree, "model._target_"):
        # It says how to train the network, and not what that is, so the config's own holds.
        values["model"] = model | {key: tree.model[key] for key in tree.model if key == "freeze"}
    for key, value in literal(values).items():
        OmegaConf.update(tree, key, value, merge=False)
