"""From the `data` section to sets of signs, and finding a saved run's data again."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tsr.components import Spec, build, parameters_of
from tsr.config.schema import DataConfig, RunConfig
from tsr.data.scenes import SceneSet
from tsr.data.signset import Splits, origins_of
from tsr.data.split import with_validation
from tsr.data.subset import Classes, class_ids, with_classes, with_fraction
from tsr.errors import InputError
from tsr.files import moved_here
from tsr.folders import cache_folder
from tsr.runs.held_out import History
from tsr.runs.image_list import ImageList, as_listed, from_csv, image_list
from tsr.scope import last_per_call, once_per_call
from tsr.targets import Kind, locate
from tsr.tracking.artifacts import CONFIG, IMAGES
from tsr.tracking.client import StoreError
from tsr.tracking.record import Tag
from tsr.tracking.run import Run
from tsr.tracking.store import open_store

log = logging.getLogger(__name__)
SOURCE = Kind("a data source", ("tsr.data.sources",))


class DataChangedError(InputError):
    """Data was found, but not the data that a config was saved with. `config` points at what was found."""

    def __init__(self, message: str, config: RunConfig) -> None:
        super().__init__(message)
        self.config = config


class RunGoneError(InputError):
    """The run that another was fine-tuned from is not in the store, or has lost its files."""


def load_source(data: DataConfig) -> Splits:
    """The splits as the source has them."""
    return _source(json.dumps(data.source), data.size, data.scenes)


def load_splits(data: DataConfig) -> Splits:
    """A saved config gets the splits of its run's list where drawing them gives others, as after adding an image."""
    choice = data.val_share, data.fold, data.folds, data.split_seed
    part = data.fraction, None if data.classes is None else tuple(data.classes)
    try:
        drawn = _splits(json.dumps(data.source), data.size, data.scenes, choice, part, data.seen_by)
    except RunGoneError:  # the split cannot be drawn without it
        if data.fingerprint and (listed := _listed_splits(data.model_dump_json())):
            return listed
        raise
    if data.fingerprint in (None, drawn.fingerprint) or not data.root:
        return drawn
    return _listed_splits(data.model_dump_json()) or drawn


# The last result stays in memory, where a sweep's forked trials find it.
@last_per_call
def _source(source: str, size: int, scenes: bool) -> Splits:
    spec = json.loads(source)
    splits = _scenes(spec, size) if scenes else build(spec, SOURCE, "data", size=size)
    for note in splits.notes:
        log.warning(note)
    if all(len(signs.origins) for signs in splits.present().values()):
        return splits
    sets = {
        name: replace(signs, origins=origins_of(signs.images, (f"{name}[{row}]" for row in range(len(signs)))))
        for name, signs in splits.present().items()
    }
    return splits.with_sets(sets).with_tracks_apart()  # a user's own source, which gives no more than the images


def _scenes(spec: Spec, size: int) -> Splits:
    if "scenes" in parameters_of(locate(spec, SOURCE, "data")):
        splits = build(spec, SOURCE, "data", size=size, scenes=True)
        if isinstance(splits.train, SceneSet):
            return splits
    raise InputError(
        f"detection needs whole scenes with boxes ('data.scenes' is true), and {spec['_target_']} gives only single "
        "signs. Use data=boxes for YOLO, COCO or Pascal VOC folders, or data=gtsdb, or data=synthetic."
    )


@last_per_call
def _splits(
    source: str, size: int, scenes: bool, choice: tuple[float | None, int | None, int, int],
    part: tuple[float, Classes | None], seen_by: str | None,
) -> Splits:  # fmt: skip
    history, (fraction, classes) = history_of(_run(seen_by)) if seen_by else None, part
    whole = with_validation(_source(source, size, scenes), *choice, history.learnt if history else None)
    return with_classes(with_fraction(whole, fraction, seed=choice[-1]), classes)


