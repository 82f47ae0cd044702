"""Importing the user's modules anew for one call, and giving the program its own back afterwards."""

import importlib
import importlib.util
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType

from tsr.imports import INSTALLED
from tsr.scope import when_call_ends

NEVER = {"__main__", "__mp_main__", "tsr", "pytorch_lightning", "lightning_fabric", "torchmetrics", "albumentations"}


class KeptPath(str):
    """An entry of `sys.path` that an earlier call left for its model, which may import more as it runs."""


def import_anew(folder: Path, earlier: Collection[Path], stay: bool) -> None:
    """The folder follows the installed packages and the `earlier` ones, and precedes the working directory."""
    others = [entry for entry in _nearby_entries() if Path(entry).resolve() not in earlier]
    places = {folder, *(Path(entry).resolve() for entry in others)}
    path, modules = list(sys.path), _take_modules(places)
    sys.path[:] = [*(entry for entry in path if entry not in others), str(folder), *others]
    importlib.invalidate_caches()

    def undo() -> None:
        added = [entry for entry in sys.path if entry not in (*path, str(folder))]  # by the user's code
        sys.path[:] = [*path, *added, *([KeptPath(folder)] if stay and str(folder) not in path else [])]
        if not stay:
            _take_modules(places)
        sys.modules.update(modules)

    when_call_ends(undo)


def forget_users_modules(name: str) -> None:
    """Until the call ends, those beside the script and beside this module, unless it is an installed one."""
    top, homes = name.partition(".")[0], []
    with suppress(ValueError):  # it was made in memory
        homes = _homes(importlib.util.find_spec(top))
    if top not in sys.stdlib_module_names and not any(INSTALLED & set(home.parts) for home in homes):
        modules = _take_modules({*homes, *(Path(entry).resolve() for entry in _nearby_entries())})
        when_call_ends(lambda: sys.modules.update(modules))


def _nearby_entries() -> list[str]:
    """Those of `sys.path` for the working directory, the script's folder, and models that were loaded."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    nearby = {Path.cwd().resolve(), Path(script).resolve().parent if script else None}
    return [
        entry
        for entry in sys.path
        if isinstance(entry, KeptPath) or (Path(entry).resolve() in nearby and Path(entry).name not in INSTALLED)
    ]


def _take_modules(folders: set[Path]) -> dict[str, ModuleType]:
    """Remove from `sys.modules` those that were imported from these folders. Compiled ones cannot be imported twice."""
    specs = {name: getattr(module, "__dict__", {}).get("__spec__") for name, module in sys.modules.copy().items()}
    compiled = {
        name.partition(".")[0] for name, spec in specs.items() if spec and type(spec.loader) is ExtensionFileLoader
    }
    tops = {name for name, spec in specs.items() if "." not in name and folders.intersection(_homes(spec))}
    tops -= NEVER | compiled
    return {name: sys.modules.pop(name) for name in specs if name.partition(".")[0] in tops}


def _homes(spec: ModuleSpec | None) -> list[Path]:
    """The folders in which a top-level module lies. A built-in one has none."""
    places = spec and (spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
    return [Path(place).parent.resolve() for place in places or ()]
