"""GTSRB as image files: the official layout, torchvision's and Kaggle's.

They differ in folder names and formats, but all keep a folder for each class, and the benchmark's file names.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tsr.data.images import Box, is_image, read_images
from tsr.data.labels import Row, read_labels
from tsr.data.signset import SignSet, Splits
from tsr.data.tree import File
from tsr.errors import InputError
from tsr.signs import CLASS_NAMES

FRAME_NAME = re.compile(r"(\d{5})_(\d{5})\.\w+$")
TRAINING_FRAME = re.compile(r"(?:(.*)/)?(\d+)/(?:\d+_)?(\d+)_(\d+)\.\w+")
TEST_FRAME = re.compile(r"((?:.*/)?[^/]*test[^/]*(?:/images)?)(?:/\d+)?/(\d{5})\.\w+")
OLD_TRAINING_SIZE = 26_640
Frames = dict[tuple[int, ...], File]


def training_folders(files: list[File]) -> dict[str, Frames]:
    """Frames by (class, track, frame), for each folder of class folders. Copies in lower case count once."""
    return _grouped(files, TRAINING_FRAME)


def read_frames(files: list[File], folder: str, frames: Frames, size: int, crop: bool) -> Splits:
    keys = sorted(frames)
    if keys[-1][0] >= len(CLASS_NAMES):
        raise InputError(f"{frames[keys[-1]]} is in class {keys[-1][0]}, which GTSRB lacks. Use data=folder.")
    boxes = _training_boxes(files, folder, frames) if crop else {}
    test, notes = _read_test(files, folder, size, crop)
    if len(keys) == OLD_TRAINING_SIZE:
        notes.append("this copy has GTSRB's older training set of 26,640 images, not the final 39,209.")
    images = read_images([(frames[key], boxes.get(key)) for key in keys], size)
    table = np.array(keys)
    tracks = np.unique(table[:, :2], axis=0, return_inverse=True)[1]
    return Splits(SignSet(images, table[:, 0].copy(), tracks, CLASS_NAMES), test=test, notes=tuple(notes))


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


def _read_test(files: list[File], near: str, size: int, crop: bool) -> tuple[SignSet | None, list[str]]:
    folders = _grouped(files, TEST_FRAME)
    if not folders:
        return None, ["this copy has no test images, so there will be no test_acc."]
    frames = folders[max(folders, key=lambda folder: _closeness(folder, near))]
    tables = [f for f in files if f.basename in ("gt-final_test.csv", "test.csv") and _has_content(f)]
    if not tables:
        return None, ["the test images have no labels (GT-final_test.csv or Test.csv), so there will be no test_acc."]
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
    images = read_images([(frames[key], rows[key].box if crop else None) for key in keys], size)
    labels = np.array([_class_id(rows[key]) for key in keys])
    missing = len(rows) - len(keys)
    notes = [f"{missing:,} of the test images that {table.name} lists are missing."] if missing else []
    return SignSet(images, labels, np.arange(len(keys)), CLASS_NAMES), notes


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
