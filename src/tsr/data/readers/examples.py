"""From the files under a root to a list of labelled images, by their folders and their label files."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsr.data.images import Box, is_image
from tsr.data.names import class_identity, split_in
from tsr.data.readers import sheets
from tsr.data.readers.entries import Entry, named_tables, read_entries, require_agreement, with_splits
from tsr.data.readers.image_index import ImageIndex
from tsr.data.readers.labels import Row
from tsr.data.readers.layout import Layout, read_layout
from tsr.data.readers.split_setting import IF_CLASSES, UnclearLayoutError
from tsr.data.readers.tree import File, Tree, has_guessed_name
from tsr.errors import InputError, listed

# Names in a zip archive that are not UTF-8 are read as code page 437, which turns other alphabets into these.
NOT_DOS_TEXT = re.compile(r"[^ -~äöüÄÖÜßéèàêç]|[^ -~]{3}")
Named = Mapping[str, Sequence[str]] | None


class Example(NamedTuple):
    file: File
    label: str
    split: str
    track: str | None = None
    box: Box | None = None
    original: str = ""  # the name that an image in a parquet file once had

    @property
    def telling_name(self) -> str:
        """The one that may say which track it is in."""
        return self.original or self.file.name


class Listing(NamedTuple):
    examples: list[Example]  # by file
    layout: Layout
    tables: dict[File, set[str]]  # the label files that were used, and the splits that each has rows of
    classes: tuple[str, ...] = ()  # in the data's own order, if it declares one
    unlabelled: Sequence[str] = ()  # rows of parquet files

    @property
    def used(self) -> list[File]:
        return [*(example.file for example in self.examples), *self.tables]


def list_examples(tree: Tree, tables: list[File] | None, named: Named, crop: bool) -> Listing:
    """Label files that are named decide alone. Those that are only found must agree with the class folders."""
    if not (images := list(filter(is_image, tree.files))):
        archives = [file.name for file in tree.files if file.basename.endswith((".zip", ".tar", ".gz", ".7z", ".rar"))]
        raise InputError(f"found no images under {tree.root}." + f" Unpack {listed(archives)}." * bool(archives))
    split_of_table = {
        path: s for s, paths in (named or {}).items() for path in paths if path.endswith((*sheets.SUFFIXES, ".txt"))
    }
    for path in split_of_table:
        named_tables(tree, path)  # raises if there is none
    folders = named and {s: [path for path in paths if path not in split_of_table] for s, paths in named.items()}
    layout, unclear = Layout({}, {}, {}, []), None
    try:
        layout = read_layout(images, {split: paths for split, paths in (folders or {}).items() if paths} or None)
    except UnclearLayoutError as error:
        unclear = error
    if folders and not any(folders.values()):  # the label files alone give the splits
        layout = layout._replace(splits={}, places={})
    entries = list(read_entries(tree, tables, ImageIndex(images), layout, split_of_table, named is not None))
    # Label files make the folders' roles needless if they give every split, or are named and no folder hints at one.
    needless = (entries and all(entry.split for entry in entries)) or (tables and not _hint_at_splits(tree))
    if unclear and not needless:
        raise unclear
    if tables:
        layout = layout._replace(classes={}, class_parents=[])
    require_agreement(entries, layout.classes)
    examples = _from_entries(with_splits(entries, layout, named is not None), layout.classes, crop)
    in_tables = {entry.file for entry in entries}
    unlisted = layout.classes.keys() - in_tables
    for file in unlisted & layout.splits.keys() if named else unlisted:
        examples.append(Example(file, layout.classes[file], layout.splits.get(file, "train")))
    examples.sort(key=lambda example: (example.file.name, example.box or ()))
    _require_labels(tree, examples, layout, crop, decided=bool(tables))
    split_of = {example.file: example.split for example in examples}
    used: dict[File, set[str]] = {entry.table: set() for entry in entries}
    for entry in entries:
        if entry.file in split_of:
            used[entry.table].add(split_of[entry.file])
    return Listing(examples, layout, used)


def _hint_at_splits(tree: Tree) -> bool:
    return any(split_in(name) for folder in tree.folders for name in folder.split("/"))


def _from_entries(entries: list[Entry], classes: Mapping[File, str], crop: bool) -> list[Example]:
    """One example for each image, or with `crop` for each box."""
    # An image in no class folder takes the name of the folder that holds the others with its label.
    names = {class_identity(entry.row.label): classes[entry.file] for entry in entries if entry.file in classes}
    examples: dict[tuple[File, Box | None], Example] = {}
    for row, _, file, split in entries:
        label = classes.get(file) or names.get(class_identity(row.label), row.label)
        new = Example(file, label, str(split), row.cells.get("track") or None, _box(row, crop))
        old = examples.setdefault(key := (file, new.box if crop else None), new)
        if (class_identity(old.label), old.split) != (class_identity(new.label), new.split):
            hint = " For several signs in one image, add data.crop=true." * (new.box != old.box)
            raise InputError(f"{row.where} lists {row.file} again, with another label or split.{hint}")
        examples[key] = old._replace(track=old.track or new.track, box=old.box or new.box)
    return list(examples.values())


def _box(row: Row, crop: bool) -> Box | None:
    """Without `crop`, a box only tells where to look for near-copies, and need not be there."""
    try:
        return row.box if crop or "x1" in row.cells else None
    except InputError:
        if crop:
            raise
        return None


def _require_labels(tree: Tree, examples: list[Example], layout: Layout, crop: bool, decided: bool) -> None:
    labelled = {split for example in examples for split in (example.split, layout.splits.get(example.file))}
    for split in () if decided else ("train", "val"):
        if split in layout.places and split not in labelled:
            folders = sorted({file.folder or "." for file, its_split in layout.splits.items() if its_split == split})
            raise InputError(
                f"the images in {listed(folders)} under {tree.root} have no labels. Sort them into a folder for each "
                "class, or list them in a CSV file, or name the splits to use with 'data.splits'."
            )
    if not examples:
        folders = sorted({file.folder for file in tree.files if is_image(file)} - {""})
        raise InputError(
            f"{tree.root} needs a folder for each class, or a CSV file that lists its images with their labels."
            + f" {listed(folders)} are not named like classes. {IF_CLASSES}" * (len(folders) > 1)
        )
    for label, file in {label: file for file, label in layout.classes.items()}.items():
        if has_guessed_name(file) and NOT_DOS_TEXT.search(label):
            raise InputError(
                f"{tree.root} does not say how the name {label!r} is encoded. Unpack it where it was made."
            )
    if crop and (bare := [example.file.name for example in examples if not example.box]):
        raise InputError(f"'data.crop' needs a box for each image, and no label file has one for {listed(bare)}.")
