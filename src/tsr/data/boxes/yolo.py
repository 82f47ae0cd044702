"""YOLO's labels: a text file for each image, with a class id and four fractions on each line."""

import re
from itertools import islice

from tsr.data.boxes.annotations import (
    FRACTIONS,
    MAX_BOXES_IN_SCENE,
    MAX_CLASSES,
    NO_IMAGE,
    Annotations,
    Labelled,
    Mark,
    around,
    numbers,
    read_small,
)
from tsr.data.boxes.class_lists import Declared, is_class_list
from tsr.data.boxes.matching import Matcher
from tsr.data.boxes.splits import is_image_list
from tsr.data.readers.tree import File
from tsr.errors import counted, listed


def may_be_labels(file: File, matcher: Matcher) -> bool:
    is_other = is_class_list(file) or is_image_list(file, matcher) or file.basename.startswith(("readme", "license"))
    return file.basename.endswith(".txt") and not is_other


def read_yolo(files: list[File], images: list[File], matcher: Matcher, declared: Declared | None) -> Annotations:
    """In this format an image without a label file has no sign, if other images in its folder have one."""
    found = Annotations()
    matched = {file: matcher.named_like(file) for file in files}
    label_folders = {file.folder for file, image in matched.items() if image}
    for file, image in matched.items():
        if image:
            found.images.append(Labelled(image, file, _read_marks(file, declared), FRACTIONS))
        elif file.folder in label_folders:
            found.leave_out(NO_IMAGE, file)
    labelled = {image.image for image in found.images}
    folders = {image.folder for image in labelled}
    found.images += [
        Labelled(image, None, [], FRACTIONS) for image in images if image.folder in folders and image not in labelled
    ]
    if declared:
        found.classes = list(declared.names.values())
    else:
        most = max((int(mark.label) for image in found.images for mark in image.marks if mark.label), default=-1)
        found.classes = list(map(str, range(most + 1)))
        found.notes.append("no data.yaml, classes.txt or obj.names names the classes, so they go by their ids.")
    return found


def unlabelled_note(images: list[Labelled]) -> list[str]:
    names = [image.image.name for image in images if not image.source]
    note = f"there is no label file for {counted(len(names), 'image')}: {listed(names, 3)}."
    return [f"{note} Each counts as showing no sign, so remove any that are not labelled yet."] if names else []


def _read_marks(file: File, declared: Declared | None) -> list[Mark]:
    lines = ((place, line.partition("#")[0].strip()) for place, line in enumerate(read_small(file)[0].splitlines(), 1))
    return list(islice((_mark(place, line, declared) for place, line in lines if line), MAX_BOXES_IN_SCENE + 1))


def _mark(place: int, line: str, declared: Declared | None) -> Mark:
    cells = re.split(r",?[\s;]+", line)
    try:
        label, *values = numbers(cells if cells[1:] else line.split(","))
        name = _class_name(label, declared)
    except ValueError as error:
        return Mark(place, fault=str(error))
    if len(values) == 4 or (len(values) > 4 and declared and declared.has_keypoints):
        x, y, width, height = values[:4]
        return Mark(place, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), name)
    if len(values) >= 6 and len(values) % 2 == 0:
        return Mark(place, around(values), name)
    return Mark(place, fault=f"it has {len(values) + 1} values, and should be 'class x y width height', or a polygon")


def _class_name(label: float, declared: Declared | None) -> str:
    if declared and label not in declared.names:
        ids = f"{min(declared.names)} to {max(declared.names)}"
        raise ValueError(f"the class {label:g} is unknown: {declared.file.name} has the ids {ids}")
    if not declared and not (label.is_integer() and 0 <= label < MAX_CLASSES):
        raise ValueError(f"the class {label:g} should be a whole number from 0 to {MAX_CLASSES - 1:,}")
    return declared.names[int(label)] if declared else str(int(label))
