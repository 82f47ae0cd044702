"""Resolving the interpolations of a composed config, and checking the result against the schema."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import (
    InterpolationResolutionError,
    InterpolationToMissingValueError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from tsr.config.references import is_own
from tsr.config.schema import RunConfig
from tsr.errors import InputError, one_line
from tsr.models.zoo import is_backbone
from tsr.scope import once_per_call

HYDRA_VALUES = "runtime.cwd, runtime.choices.GROUP, job.name, job.config_name and job.override_dirname"
OUTPUT_DIRS = ("runtime.output_dir", "run.dir", "sweep.dir", "sweep.subdir")
hydra_lock = threading.RLock()  # held while tsr's resolvers or singletons stand in for the program's


class MissingValueError(InputError):
    """A `???` is left."""


def finish(tree: DictConfig) -> RunConfig:
    """Resolve and validate. The user's own keys have then done their work, and are left out."""
    with own_resolvers(), config_errors():
        values = {key: plain(tree[key]) for key in map(str, tree) if key != "hydra" and not is_own(key)}
    data = values.get("data")
    if isinstance(data, dict) and isinstance(data.get("root"), str):
        data |= _anchored(data["root"], data.get("labels"))
    model = values.get("model")
    if isinstance(model, dict) and is_backbone(model) and isinstance(place := model.get("pretrained"), str) and place:
        with config_errors():  # a link keeps its name, which says that it leads to safetensors
            model["pretrained"] = str(Path(place).expanduser().absolute())
    return RunConfig.checked(values)


def resolved(tree: DictConfig, key: str) -> Any:
    with own_resolvers(), config_errors():
        return plain(OmegaConf.select(tree, key, throw_on_missing=True))


def plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True) if OmegaConf.is_config(node) else node


def _anchored(root: str, labels: object) -> dict[str, str | None]:
    """Paths that mean the same from any folder: the root absolute, and a label file below it if it lies there."""
    if not root:
        return {"root": None}
    with config_errors():
        folder = Path(root).expanduser().resolve()
    if not isinstance(labels, str) or ((folder / labels).is_relative_to(folder) and (folder / labels).is_file()):
        return {"root": str(folder)}
    table = Path(labels).expanduser().resolve()
    found = table.relative_to(folder).as_posix() if table.is_relative_to(folder) else str(table)
    return {"root": str(folder), "labels": found if table.is_file() else labels}


@contextmanager
def own_resolvers() -> Iterator[None]:
    """Hydra's resolvers, beside those that the program has registered. Afterwards it has just its own again."""
    with hydra_lock:
        theirs, BaseContainer._resolvers = BaseContainer._resolvers, dict(BaseContainer._resolvers)
        try:
            setup_globals()
            OmegaConf.register_new_resolver("hydra", _hydra_value, replace=True)
            OmegaConf.register_new_resolver("now", lambda pattern: _start_time().strftime(pattern), replace=True)
            yield
        finally:
            BaseContainer._resolvers = theirs


def _hydra_value(key: str, *, _root_: DictConfig) -> Any:
    """Hydra's own resolver reads a singleton. This one reads the config's `hydra` node."""
    if key in OUTPUT_DIRS:
        raise InterpolationResolutionError(
            f"tsr has no hydra:{key}, since a run's results go to its store. Leave this key out, and the files of "
            "Lightning's callbacks and loggers go to logs/RUN/. Or name a folder, such as ${hydra:runtime.cwd}/out"
        )
    if (value := OmegaConf.select(_root_, f"hydra.{key}", default=...)) is ...:
        raise InterpolationResolutionError(f"tsr has no hydra:{key}. It has {HYDRA_VALUES}")
    return value


@once_per_call
def _start_time() -> datetime:
    """As in Hydra, all trials of a sweep see one time."""
    return datetime.now().astimezone()


@contextmanager
def config_errors() -> Iterator[None]:
    try:
        yield
    except (MissingMandatoryValue, InterpolationToMissingValueError) as error:
        referred = str(error).partition("\n")[0].rpartition(": ")[2]
        key = error.full_key if isinstance(error, MissingMandatoryValue) else referred
        raise MissingValueError(f"'{key}' is ???, so it needs a value. Add {key}=VALUE.") from error
    except InterpolationResolutionError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        where = f"'{error.full_key}'" if error.full_key else "an interpolation"
        raise InputError(f"cannot resolve {where}: {cause}.") from error
    except RecursionError as error:
        raise InputError("cannot compose the config: a defaults list or an interpolation includes itself.") from error
    except (HydraException, OmegaConfBaseException, RuntimeError, ValueError, KeyError) as error:
        text = one_line(error if str(error) else error.__cause__ or error).partition(": ")[2]
        text = text.partition(" Config search path")[0].partition(" object_type")[0]
        raise InputError(f"cannot compose the config: {text}") from error
