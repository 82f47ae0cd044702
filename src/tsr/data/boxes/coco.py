"""COCO's labels: a JSON file that lists images, categories and annotations, with boxes in pixels."""

import json
import re
from collections import defaultdict
from functools import cached_property
from typing import Any

from tsr.data.boxes.annotations import (
    Annotations,
    Labelled,
    Mark,
    around,
    head_of,
    numbers,
    require_readable,
    stated_size,
)
from tsr.data.boxes.matching import Matcher
from tsr.data.names import split_of_path
from tsr.data.readers.sheets import read_text
from tsr.data.readers.tree import File
from tsr.errors import InputError

PARTS = ("images", "categories", "annotations")
TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}]')
Entry = dict[str, Any]


def is_coco(file: File) -> bool:
    if not file.basename.endswith(".json"):
        return False
    head = head_of(file, 2**22)
    is_list = re.match(rb"[^\w{]*\[", head)  # Label Studio's and Create ML's own formats have "annotations" too
    return not is_list and bool(re.search(rb'"(images|annotations)"\s*:\s*\[', head))


def read_coco(files: list[File], matcher: Matcher) -> Annotations:
    """A listed image without annotations has no sign. One that is not listed is not labelled."""
    found = Annotations()
    for file in sorted(files, key=lambda file: split_of_path(file.name) != "train"):
        images, categories, annotations = _load(file)
        if not annotations:  # as in a test set whose labels are kept secret
            found.leave_out("COCO files without annotations", file)
            continue
        lines = _Lines(file, [entry.get("id") for entry in annotations])
        names, marks = _categories(categories, annotations, lines), defaultdict(list)
        listed = _by_id(images, "images", "file_name", lines)
        for index, entry in enumerate(annotations):
            if (image_id := str(entry.get("image_id"))) not in listed:
                raise InputError(
                    f"{file}, {lines.locate(index)}: no image has the id {image_id:.40}. Correct or remove it."
                )
            marks[image_id].append(_mark(index, entry, names))
        missing = []
        for image_id, entry in listed.items():
            if image := matcher.find(str(entry["file_name"]), file):
                size = stated_size(entry.get("width"), entry.get("height"))
                found.images.append(Labelled(image, file, marks[image_id], size, lines.locate))
            else:
                missing.append(str(entry["file_name"]))
        if missing:
            found.left_out.setdefault("images that are listed but missing", []).extend(missing)
            found.notes.append(
                f"{len(missing):,} of the {len(listed):,} images in {file.name} are missing, and are left out."
            )
        found.classes += names.values()
        found.used.append(file)
    return found


class _Lines:
    """Where a file's entries begin. That is worked out only for an error, since `json` does not tell."""

    def __init__(self, file: File, annotation_ids: list[object]) -> None:
        self.file, self.annotation_ids = file, annotation_ids

    def locate(self, index: int) -> str:
        known = self.annotation_ids[index]
        which = f"annotations[{index}]" if known is None else f"annotation {known!s:.40}"
        return f"line {self.starts['annotations'][index]}, {which}"

    @cached_property
    def starts(self) -> dict[str, list[int]]:
        text, starts = read_text(self.file)[0], defaultdict(list)
        depth, key, line, counted = 0, "", 1, 0
        for token in TOKEN.finditer(text):
            if token[0] == "{" and depth == 1:
                line, counted = line + text.count("\n", counted, token.start()), token.start()
                starts[key].append(line)
            elif depth == 1 and token[0] != "}":
                key = json.loads(token[0])
            depth += (token[0] == "{") - (token[0] == "}")
        return starts


def _load(file: File) -> list[list[Entry]]:
    text, is_unicode = read_text(file)
    try:
        values = json.loads(text, object_hook=_without_outline)
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Correct the JSON, or export it again.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{file} is nested too deep, or holds too long a number. Export it again.") from error
    parts = [values.get(part) or [] for part in PARTS]
    for part, entries in zip(PARTS, parts, strict=True):
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise InputError(f"{file}: '{part}' should be a list of objects. Name the COCO files with 'data.labels'.")
    for category in parts[1]:
        require_readable(str(category.get("name")), is_unicode, file)
    return parts


def _without_outline(entry: Entry) -> Entry:
    """Outlines are most of a file, and would be most of the memory."""
    if entry.get("bbox"):
        entry.pop("segmentation", None)
    return entry


def _by_id(entries: list[Entry], part: str, needed: str, lines: _Lines) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for index, entry in enumerate(entries):
        if lacking := [key for key in ("id", needed) if entry.get(key) is None or not str(entry[key]).strip()]:
            fault = f"has no '{lacking[0]}'"
        elif found.setdefault(str(entry["id"]), entry)[needed] != entry[needed]:
            fault = f"has the id {entry['id']!s:.40}, as an earlier one does"
        else:
            continue
        raise InputError(f"{lines.file}, line {lines.starts[part][index]}: {part}[{index}] {fault}. Correct it.")
    return found


def _categories(categories: list[Entry], annotations: list[Entry], lines: _Lines) -> dict[str, str]:
    """Names in the order of their ids, without one that has no box and only stands above the others, as Roboflow's."""
    by_id = _by_id(categories, "categories", "name", lines)
    if not by_id:
        raise InputError(f"{lines.file} has no 'categories'. Name the files that hold boxes with 'data.labels'.")
    used = {str(entry.get("category_id")) for entry in annotations}
    names = {key: str(by_id[key]["name"]).strip() for key in sorted(by_id, key=lambda key: (len(key), key))}
    above = {str(entry.get("supercategory")) for key, entry in by_id.items() if key != "0"}
    is_dummy = "0" not in used and (names.get("0") in above or names.get("0", "").strip("_") == "background")
    return {key: name for key, name in names.items() if not (is_dummy and key == "0")}


def _mark(index: int, entry: Entry, names: dict[str, str]) -> Mark:
    ignored = any(entry.get(flag) in (1, "1", "true") for flag in ("iscrowd", "ignore"))
    if (category := str(entry.get("category_id"))) not in names:
        return Mark(index, fault=f"the class {category:.40} is unknown: no category has that id")
    try:
        match entry.get("bbox"), entry.get("segmentation"):
            case [_, _, _, _] as values, _:
                x, y, width, height = numbers(values)
                return Mark(index, (x, y, x + width, y + height), names[category], ignored)
            case None | [], [_, *_] as parts if all(isinstance(part, list) and len(part) >= 6 for part in parts):
                return Mark(index, around(numbers([v for part in parts for v in part])), names[category], ignored)
    except ValueError as error:
        return Mark(index, fault=str(error))
    return Mark(index, fault="its 'bbox' should be [x, y, width, height]")