@last_per_call
def _listed_splits(text: str) -> Splits | None:
    data = DataConfig.model_validate_json(text)
    if not str(data.fingerprint).isalnum():  # it goes into a query
        return None
    with suppress(InputError):  # a config may come without its store
        store = open_store()
        for record in store.search(f"tags.`{Tag.DATA}` = '{data.fingerprint}'"):
            run = Run(store.client, record)
            if run.has(IMAGES) and _settings(RunConfig.from_yaml(run.read(CONFIG), CONFIG).data) == _settings(data):
                source = load_source(data)
                splits = as_listed(source, _list_of(run), _chosen_ids(data, source))
                return splits if splits and splits.fingerprint == data.fingerprint else None
    return None


def _chosen_ids(data: DataConfig, source: Splits) -> list[int] | None:
    """A list of signs shows their classes even if the ids have moved since. Scenes also hold other classes' signs."""
    if data.classes is None:
        return None
    names = source.train.class_names
    return class_ids(data.classes, names) if data.scenes else list(range(len(names)))


def _settings(data: DataConfig) -> dict[str, object]:
    return data.model_dump(exclude={"root", "batch_size"})


def _run(run_id: str) -> Run:
    with suppress(StoreError):
        if Tag.PURGED not in (run := open_store().run(run_id)).record.tags:
            return run
    raise RunGoneError(f"'data.seen_by' is {run_id}, which was deleted, or is not the full id of a run in this store.")


def _list_of(run: Run) -> ImageList:
    return from_csv(run.read(IMAGES), f"the {IMAGES} of run {run.record.short_id}")


def history_of(run: Run) -> History | None:
    """None for a run of 0.1.0 whose data is gone. Such a run has no list, so its split is made again and checked."""
    config = RunConfig.from_yaml(run.read(CONFIG), CONFIG)
    if run.has(IMAGES):
        listed = _list_of(run)
    else:
        try:
            listed = image_list(load_splits(find_data(config, download=False).data))
        except InputError:
            log.warning("run %s does not list its images, and its data has changed or is gone.", run.record.short_id)
            return None
    earlier = None
    if config.source_run:
        try:
            earlier = history_of(_run(config.source_run))
        except InputError:
            log.warning("run %s is gone, so the images that it learnt cannot be left out.", config.source_run[:8])
    learnt = np.concatenate([listed["train"], earlier.learnt]) if earlier else listed["train"]
    return History(listed, learnt, lists_all=config.data.fraction == 1)


def find_data(config: RunConfig, download: bool = True) -> RunConfig:
    """The config, with its root pointed at the data that has its fingerprint."""
    if config.data.fingerprint is None:
        return config
    other, failure = None, None
    fetched = cache_folder() / ("gtsdb" if config.data.source.get("_target_") == "tsr.data.sources.gtsdb" else "gtsrb")
    for candidate in _candidates(config, download or fetched.exists()):
        try:
            if load_splits(candidate.data).fingerprint == config.data.fingerprint:
                if candidate.data.root != config.data.root:
                    log.info("found the run's data in %s", candidate.data.root)
                return candidate
            other = other or candidate
        except InputError as error:
            failure = failure or error
    if other and config.data.is_synthetic:  # no copy of the run's pixels exists, and its settings give the same scenes
        _warn_redrawn()
        return config.changed("data", fingerprint=load_splits(config.data).fingerprint)
    if other:
        if other.data.source.get("legacy"):  # the old rules serve only to give a run its old split
            other = other.changed("data", legacy=False)
        where = other.data.root or "tsr's source"
        raise DataChangedError(f"the data in {where} is not the data of this run. Set TSR_DATA to its copy.", other)
    raise InputError(f"{failure} Set TSR_DATA to a copy of the run's data.")


@once_per_call
def _warn_redrawn() -> None:
    log.warning("the synthetic signs differ from the run's in some pixels, as they do with another Pillow or OpenCV.")


def _candidates(config: RunConfig, download: bool) -> Iterator[RunConfig]:
    """The saved root, TSR_DATA, and wherever the root lies if it moved with the working directory."""
    if "root" not in config.data.source:
        yield config
        return
    saved, named = config.data.root, os.environ.get("TSR_DATA")
    places = [saved, named, *moved_here(Path(saved))] if isinstance(saved, str) else [named]
    roots = [str(Path(place).expanduser().resolve()) for place in places if place]
    for root in dict.fromkeys(roots if saved or not download else [*roots, None]):  # a download is the last resort
        yield config.changed("data", root=root)
