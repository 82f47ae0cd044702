"""From the `data` section to sets of signs, and finding a saved run's data again."""

import json
import logging
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from tsr.components import Kind, build
from tsr.data.signset import Splits
from tsr.data.split import with_validation
from tsr.errors import InputError
from tsr.files import moved_here
from tsr.runs.config import DataConfig, RunConfig

log = logging.getLogger(__name__)
SOURCE = Kind("a data source", ("tsr.data.sources",))


class DataChangedError(InputError):
    """Data was found, but not the data that a config was saved with. `config` points at what was found."""

    def __init__(self, message: str, config: RunConfig) -> None:
        super().__init__(message)
        self.config = config


def load_source(data: DataConfig) -> Splits:
    """The splits as the source has them."""
    return _source(json.dumps(data.source), data.size)


def load_splits(data: DataConfig) -> Splits:
    return _splits(json.dumps(data.source), data.size, data.val_share, data.fold, data.folds, data.split_seed)


# The last result stays in memory, where a sweep's forked trials find it.
@lru_cache(maxsize=1)
def _source(source: str, size: int) -> Splits:
    splits = build(json.loads(source), SOURCE, "data", size=size)
    for note in splits.notes:
        log.warning(note)
    return splits


@lru_cache(maxsize=1)
def _splits(source: str, size: int, share: float | None, fold: int | None, folds: int, seed: int) -> Splits:
    return with_validation(_source(source, size), share, fold, folds, seed)


def find_data(config: RunConfig) -> RunConfig:
    """The config, with its root pointed at the data that has its fingerprint."""
    if config.data.fingerprint is None:
        return config
    other, failure = None, None
    for candidate in _candidates(config):
        try:
            if load_splits(candidate.data).fingerprint == config.data.fingerprint:
                if candidate.data.root != config.data.root:
                    log.info("found the run's data in %s", candidate.data.root)
                return candidate
            other = other or candidate
        except InputError as error:
            failure = failure or error
    if other:
        where = other.data.root or "tsr's source"
        raise DataChangedError(f"the data in {where} is not the data of this run. Set TSR_DATA to its copy.", other)
    raise InputError(f"{failure} Set TSR_DATA to a copy of the run's data.")


def _candidates(config: RunConfig) -> Iterator[RunConfig]:
    """The saved root, TSR_DATA, and wherever the root lies if it moved with the working directory."""
    if "root" not in config.data.source:
        yield config
        return
    saved, named = config.data.root, os.environ.get("TSR_DATA")
    places = [saved, named, *moved_here(Path(saved))] if isinstance(saved, str) else [named]
    roots = [str(Path(place).expanduser().resolve()) for place in places if place]
    for root in dict.fromkeys(roots if saved else [*roots, None]):  # a download is the last resort
        yield config.changed("data", root=root)
