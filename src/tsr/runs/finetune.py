"""Starting from a trained model."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from omegaconf import DictConfig

from tsr.errors import InputError
from tsr.files import moved_here
from tsr.inference.classifier import Classifier
from tsr.runs.artifacts import MODEL
from tsr.runs.config import literal
from tsr.tracking.record import TRAINING
from tsr.tracking.store import open_store


@cache
def pin(source: str) -> str:
    """The absolute path of a model file, or the full id of a run: `latest` would mean another run next time."""
    path = Path(source).expanduser()
    for place in [path, *(moved_here(path) if path.is_absolute() else [])]:
        if place.is_file():
            return str(place.resolve())
    if not source.isalnum():
        raise InputError(f"'init_from' is {source}, which is neither a file nor a run id.")
    return open_store().find(source, TRAINING).id


@cache
def load_model(source: str) -> Classifier:
    pinned = pin(source)
    if Path(pinned).is_absolute():
        return Classifier.from_file(Path(pinned))
    return Classifier.from_bytes(open_store().run(pinned).read(MODEL), f"the model of {source}")


def inherit(tree: DictConfig, source: str, overridden: Sequence[str]) -> None:
    """Give a config the source's network and input, but for the groups that the user chose."""
    blueprint = load_model(source).blueprint
    tree.scaling, tree.data.size = blueprint.scaling, blueprint.size
    tree.data.seen_by = None if Path(source).is_absolute() else source
    for group in {"model", "preprocessing"} - set(overridden):
        tree[group], tree.choices[group] = literal(getattr(blueprint, group)), blueprint.choices.get(group)
