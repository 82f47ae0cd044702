"""A folder as tsr 0.1.0 read it. Its runs did not list their images, and get their splits again from these rules."""

import hashlib
import re
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from tsr.data.cache import cached_splits
from tsr.data.images import Box, fit, open_image, to_rgb
from tsr.data.names import SPLIT_NAMES, class_identity
from tsr.data.readers.decoding import OVERSAMPLING, Source, read_images
from tsr.data.readers.entries import named_tables
from tsr.data.readers.examples import Example
from tsr.data.readers.folder import class_names
from tsr.data.readers.frames import FRAME_NAME
from tsr.data.readers.image_index import ImageIndex
from tsr.data.readers.labels import COLUMNS, find_columns, has_file_and_label, plain_rows
from tsr.data.readers.sheets import read_sheet
from tsr.data.readers.tree import File, state, survey
from tsr.data.signset import SignSet, Splits, origins_of
from tsr.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".jfif")
HEADINGS = COLUMNS | {
    "file": ("path", "filepath", "imagepath", "filename", "file", "imagename", "image", "img"),
    "label": ("label", "classname", "class", "classid", "category", "signname", "sign"),
}


def read_legacy_folder(root: Path, labels: str | None, size: int, crop: bool) -> Splits:
    tree = survey(root, with_pictures=True)
    namesakes = [file for file in tree.files if f"/{file.name}".endswith(f"/{labels}")]
    tables = sorted(namesakes or named_tables(tree, labels) or [], key=lambda file: len(file.name))[:1]
    key = ("legacy folder", tree.state, state(tables), size, crop)
    return cached_splits(key, lambda: _read(tree.files, tables, size, crop))


def _read(files: list[File], tables: list[File], size: int, crop: bool) -> Splits:
    images = [file for file in files if file.basename.endswith(SUFFIXES)]
    if tables or not (examples := _from_class_folders(images)):
        tables = tables or [file for file in files if file.basename.endswith((".csv", ".tsv"))]
        if len(tables) != 1 or not (examples := _from_table(tables[0], images, crop)):
            raise InputError("the run's folder no longer holds its class folders or its label file.")
    names = class_names(examples)
    parts = {split: [example for example in examples if example.split == split] for split in SPLIT_NAMES}
    parts = parts if parts["train"] else {"train": examples}
    sets = {split: _sign_set(part, names, size) for split, part in parts.items() if part}
    return Splits(sets["train"], sets.get("val"), sets.get("test")).with_tracks_apart()


def _from_class_folders(images: list[File]) -> list[Example]:
    paths = [(file, file.name.split("/")[:-1]) for file in images]
    while paths := [(file, folders) for file, folders in paths if folders]:
        tops = {folders[0] for _, folders in paths}
        in_splits = [Example(file, f[1], split) for file, f in paths if len(f) > 1 and (split := _split_named(f[0]))]
        if in_splits or all(map(_split_named, tops)):
            return in_splits
        deeper = [(file, folders[1:]) for file, folders in paths]
        if len(tops) > 1 or (len(paths) == len(images) and not any(folders for _, folders in deeper)):
            flat = len(tops) == 1 and tops.pop().lower() in ("images", "img", "photos")
            return [] if flat else [Example(file, folders[0], "train") for file, folders in paths]
        paths = deeper
    return []


def _from_table(table: File, images: list[File], crop: bool) -> list[Example]:
    sheet, index = read_sheet(table, lambda headings: has_file_and_label(headings, HEADINGS)), ImageIndex(images)
    examples: dict[tuple[File, Box | None], Example] = {}
    for row in plain_rows(sheet, find_columns(sheet, HEADINGS)):
        if not (file := index.find(row, table, lambda image: True)):
            raise InputError(f"{row.where}: there is no image {row.file!r}.")
        given = row.cells.get("split")
        split = next(filter(None, map(_split_named, [given] if given else file.name.split("/")[:-1])), "train")
        example = Example(file, row.label, split, row.cells.get("track") or None, row.box if crop else None)
        examples.setdefault((file, example.box), example)
    return sorted(examples.values(), key=lambda example: (example.file.name, example.box or ()))


def _split_named(name: str) -> str | None:
    return next((split for split, pattern in SPLIT_NAMES.items() if re.fullmatch(pattern, name.lower())), None)


def _sign_set(examples: list[Example], names: tuple[str, ...], size: int) -> SignSet:
    read = read_images([Source(example.file, example.box) for example in examples], size, decoder=_decode)
    ids = {class_identity(name): index for index, name in enumerate(names)}
    labels = np.array([ids[class_identity(example.label)] for example in examples])
    numbers: dict[object, int] = {}
    tracks = [
        numbers.setdefault(_track(e, image), len(numbers)) for e, image in zip(examples, read.images, strict=True)
    ]
    origins = origins_of(read.images, (example.file.name for example in examples), read.hashes)
    return SignSet(read.images, labels, np.array(tracks), names, origins)


def _decode(stream: IO[bytes], source: Source, size: int, thumbnail: int) -> tuple[np.ndarray, np.ndarray]:
    """Boxes are taken as upright, and deep images are not scaled by their range."""
    image = open_image(stream)
    if not source.box:
        image.draft("RGB", (OVERSAMPLING * size,) * 2)
    pixels = fit(to_rgb(image, _eight_bits), size, source.box)
    return pixels, pixels[:0, :0]


def _eight_bits(image: Image.Image) -> Image.Image:
    return image if image.mode == "F" else Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))


def _track(example: Example, image: np.ndarray) -> object:
    if example.track:
        return example.track
    if found := FRAME_NAME.search(example.file.name):
        return class_identity(example.label), found[1]
    return hashlib.sha256(image.data).digest()
