"""The rows of a data set's label files, each with the image that it means and the split that it is in."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tsr.data.names import class_identity, split_in, split_named
from tsr.data.readers import sheets
from tsr.data.readers.image_index import ImageIndex
from tsr.data.readers.labels import Row, read_labels, read_unlabelled
from tsr.data.readers.layout import Layout
from tsr.data.readers.split_setting import unclear_splits
from tsr.data.readers.tree import File, Tree
from tsr.errors import InputError, listed, suggest

NO_LABEL_FILES = "none"
# Tables that look like label files, and hold no truth. The last two are what tsr evaluate writes.
GUESSES = re.compile(r"submission|prediction|^sample[._-]|^mistakes\.csv$|^suspect_labels\.csv$")
CHOICE = f"Use the folders alone with data.labels={NO_LABEL_FILES}, or name the label file with data.labels."


class Entry(NamedTuple):
    row: Row
    table: File
    file: File
    split: str | None


def named_tables(tree: Tree, labels: str | None) -> list[File] | None:
    """The label files that `data.labels` names: one at that path, or else all that fit it. None if it is unset."""
    if labels is None or labels == NO_LABEL_FILES:
        return None if labels is None else []
    found = [file for file in tree.files if file.name == labels]
    found = found or [file for file in tree.files if f"/{file.name}".endswith(f"/{labels}")]
    if not found and (path := Path(labels).expanduser()).is_file():
        return [File(path.name, str(path), (path.stat().st_size, path.stat().st_ctime_ns))]
    tables = list(filter(sheets.is_sheet, tree.files))
    if found := found or [file for file in tables if fnmatch.fnmatch(f"/{file.name}", f"*/{labels}")]:
        return found
    names = [file.name for file in tables]
    raise InputError(f"'data.labels' is {labels}, which is not in {tree.root} or here. {suggest(labels, names)}")


def read_entries(
    tree: Tree, tables: list[File] | None, index: ImageIndex, layout: Layout, split_of_table: dict[str, str], told: bool
) -> Iterator[Entry]:
    """Each row of each label file, with its image and, where something says so, its split."""
    found = [file for file in tree.files if _may_be_table(file, bool(layout.classes), split_of_table)]
    remedy = f" {CHOICE}" if layout.classes and tables is None else ""
    for table in found if tables is None else tables:
        try:
            rows = _rows(table, optional=tables is None and bool(layout.classes or len(found) > 1), lists=bool(remedy))
        except InputError as error:
            raise InputError(f"{error}{remedy}") from error
        by_user = next((s for path, s in split_of_table.items() if f"/{table.name}".endswith(f"/{path}")), None)
        by_name = split_in(table.stem)
        located = [(row, _locate(row, table, index, layout, by_user or by_name, remedy)) for row in rows]
        if missing := [row for row, file in located if file is None]:
            if len(missing) == len(rows) and remedy:  # it is about other images
                continue
            more = f", nor {len(missing) - 1:,} more that it lists" * (len(missing) > 1)
            raise InputError(f"{missing[0].where}: there is no image {missing[0].file!r}{more}.{remedy}")
        for row, file in located:
            assert file
            if not (row.label or file in layout.classes):
                continue
            by_folder = layout.splits.get(file) or (None if told else _split_in_path(file, layout))
            # train.csv may list all the images, of which some were moved to val/ since.
            inferred = _split_cell(row) or (by_folder if by_name in (None, "train") else None) or by_name
            yield Entry(row, table, file, by_user or by_folder if told else inferred)


def _may_be_table(file: File, has_classes: bool, named: Mapping[str, str]) -> bool:
    if any(f"/{file.name}".endswith(f"/{path}") for path in named):
        return True
    is_list = has_classes and file.basename.endswith(".txt") and split_named(file.stem.removesuffix("_list"))
    return bool(is_list or (sheets.is_sheet(file) and not GUESSES.search(file.basename)))


def _rows(table: File, optional: bool, lists: bool) -> list[Row]:
    """With `lists`, class folders give the labels, so a file may give splits alone."""
    try:
        return read_labels(table)
    except sheets.NoHeaderError:
        if not optional:
            raise
    return read_unlabelled(table) if lists else []


def _locate(row: Row, table: File, index: ImageIndex, layout: Layout, split: str | None, remedy: str) -> File | None:
    def is_likely(image: File) -> bool:
        same_split = layout.splits.get(image) in (None, _split_cell(row) or split or layout.splits.get(image))
        return same_split and class_identity(layout.classes.get(image, row.label)) == class_identity(row.label)

    try:
        return index.find(row, table, is_likely)
    except InputError as error:
        raise InputError(f"{error}{remedy}") from error


def _split_cell(row: Row) -> str | None:
    if (given := row.cells.get("split")) and not split_in(given):
        raise InputError(f"{row.where}: the split is {given!r}. Write train, val or test.")
    return split_in(given) if given else None


def _split_in_path(file: File, layout: Layout) -> str | None:
    """For folders whose layout is too irregular to give it."""
    names = [name for name in file.folder.split("/") if name != layout.classes.get(file)]
    return None if layout.classes else next(filter(None, map(split_named, names)), None)


def require_agreement(entries: list[Entry], classes: Mapping[File, str]) -> None:
    """A label file may call a class by an id where its folder has a name, but must group the images as they do."""
    folders = {class_identity(name) for name in set(classes.values())}
    label_of: dict[object, object] = {}
    folder_of: dict[object, object] = {}
    for row, table, file, _ in entries:
        if file in classes and row.label:
            folder, label = class_identity(classes[file]), class_identity(row.label)
            consistent = label_of.setdefault((table, folder), label) == label
            consistent &= folder_of.setdefault((table, label), folder) == folder
            if not consistent or (label != folder and label in folders):
                raise InputError(
                    f"{row.where} labels {file.name} as {row.label!r}, which disagrees with the class folders. "
                    f"Choose with data.labels={table.name} or data.labels={NO_LABEL_FILES}."
                )


def with_splits(entries: list[Entry], layout: Layout, told: bool) -> list[Entry]:
    """Rows without a split are for training, unless they may be a split of their own."""
    split_of = {entry.file: entry.split for entry in entries if entry.split}
    entries = [entry._replace(split=entry.split or split_of.get(entry.file)) for entry in entries]
    if told:
        return [entry for entry in entries if entry.split]
    open_ones = [entry for entry in entries if not entry.split and "split" not in entry.row.cells]
    labels, files = defaultdict(set), defaultdict(set)
    for entry in open_ones:
        labels[entry.table].add(class_identity(entry.row.label))
        files[entry.table].add(entry.file)
    mixed = [table for table in labels if len(labels[table]) > 1]
    if open_ones and "train" in layout.places:
        depth = layout.places["train"][0].count("/") + 1
        others = sorted({"/".join(entry.file.folder.split("/")[:depth]) or "." for entry in open_ones})
        paths = [*(path for paths in layout.places.values() for path in paths), *others]
        raise unclear_splits(f"the label files list images in {listed(others)}, outside the splits' folders", paths)
    beside_training = any(entry.split == "train" and entry.table not in labels for entry in entries)
    one_lists_all = len(set().union(*files.values())) == max(map(len, files.values()), default=0)
    if (mixed and beside_training) or (len(mixed) > 1 and not one_lists_all):
        tables = sorted({entry.table for entry in entries})
        in_folders = len({table.folder for table in tables}) == len(tables) > len({t.basename for t in tables})
        paths = [table.folder or "." if in_folders else table.name for table in tables]
        raise unclear_splits(f"{listed(paths)} look like splits, but their names do not say which", paths)
    return [entry._replace(split=entry.split or "train") for entry in entries]
