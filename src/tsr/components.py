"""Building the object that a `_target_` names, without letting a config run arbitrary code."""

import importlib
import importlib.util
import inspect
import re
import shlex
import sys
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError

from tsr.errors import InputError, TsrError, one_line, suggest

Spec = dict[str, Any]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]

trusted_folders: list[Path] = []


@dataclass(frozen=True)
class Kind:
    """What may stand in one place of a config: public members of `packages`, or the user's trusted code."""

    name: str
    packages: tuple[str, ...]
    base: type | tuple[type, ...] | None = None  # None admits functions too: only for packages that hold nothing else


def trust(folder: Path) -> None:
    """Let configs name the Python code in a folder that the user chose."""
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"--config-dir is {folder}, which is not a folder.")
    if folder not in trusted_folders:
        trusted_folders.append(folder)
        sys.path.append(str(folder))


def resume_command(run_id: str) -> str:
    """With the folders that this command trusts."""
    return shlex.join(["tsr", "resume", run_id, *(word for f in trusted_folders for word in ("--config-dir", str(f)))])


def build(spec: Mapping[str, Any], kind: Kind, key: str, **given: Any) -> Any:
    """Call a spec's `_target_` with its settings, and with those of `given` that it asks for."""
    target = locate(spec, kind, key)
    parameters = inspect.signature(target).parameters
    named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    arguments = {name: value for name, value in given.items() if name in named}
    for name, value in spec.items():
        if name in arguments:
            raise InputError(f"'{key}.{name}' cannot be set: tsr provides it. Remove it.")
        if name in named:
            arguments[name] = _checked(target, name, value, key)
        elif name != "_target_":
            known = named.keys() - given.keys()
            raise InputError(f"unknown key '{key}.{name}'. {suggest(str(name), known, prefix=f'{key}.')}")
    for name, parameter in named.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise InputError(f"'{key}.{name}' is missing: {target.__name__} needs it.")
    try:
        return target(**arguments)
    except (TsrError, OSError):
        raise
    except Exception as error:
        if isinstance(cause := error.__cause__ or error, ValidationError):  # as albumentations checks its settings
            for name in spec.keys() & cause.errors()[0]["loc"][:1]:
                raise InputError(describe(cause, f"{key}.{name}")) from error
        if names := _causes(error, target, arguments, [name for name in spec if name != "_target_"]):
            settings = " and ".join(f"'{key}.{name}' is {spec[name]!r:.60}" for name in names)
            raise InputError(f"{settings}, which {target.__name__} refuses: {one_line(error)}") from error
        raise InputError(f"'{key}' cannot be built: {one_line(error)}") from error


def _causes(error: Exception, target: Callable[..., Any], arguments: dict[str, Any], settings: list[str]) -> list[str]:
    """The settings that a constructor refuses: those whose default cures it, or else those that its message gives."""
    parameters, message = inspect.signature(target).parameters, str(error)
    outcomes = {
        name: _complaint(target, {other: value for other, value in arguments.items() if other != name})
        for name in settings
        # A function may read or fetch data, and a failed allocation is no quicker the second time.
        if inspect.isclass(target)
        and not isinstance(error, RuntimeError | MemoryError)
        and parameters[name].default is not inspect.Parameter.empty
    }
    suspects = [name for name in settings if outcomes.get(name) != message]
    return (
        [name for name, outcome in outcomes.items() if outcome is None]
        or [name for name in suspects if re.search(rf"\b{name}\b", message, re.IGNORECASE)]
        or [name for name in suspects if message.rstrip(".").endswith(f" {arguments[name]}")]
    )


def _complaint(target: Callable[..., Any], arguments: dict[str, Any]) -> str | None:
    try:
        target(**arguments)
    except Exception as error:
        return str(error)
    return None


def locate(spec: Mapping[str, Any], kind: Kind, key: str) -> Callable[..., Any]:
    path = spec.get("_target_") if isinstance(spec, Mapping) else None
    if not isinstance(path, str) or not all(map(str.isidentifier, path.split("."))) or "." not in path:
        raise InputError(f"'{key}._target_' must name {kind.name}, as module.Name.")
    module_name, name = path.rsplit(".", 1)
    # Importing runs code too, so the module's name is judged first, and then the object that it yields.
    if not _admits(kind, module_name):
        raise InputError(
            f"'{key}._target_' is {path}, which is not {kind.name} that tsr knows. "
            "If it is code that you trust, name its folder with --config-dir."
        )
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(f"'{key}._target_': cannot import {module_name}: {one_line(error)}") from error
    if not hasattr(module, name):
        known = [other for other, value in vars(module).items() if _is_kind(value, kind)]
        raise InputError(f"'{key}._target_': there is no {path}. {suggest(name, known, prefix=f'{module_name}.')}")
    if not _is_kind(target := getattr(module, name), kind):
        raise InputError(f"'{key}._target_' is {path}, which is not {kind.name}.")
    return target


def describe(error: ValidationError, key: str) -> str:
    """Pydantic's first complaint, as a sentence about a config key."""
    first = error.errors()[0]
    if first["type"] == "missing":
        return f"'{key}' is missing a value."
    complaint = re.sub(r"^(Input|Value error,|Tuple|List) ", "", first["msg"]).partition(", unable")[0]
    return f"'{key}' is {first['input']!r:.200}, but {complaint}."


def _is_kind(target: Any, kind: Kind) -> bool:
    if not (inspect.isclass(target) or inspect.isfunction(target)):
        return False
    if _is_trusted(target.__module__):
        return True
    if target.__name__.startswith("_") or not _admits(kind, target.__module__):
        return False
    return kind.base is None or (inspect.isclass(target) and issubclass(target, kind.base))


def _admits(kind: Kind, module: str) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in kind.packages) or _is_trusted(module)


def _is_trusted(module: str) -> bool:
    top = module.partition(".")[0]
    found = importlib.util.find_spec(top) if trusted_folders and top != "__main__" else None
    places = [] if found is None else found.submodule_search_locations or [found.origin or ""]
    return bool(places) and all(Path(place).parent in trusted_folders for place in places)


def _checked(target: Callable[..., Any], name: str, value: Any, key: str) -> Any:
    adapter = _adapter(target, name)
    try:
        checked = adapter.validate_python(value) if adapter else value
    except ValidationError as error:
        raise InputError(describe(error, f"{key}.{name}")) from error
    if isinstance(value, bool) and not isinstance(checked, bool):
        raise InputError(f"'{key}.{name}' is {value}, but should be a number.")
    return checked


@cache
def _adapter(target: Callable[..., Any], name: str) -> TypeAdapter[Any] | None:
    """A validator for one argument, or None where its annotation is missing or is beyond pydantic."""
    try:
        hints = typing.get_type_hints(target.__init__ if inspect.isclass(target) else target, include_extras=True)
        return TypeAdapter(hints[name], config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
    except (KeyError, NameError, TypeError, PydanticUserError):
        return None
