"""Building the object that a `_target_` names, from settings that are checked against its signature."""

import inspect
import re
import typing
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError

from tsr.errors import InputError, TsrError, blame, one_line, suggest
from tsr.scope import once_per_call
from tsr.targets import Kind, locate
from tsr.trust import ALWAYS, within

Spec = dict[str, Any]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]

# Hydra's own keys. Settings always arrive as plain lists and dicts, whatever `_convert_` says.
SPECIAL = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_")
# Their **kwargs swallow a misspelt key.
CARELESS = ("tsr", "albumentations", "torch")


def build(spec: Mapping[str, Any], kind: Kind, key: str, **given: Any) -> Any:
    """Call a spec's `_target_` with its settings, and with those of `given` that it asks for.

    That is also what `_partial_: true` asks for: tsr makes the call that supplies the rest.
    """
    built = _call(locate(spec, kind, key), spec, key, given)
    if kind.strict and isinstance(kind.base, type) and not isinstance(built, kind.base):
        base = f"{kind.base.__module__.partition('.')[0]}'s {kind.base.__name__}"
        raise InputError(f"'{key}' should be {kind.name}, derived from {base}, and is a {type(built).__name__}.")
    return built


def build_all(section: Spec, kind: Kind, key: str, usual: Spec | None = None, **given: Any) -> dict[str, Any]:
    """A section's objects, by their keys. The `usual` settings are defaults, for each target that takes them."""
    built = {}
    for place, spec in specs_in(section, key).items():
        taken = parameters_of(locate(spec, kind, place))
        defaults = {name: value for name, value in (usual or {}).items() if name in taken}
        built[place] = build(defaults | spec, kind, place, **given)
    return built


def specs_in(section: Spec, key: str) -> dict[str, Spec]:
    """By their config keys. A section maps names to specs, or is itself one. A name with null stands for none."""
    specs = {key: section} if "_target_" in section else {f"{key}.{name}": spec for name, spec in section.items()}
    return {place: spec for place, spec in specs.items() if spec}


def parameters_of(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those that have a name of their own."""
    return {name: p for name, p in _signature(target).items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _signature(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        # An annotation may name what only a type checker imports.
        return inspect.signature(target, annotation_format=Format.FORWARDREF).parameters
    except ValueError:  # it is written in C, and checks its own arguments
        return inspect.signature(lambda *arguments, **settings: None).parameters


def _call(target: Callable[..., Any], spec: Mapping[str, Any], key: str, given: Spec, later: bool = False) -> Any:
    named, settings = parameters_of(target), {name: value for name, value in spec.items() if name not in SPECIAL}
    if not isinstance(positional := spec.get("_args_", []), list):
        raise InputError(f"'{key}._args_' should be a list.")
    if within(spec["_target_"], ALWAYS):  # any file may name these, so each setting is plain, named and checked
        if positional:
            raise InputError(f"'{key}._args_' cannot be used with {target.__name__}. Give each setting its name.")
    elif spec.get("_recursive_", True):
        settings = {name: _with_objects(value, f"{key}.{name}") for name, value in settings.items()}
        positional = _with_objects(positional, f"{key}._args_")
    takes_any = any(p.kind == p.VAR_KEYWORD for p in _signature(target).values())
    arguments = {name: value for name, value in given.items() if name in named}
    for name, value in settings.items():
        if name in arguments:
            raise InputError(f"'{key}.{name}' cannot be set: tsr provides it. Remove it.")
        if name not in named and (not takes_any or within(target.__module__ or "", CARELESS)):
            known = named.keys() - given.keys()
            raise InputError(f"unknown key '{key}.{name}'. {suggest(str(name), known, prefix=f'{key}.')}")
        arguments[name] = _checked(target, name, value, key)
    if later:
        return partial(target, *positional, **arguments)
    for name, parameter in list(named.items())[len(positional) :]:
        if name not in arguments and parameter.default is parameter.empty:
            raise InputError(f"'{key}.{name}' is missing: {target.__name__} needs it.")
    try:
        return target(*positional, **arguments)
    except TsrError, OSError:
        raise
    except Exception as error:
        if isinstance(cause := error.__cause__ or error, ValidationError):  # as albumentations checks its settings
            for name in spec.keys() & cause.errors()[0]["loc"][:1]:
                raise InputError(describe(cause, f"{key}.{name}")) from error
        if not positional and (names := _causes(error, target, arguments, list(settings))):
            found = " and ".join(f"'{key}.{name}' is {spec[name]!r:.60}" for name in names)
            raise InputError(f"{found}, which {target.__name__} refuses: {one_line(error)}") from error
        raise InputError(f"'{key}' cannot be built: {one_line(error)}") from error


def _with_objects(value: Any, key: str) -> Any:
    """A setting in which each `_target_` is built. With `_partial_: true` it is left for the component to call."""
    if isinstance(value, list):
        return [_with_objects(member, f"{key}.{index}") for index, member in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    if "_target_" not in value:
        return {name: _with_objects(member, f"{key}.{name}") for name, member in value.items()}
    return _call(locate(value, _argument(), key), value, key, {}, later=bool(value.get("_partial_")))


def _argument() -> Kind:
    from torch import nn

    return Kind("a torch layer", ("torch.nn",), nn.Module, anything_named=True)


def _causes(error: Exception, target: Callable[..., Any], arguments: dict[str, Any], settings: list[str]) -> list[str]:
    """The settings that a constructor refuses: those whose default cures it, or else those that its message gives."""
    parameters, message = parameters_of(target), str(error)
    outcomes = {
        name: _complaint(target, {other: value for other, value in arguments.items() if other != name})
        for name in settings
        # A function may read or fetch data, and a failed allocation is no quicker the second time.
        if inspect.isclass(target)
        and not isinstance(error, RuntimeError | MemoryError)
        and (name not in parameters or parameters[name].default is not inspect.Parameter.empty)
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


def describe(error: ValidationError, key: str) -> str:
    """Pydantic's first complaint, as a sentence about a config key."""
    first = error.errors()[0]
    if first["type"] == "missing":
        return f"'{key}' is missing a value."
    complaint = re.sub(r"^(Input|Value error,|Tuple|List) ", "", first["msg"]).partition(", unable")[0]
    return f"'{key}' is {first['input']!r:.200}, but {complaint}."


def _checked(target: Callable[..., Any], name: str, value: Any, key: str) -> Any:
    adapter = _adapter(target, name)
    try:
        checked = adapter.validate_python(value) if adapter else value
    except ValidationError as error:
        if "instance of Tensor" in str(error) and isinstance(value, list):  # as the class weights of torch's losses are
            import torch

            with blame(f"{key}.{name}", "should be a list of numbers"):
                return torch.tensor(value, dtype=torch.float32)
        raise InputError(describe(error, f"{key}.{name}")) from error
    if isinstance(value, bool) and not isinstance(checked, bool):
        raise InputError(f"'{key}.{name}' is {value}, but should be a number.")
    return checked


@once_per_call
def _adapter(target: Callable[..., Any], name: str) -> TypeAdapter[Any] | None:
    """A validator for one argument, or None where its annotation is missing or is beyond pydantic."""
    try:
        hints = typing.get_type_hints(target.__init__ if inspect.isclass(target) else target, include_extras=True)
        return TypeAdapter(hints[name], config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
    except AttributeError, KeyError, NameError, TypeError, PydanticUserError:
        return None
