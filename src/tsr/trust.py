"""Which code, beside tsr's components, the configs of this call may name.

The user gives consent in three ways: a folder with --config-dir, a module with --trust, or by typing a `_target_`.
"""

import importlib
import importlib.util
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tsr.errors import InputError
from tsr.imports import NO_SOURCE, source_files
from tsr.reimport import forget_users_modules, import_anew
from tsr.scope import call_scope, once_per_call

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
# Configs may name these without consent, so typing one need not be remembered.
ALWAYS = ("tsr", "albumentations", "torch.optim")


@dataclass
class Trust:
    folders: list[Path] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)  # with all that is in them
    typed: list[str] = field(default_factory=list)  # single targets
    downloads: set[str] = field(default_factory=set)  # the backbones whose weights may be fetched

    def flags(self, with_typed: bool = False) -> list[str]:
        """The arguments that give another command the same consent."""
        names = [*self.modules, *(t for t in self.typed if with_typed and not within(t, self.modules))]
        pairs = [*(("--config-dir", str(folder)) for folder in self.folders), *(("--trust", name) for name in names)]
        return [word for pair in pairs for word in pair]

    def pass_on(self) -> None:
        """Give this call the consent of the command that it works for."""
        trust(self.folders, self.modules)
        trust_typed(self.typed)
        trusted().downloads.update(self.downloads)


@once_per_call
def trusted() -> Trust:
    return Trust()


def trust(folders: Iterable[Path] = (), modules: Iterable[str] = (), stay_importable: bool = False) -> None:
    """Until the call ends. The folders' modules are imported anew, so an edit between two calls counts."""
    for name in modules:
        if not all(map(str.isidentifier, name.split("."))):
            raise InputError(f"--trust is '{name}', but should name a module. For a folder, use --config-dir.")
        if name not in trusted().modules:
            trusted().modules.append(name)
            if stay_importable:  # in a user's program, which may have imported it before it was edited
                forget_users_modules(name)
    for folder in (folder.expanduser().resolve() for folder in folders):
        if not folder.is_dir():
            raise InputError(f"--config-dir is {folder}, which is not a folder.")
        if folder not in trusted().folders:
            import_anew(folder, trusted().folders, stay_importable)
            trusted().folders.append(folder)


@contextmanager
def trusting(folders: Folders, modules: str | Iterable[str], stay_importable: bool = False) -> Iterator[None]:
    """The scope of a call from Python, whose arguments may each be one value or several."""
    folders = [folders] if isinstance(folders, str | os.PathLike) else folders or []
    with call_scope():
        trust(map(Path, folders), [modules] if isinstance(modules, str) else modules or [], stay_importable)
        yield


def trust_typed(targets: Iterable[str]) -> None:
    for target in targets:
        if not (within(target, ALWAYS) or target in trusted().typed or is_in_trusted_folder(target)):
            trusted().typed.append(target)


def has_consent(target: str) -> bool:
    """For code outside the trusted folders."""
    return within(target, trusted().modules) or is_named(target)


def is_named(target: str) -> bool:
    """Whether the user has written this very target: in the command, or in a YAML file of a trusted folder."""
    consent = trusted()
    return target in (*consent.typed, *consent.modules) or any(target in _written_in(f) for f in consent.folders)


def is_in_trusted_folder(module: str) -> bool:
    top, *below = module.split(".")
    if not trusted().folders or top == "__main__" or not top.isidentifier() or NO_SOURCE & {top, *below}:
        return False  # a store in the folder holds copies of code, which may be someone else's
    found = None
    with suppress(ValueError):  # it was made in memory
        found = importlib.util.find_spec(top)
    places = [] if found is None else found.submodule_search_locations or [found.origin or ""]
    return bool(places) and all(Path(place).parent in trusted().folders for place in places)


def resume_command(run_id: str) -> str:
    return shlex.join(["tsr", "resume", run_id, *trusted().flags(with_typed=True)])


def within(name: str, packages: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def targets_in(value: Any) -> Iterator[str]:
    """Each `_target_` in a config, at any depth."""
    if isinstance(value, Mapping) and isinstance(target := value.get("_target_"), str):
        yield target
    for member in value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ():
        yield from targets_in(member)


@once_per_call
def _written_in(folder: Path) -> set[str]:
    """A saved config that lies in the folder is not the user's writing, and gives no consent."""
    import yaml

    targets: set[str] = set()
    for path in source_files(folder, ".yaml").values():
        with suppress(OSError, yaml.YAMLError, RecursionError):
            content = path.read_bytes()
            if b"_target_" in content and not _is_saved(document := yaml.compose(content, yaml.SafeLoader)):
                targets |= set(_target_nodes(document, set()))
    return targets


def _is_saved(document: Any) -> bool:
    return document.id == "mapping" and any(key.value in ("format", "choices") for key, _ in document.value)


def _target_nodes(node: Any, seen: set[int]) -> Iterator[str]:
    """On YAML's own nodes, where an alias costs nothing. A sweep's `x._target_: a,b` names two."""
    if id(node) in seen or node.id == "scalar":
        return
    seen.add(id(node))
    for key, value in node.value if node.id == "mapping" else ((None, member) for member in node.value):
        if key and value.id == key.id == "scalar" and key.value.endswith("_target_"):
            yield from map(str.strip, value.value.split(","))
        yield from _target_nodes(value, seen)
