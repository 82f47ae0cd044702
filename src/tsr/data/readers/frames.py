"""GTSRB as image files: the official layout, torchvision's and Kaggle's.

They differ in folder names and formats, but all keep a folder for each class, and the benchmark's file names.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tsr.data.images import Box, is_image
from tsr.data.readers.decoding import Source, read_images
from tsr.data.readers.labels import Row, read_labels
from tsr.data.readers.tree import File, Tree
from tsr.data.signset import Reading, SignSet, Splits, origins_of
from tsr.errors import InputError
from tsr.signs import CLASS_NAMES

FRAME_NAME = re.compile(r"(\d{5})_(\d{5})\.\w+$")
TRAINING_FRAME = re.compile(r"(?:(.*)/)?(\d+)/(?:\d+_)?(\d+)_(\d+)\.\w+")
TEST_FRAME = re.compile(r"((?:.*/)?[^/]*test[^/]*(?:/images)?)(?:/\d+)?/(\d{5})\.\w+")
Frames = dict[tuple[int, ...], File]


def training_folders(files: list[File]) -> dict[str, Frames]:
    """Frames by (class, track, frame), for each folder of class folders. Copies in lower case count once."""
    return _grouped(files, TRAINING_FRAME)


def read_frames(tree: Tree, folder: str, frames: Frames, size: int, crop: bool) -> Splits:
    keys = sorted(frames)
    if keys[-1][0] >= len(CLASS_NAMES):
        raise InputError(f"{frames[keys[-1]]} is in class {keys[-1][0]}, which GTSRB lacks. Use data=folder.")
    boxes = _training_boxes(tree.files, folder, frames) if crop else {}
    tests, test_labels, notes = _test_images(tree.files, folder, crop)
    sources = [*(Source(frames[key], boxes.get(key)) for key in keys), *tests]
    images, _, hashes = read_images(sources, size)
    table = np.array(keys)
    tracks = np.unique(table[:, :2], axis=0, return_inverse=True)[1]
    tracks = np.concatenate([tracks, tracks.max() + 1 + np.arange(len(tests))])
    origins = origins_of(images, (source.file.name for source in sources), hashes)
    signs = SignSet(images, np.array([key[0] for key in keys] + test_labels), tracks, CLASS_NAMES, origins)
    parent = frames[keys[0]].folder.rpartition("/")[0]
    places = {"train": f"{parent or '.'}/"} | ({"test": origins["file"][-1].rpartition("/")[0] + "/"} if tests else {})
    reading = Reading(places, lost_classes=_lost_classes(tree, parent, {key[0] for key in keys}))
    return Splits(signs[: len(keys)], test=signs[len(keys) :] or None, notes=tuple(notes), reading=reading)


def _lost_classes(tree: Tree, parent: str, found: set[int]) -> list[str]:
    """Class folders without a frame that is named as GTSRB's are."""
    places = (name.rpartition("/") for name in {*tree.folders, *tree.broken, *(file.folder for file in tree.files)})
    return sorted("".join(p) for p in places if p[0] == parent and p[2].isdecimal() and int(p[2]) not in found)


def _training_boxes(files: list[File], folder: str, frames: Frames) -> dict[tuple[int, ...], Box]:
    tables = [f for f in files if f.name.lower().startswith(folder) and re.fullmatch(r"gt-\d+\.csv", f.basename)]
    boxes = {
        (_class_id(row), *map(int, found.groups())): row.box
        for table in tables or _nearest([f for f in files if f.basename == "train.csv"], folder)
        for row in read_labels(table)
        if (found := FRAME_NAME.search(row.file))
    }
    for key in sorted(frames.keys() - boxes.keys()):
        raise InputError(f"'data.crop' needs a box for {frames[key]}, and no label file gives one.")
    return boxes


def _test_images(files: list[File], near: str, crop: bool) -> tuple[list[Source], list[int], list[str]]:
    """The images, their labels, and notes on what is missing."""
    folders = _grouped(files, TEST_FRAME)
    if not folders:
        return [], [], ["this copy has no test images, so there will be no test_acc."]
    frames = folders[max(folders, key=lambda folder: _closeness(folder, near))]
    tables = [f for f in files if f.basename in ("gt-final_test.csv", "test.csv") and _has_content(f)]
    if not tables:
        return [], [], ["the test images have no labels (GT-final_test.csv or Test.csv), so there will be no test_acc."]
    (table,) = _nearest(tables, near)
    rows: dict[tuple[int, ...], Row] = {}
    for row in read_labels(table):
        if not (found := re.search(r"(\d+)\.\w+$", row.file)):
            raise InputError(f"{row.where}: {row.file!r} is not the name of a test image, such as 00001.ppm.")
        if _class_id(rows.setdefault((int(found[1]),), row)) != _class_id(row):
            raise InputError(f"{row.where} gives {row.file} a second, different label.")
    for key in sorted(frames.keys() - rows.keys()):
        raise InputError(f"{table} has no label for {frames[key]}.")
    keys = sorted(frames)
    sources = [Source(frames[key], rows[key].box if crop else None) for key in keys]
    missing = len(rows) - len(keys)
    notes = [f"{missing:,} of the test images that {table.name} lists are missing."] if missing else []
    return sources, [_class_id(rows[key]) for key in keys], notes


def _grouped(files: Iterable[File], pattern: re.Pattern[str]) -> dict[str, Frames]:
    folders: dict[str, Frames] = defaultdict(dict)
    for file in filter(is_image, files):
        if found := pattern.fullmatch(file.name.lower()):
            folders[found[1] or ""].setdefault(tuple(map(int, found.groups()[1:])), file)
    return folders


def _class_id(row: Row) -> int:
    if not row.label.isdecimal() or int(row.label) >= len(CLASS_NAMES):
        raise InputError(f"{row.where}: {row.label!r} is not a class id from 0 to {len(CLASS_NAMES) - 1}.")
    return int(row.label)


def _has_content(file: File) -> bool:
    """Kaggle's copy has an empty GT-final_test.csv."""
    with file.open() as stream:
        return bool(stream.read(1))


def _nearest(files: list[File], folder: str) -> list[File]:
    return sorted(files, key=lambda file: (-_closeness(file.folder.lower(), folder), file.name.count("/")))[:1]


def _closeness(folder: str, other: str) -> int:
    return len(os.path.commonprefix([folder.split("/"), other.split("/")]))  # noqa: RUF071 (compares whole parts)
