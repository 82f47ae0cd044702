"""Starting from a trained model. A run is known by its id, and a file or the shipped model by its content."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tsr.config.backbone import pin_pretrained, pretrained_file
from tsr.config.schema import SHIPPED_MODEL, RunConfig
from tsr.errors import InputError
from tsr.files import file_hash, moved_here
from tsr.inference.classifier import Classifier
from tsr.inference.model_file import MAX_BYTES
from tsr.inference.recogniser import SHIPPED
from tsr.migrations import SAME_CLASSIFIER, UNRECORDED
from tsr.scope import once_per_call
from tsr.tracking.artifacts import MODEL
from tsr.tracking.record import TRAINING
from tsr.tracking.run import Run
from tsr.tracking.store import open_store

log = logging.getLogger(__name__)
EARLIER_SHIPPED = Path("shipped.safetensors")  # where a run finds the model of the release that it was made with


class SourceChangedError(InputError):
    """The file that a config starts from has been replaced. `config` starts from the new one."""

    def __init__(self, message: str, config: RunConfig) -> None:
        super().__init__(message)
        self.config = config


@once_per_call
def pin(source: str) -> str:
    """The absolute path of a model file, or the full id of a run: `latest` would mean another run next time."""
    if source == SHIPPED_MODEL:
        return source
    path = Path(os.path.expanduser(source))  # noqa: PTH111  # Path's raises an error for an unknown user
    if path.is_file():
        return str(path.resolve())
    return find_run(source, f"'init_from' is {source}, which is neither a file nor a run.").id


def find_run(reference: str, refusal: str) -> Run:
    """The training run that a word means where it could also be a path, but no such file exists."""
    if re.search(r"[/\\]|\.(ya?ml|safetensors)$", reference):
        raise InputError(refusal)
    try:
        store = open_store()
    except InputError as error:
        raise InputError(f"{refusal.rstrip('.')}: {error}") from error
    return store.find(reference, TRAINING)


def pinned(source: str) -> dict[str, Any]:
    """The keys of a config that starts from this source."""
    place = pin(source)
    load_model(place)  # a file that is no model is refused before all of it is read
    return {"init_from": place, "init_hash": _file_hash(file) if (file := _file_of(place)) else None}


def _file_of(place: str) -> Path | None:
    """Of a pinned source. A run has none."""
    return SHIPPED if place == SHIPPED_MODEL else Path(place) if Path(place).is_absolute() else None


@once_per_call
def load_model(source: str) -> Classifier:
    place, threads = pin(source), torch.get_num_threads()
    torch.set_num_threads(1)  # a process that has started OpenMP's threads cannot fork safely
    try:
        if file := _file_of(place):
            return Classifier.from_file(file)
        return Classifier.from_bytes(open_store().run(place).read(MODEL), f"the model of {source}")
    finally:
        torch.set_num_threads(threads)


def inherited(source: str, overridden: Sequence[str]) -> dict[str, Any]:
    """The keys that give a config the source's network and input, but for the `overridden` groups."""
    blueprint = load_model(source).blueprint
    values: dict[str, Any] = {"scaling": blueprint.scaling, "data.size": blueprint.size}
    values["data.seen_by"] = None if _file_of(source) else source
    for group in {"model", "preprocessing"} - set(overridden):
        values |= {group: getattr(blueprint, group), f"choices.{group}": blueprint.choices.get(group)}
    return values


def find_source(config: RunConfig) -> RunConfig:
    """A saved config, pointed at the file that has its `init_hash`, which may have moved with the project."""
    if not config.init_from:
        if (found := pin_pretrained(config)).init_hash != config.init_hash and config.init_hash:
            message = f"the pretrained weights in {pretrained_file(config)} are not those that this run started from."
            raise SourceChangedError(f"{message} Put the old file back.", found)
        return found
    saved, wanted = config.init_from, config.init_hash
    if not (wanted and (path := _file_of(saved))):
        return config.model_copy(update=pinned(saved))
    for place in map(str, [saved, *([EARLIER_SHIPPED] if saved == SHIPPED_MODEL else moved_here(path))]):
        file = _file_of(place) or Path(place).resolve()
        if file.is_file() and wanted == UNRECORDED:
            _warn_unchecked(file)
        if file.is_file() and wanted in (UNRECORDED, _file_hash(file)):
            return config.model_copy(update=pinned(place))
    if saved == SHIPPED_MODEL and wanted in SAME_CLASSIFIER and not config.photos:  # it takes nothing else
        return config.model_copy(update=pinned(saved))
    if not path.is_file():
        raise InputError(f"'init_from' is {path}, which is gone. Put that file there, or in the working directory.")
    message = f"'init_from' is {saved}, which has been replaced since this run was set up. Put the old file back."
    if saved == SHIPPED_MODEL:
        message = (
            "this run started from the shipped model of another release of tsr. "
            f"With that release, run here: tsr export --out {EARLIER_SHIPPED}."
        )
    raise SourceChangedError(message, config.model_copy(update=pinned(saved)))


@once_per_call
def _file_hash(file: Path) -> str | None:
    """Cached as the model is, so that both stay those of one file."""
    return file_hash(file) if file.stat().st_size <= MAX_BYTES else None


@once_per_call
def _warn_unchecked(place: Path) -> None:
    log.warning("starting from %s. tsr 0.1.0 saved no hash, so that may not be the file that the run had.", place)
