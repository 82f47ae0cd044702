"""The user's own signs: in a folder for each class, or listed in a label file."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsr.data.cache import cached_splits
from tsr.data.frames import FRAME_NAME
from tsr.data.gtsrb import SPLIT_NAMES
from tsr.data.images import Box, is_image, read_images
from tsr.data.labels import Row, read_labels
from tsr.data.signset import SignSet, Splits
from tsr.data.tree import File, scan, state
from tsr.errors import InputError, suggest


class Example(NamedTuple):
    file: File
    label: str
    split: str
    track: str | None = None
    box: Box | None = None


def read_folder(root: Path, labels: str | None, size: int, crop: bool) -> Splits:
    files = scan(root)
    tables = [_named_table(root, files, labels)] if labels else []
    key = ("folder", str(root), state(files + tables), size, crop)
    return cached_splits(key, lambda: _read(root, files, tables, size, crop))


def list_examples(root: Path, labels: str | None) -> list[Example]:
    files = scan(root)
    return _examples(root, files, [_named_table(root, files, labels)] if labels else [], crop=False)


def _examples(root: Path, files: list[File], tables: list[File], crop: bool) -> list[Example]:
    if not (images := list(filter(is_image, files))):
        raise InputError(f"found no images under {root}.")
    if not tables and (examples := _from_class_folders(images)):
        if crop:
            raise InputError("'data.crop' needs boxes. Name a label file that has them with 'data.labels'.")
        return examples
    tables = tables or [file for file in files if file.basename.endswith((".csv", ".tsv"))]
    if len(tables) != 1:
        raise InputError(f"{root} needs a folder for each class, or a label file named by 'data.labels'.")
    return _from_table(tables[0], images, crop)


def _read(root: Path, files: list[File], tables: list[File], size: int, crop: bool) -> Splits:
    examples = _examples(root, files, tables, crop)
    left_out = sum(map(is_image, files)) - len({example.file for example in examples})
    notes = (f"left out {left_out:,} of the images under {root}, which have no class.",) if left_out else ()
    names = _class_names(examples)
    parts = {split: [example for example in examples if example.split == split] for split in SPLIT_NAMES}
    if not parts["train"]:  # a set to evaluate on, and nothing else
        parts = {"train": examples}
    return Splits(**{split: _sign_set(part, names, size) for split, part in parts.items() if part}, notes=notes)


def _named_table(root: Path, files: list[File], labels: str) -> File:
    if inside := [file for file in files if f"/{file.name}".endswith(f"/{labels}")]:
        return min(inside, key=lambda file: len(file.name))
    if not (path := Path(labels).expanduser()).is_file():
        tables = [file.name for file in files if file.basename.endswith((".csv", ".tsv"))]
        raise InputError(f"'data.labels' is {labels}, which is not in {root} or here. {suggest(labels, tables)}")
    return File(path.name, str(path), (path.stat().st_size, path.stat().st_ctime_ns))


def _from_class_folders(images: list[File]) -> list[Example]:
    """Read [SPLIT/]CLASS/[any folders/]image, below any folders that only wrap the rest."""
    paths = [(file, file.name.split("/")[:-1]) for file in images]
    while paths := [(file, folders) for file, folders in paths if folders]:
        tops = {folders[0] for _, folders in paths}
        in_splits = [Example(file, f[1], split) for file, f in paths if len(f) > 1 and (split := _split_named(f[0]))]
        if in_splits or all(map(_split_named, tops)):  # otherwise "train" is a class like the others
            return in_splits
        deeper = [(file, folders[1:]) for file, folders in paths]
        if len(tops) > 1 or (len(paths) == len(images) and not any(folders for _, folders in deeper)):
            flat = len(tops) == 1 and tops.pop().lower() in ("images", "img", "photos")
            return [] if flat else [Example(file, folders[0], "train") for file, folders in paths]
        paths = deeper
    return []


def _from_table(table: File, images: list[File], crop: bool) -> list[Example]:
    by_name = defaultdict(list)
    for file in images:
        by_name[file.basename].append(file)
    examples: dict[tuple[File, Box | None], Example] = {}
    for row in read_labels(table):
        file = _find(row, table, by_name[row.file.rpartition("/")[2].lower()])
        given = row.cells.get("split")
        if given and not _split_named(given):
            raise InputError(f"{row.where}: the split is {given!r}. Write train, val or test.")
        split = next(filter(None, map(_split_named, [given] if given else file.name.split("/")[:-1])), "train")
        example = Example(file, row.label, split, row.cells.get("track") or None, row.box if crop else None)
        if examples.setdefault((file, example.box), example)[1:3] != example[1:3]:
            raise InputError(f"{row.where} lists {row.file} again, with another label or split.")
    if not examples:
        raise InputError(f"{table} lists no images.")
    return sorted(examples.values(), key=lambda example: (example.file.name, example.box or ()))


def _find(row: Row, table: File, namesakes: list[File]) -> File:
    """The image whose path ends most like the row's, which may have been written on another machine."""

    def agreement(file: File) -> tuple[bool, int]:
        pairs = zip(reversed(file.name.lower().split("/")), reversed(row.file.lower().split("/")), strict=False)
        exact = file.name in (row.file, f"{table.folder}/{row.file}")
        return exact, [ours == theirs for ours, theirs in [*pairs, (0, 1)]].index(False)

    if not namesakes:
        raise InputError(f"{row.where}: there is no image {row.file!r}.")
    ranked = sorted(namesakes, key=agreement, reverse=True)
    if len(ranked) > 1 and agreement(ranked[0]) == agreement(ranked[1]):
        raise InputError(f"{row.where}: {row.file!r} could be {ranked[0].name} or {ranked[1].name}. Give its folder.")
    return ranked[0]


