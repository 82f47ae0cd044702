"""Finding the object that a `_target_` names, without letting a config run arbitrary code."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tsr.errors import InputError, one_line, suggest
from tsr.trust import has_consent, is_in_trusted_folder, is_named, within

# These hold functions that read, write and fetch. So even with consent, only classes of the right kind may be named.
STACK = ("tsr", "torch", "pytorch_lightning", "lightning_fabric", "torchmetrics", "albumentations")


@dataclass(frozen=True)
class Kind:
    """What may stand in one place of a config: public members of `packages`, or code that has the user's consent."""

    name: str
    packages: tuple[str, ...]
    base: type | tuple[type, ...] | None = None  # None admits functions too: only for packages that hold nothing else
    strict: bool = False  # whether the user's code, too, must give an instance of `base`
    anything_named: bool = False  # whether any target that the user wrote is admitted, as for an argument


def locate(spec: Mapping[str, Any], kind: Kind, key: str) -> Callable[..., Any]:
    path = spec.get("_target_") if isinstance(spec, Mapping) else None
    if not isinstance(path, str) or not all(map(str.isidentifier, path.split("."))) or "." not in path:
        raise InputError(f"'{key}._target_' must name {kind.name}, as module.Name.")
    module_name, name = path.rsplit(".", 1)
    if module_name == "__main__":
        raise InputError(f"'{key}._target_' is {path}, which no other process could import. Put {name} in a file.")
    if within(path, ["lightning.pytorch"]):
        ours = path.replace("lightning.pytorch", "pytorch_lightning", 1)
        raise InputError(f"'{key}._target_' is {path}, but tsr imports Lightning by its other name. Write {ours}.")
    # Importing runs code too, so the name is judged first, and then the object that it yields.
    named = kind.anything_named and is_named(path)
    if _is_standard(path) and not named:
        raise InputError(f"'{key}._target_' is {path}, which is not {kind.name} that tsr knows.")
    exports = any(within(package, [module_name]) for package in kind.packages)  # as torch.nn does its losses
    if not (exports or within(path, kind.packages) or is_in_trusted_folder(module_name) or has_consent(path)):
        raise InputError(
            f"'{key}._target_' is {path}, which is not {kind.name} that tsr knows. "
            f"If you trust that code, name its folder with --config-dir, or add --trust {module_name}."
        )
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == path.partition(".")[0]
        hint = ". If it is your own code, name its folder with --config-dir." * absent
        raise InputError(f"'{key}._target_': cannot import {module_name}: {one_line(error)}{hint}") from error
    if not hasattr(module, name):
        known = [other for other, value in vars(module).items() if _is_kind(value, kind, f"{module_name}.{other}")]
        offer = suggest(name, known or filter(str.istitle, vars(module)), prefix=f"{module_name}.")
        raise InputError(f"'{key}._target_': there is no {path}. {offer}")
    target = getattr(module, name)
    if not (callable(target) if named else _is_kind(target, kind, path)):
        may_be = isinstance(kind.base, type) and inspect.isclass(target) and issubclass(target, kind.base)
        hint = f" that tsr knows. If you trust it, add --trust {path}" * (may_be and not has_consent(path))
        raise InputError(f"'{key}._target_' is {path}, which is not {kind.name}{hint}.")
    return target


def _is_kind(target: Any, kind: Kind, path: str) -> bool:
    if not (inspect.isclass(target) or inspect.isfunction(target)):
        return False
    home = target.__module__ or ""
    if is_in_trusted_folder(home):
        return True
    if target.__name__.startswith("_") or _is_standard(home):
        return False
    fits = kind.base is not None and inspect.isclass(target) and issubclass(target, kind.base)
    if within(home, kind.packages):
        return fits or kind.base is None
    same_package = home.partition(".")[0] == path.partition(".")[0]  # and not something that the module imported
    return has_consent(path) and (fits or (same_package and not within(home, STACK)))


def _is_standard(path: str) -> bool:
    return path.partition(".")[0] in sys.stdlib_module_names and not is_in_trusted_folder(path)