def _split_named(name: str) -> str | None:
    return next((split for split, pattern in SPLIT_NAMES.items() if re.fullmatch(pattern, name.lower())), None)


def class_identity(label: str) -> tuple[int, int, str]:
    """Numbers come first and in order. 'Stop' and 'stop' are one class, and so are 7 and 007."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
    return (0, int(text), "") if text.isdecimal() else (1, 0, text)


def model_ids(labels: Sequence[str], names: tuple[str, ...]) -> list[int]:
    """Classes match by name, or else a number is taken for an id. -1 and 'unknown' are outside the model's classes."""
    ids = {class_identity("-1"): -1, class_identity("unknown"): -1}
    if not any(map(str.isdecimal, names)):
        ids |= {class_identity(str(index)): index for index in range(len(names))}
    ids |= {class_identity(name): index for index, name in enumerate(names)}
    for label in (found := {label: ids.get(class_identity(label)) for label in dict.fromkeys(labels)}):
        if found[label] is None:
            raise InputError(f"the data has a class '{label}', and the model does not. {suggest(label, names)}")
    return [found[label] or 0 for label in labels]


def _class_names(examples: list[Example]) -> tuple[str, ...]:
    """Each class under its most frequent spelling."""
    spellings = Counter(example.label for example in sorted(examples, key=lambda example: example.split != "train"))
    names = {class_identity(label): label for label, _ in reversed(spellings.most_common())}
    return tuple(names[identity] for identity in sorted(names))


def _sign_set(examples: list[Example], names: tuple[str, ...], size: int) -> SignSet:
    images = read_images([(example.file, example.box) for example in examples], size)
    ids = {class_identity(name): index for index, name in enumerate(names)}
    labels = np.array([ids[class_identity(example.label)] for example in examples])
    tracks: dict[object, int] = {}
    keys = [_track(example, image) for example, image in zip(examples, images, strict=True)]
    return SignSet(images, labels, np.array([tracks.setdefault(key, len(tracks)) for key in keys]), names)


def _track(example: Example, image: np.ndarray) -> object:
    """The label file's track, or the one in a GTSRB-style name. Otherwise only identical images share one."""
    if example.track:
        return example.track
    if found := FRAME_NAME.search(example.file.name):
        return class_identity(example.label), found[1]
    return hashlib.sha256(image.data).digest()
