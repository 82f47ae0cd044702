"""What label files say about the images, in any format, before an image is opened."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from tsr.data.readers.sheets import NOT_WESTERN, read_text
from tsr.data.readers.tree import File, size_of
from tsr.errors import FaultsError, InputError

MAX_CLASSES, MAX_BOXES_IN_SCENE, MAX_BOXES = 10_000, 10_000, 5_000_000
MAX_SMALL_FILE = 4 * 2**20
MOST_SHOWN, MOST_COUNTED = 20, 1000
NO_IMAGE = "label files without an image"
Corners = tuple[float, float, float, float]
Size = tuple[float, float]
FRACTIONS: Size = (1, 1)


class Mark(NamedTuple):
    """A box. `place` finds it in its label file. One that could not be understood has only a `fault`."""

    place: int
    box: Corners = (0, 0, 0, 0)
    label: str = ""
    ignored: bool = False
    fault: str = ""


class Labelled(NamedTuple):
    image: File
    source: File | None  # the label file
    marks: list[Mark]
    size: Size | None = None  # of the image that the boxes were measured on
    locate: Callable[[int], str] = "line {}".format
    split: str = "train"


@dataclass
class Annotations:
    images: list[Labelled] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # those that the data declares, in order
    places: dict[str, list[str]] = field(default_factory=dict)  # the folders and files of each split
    used: list[File] = field(default_factory=list)  # beside the images and their label files
    left_out: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, why: str, file: File) -> None:
        self.left_out.setdefault(why, []).append(file.name)
        self.used.append(file)


def refuse_faults(faults: Iterable[tuple[Labelled, int, str]]) -> None:
    """Each is an image, a place in its label file, and what is wrong there."""
    if found := list(islice(faults, MOST_COUNTED + 1)):
        shown = sorted(found, key=lambda fault: (str(fault[0].source), fault[1]))[:MOST_SHOWN]
        lines = [f"{image.source}, {image.locate(place)}: {fault}." for image, place, fault in shown]
        if len(found) == 1:
            raise InputError(f"{lines[0]} Correct or remove it.")
        count = f"over {MOST_COUNTED:,}" if len(found) > MOST_COUNTED else f"{len(found):,}"
        first = f" These are the first {MOST_SHOWN}." * (len(found) > MOST_SHOWN)
        raise FaultsError(f"{count} labels cannot be used. Correct or remove them.{first}", *lines)


def numbers(values: Sequence[object]) -> list[float]:
    """Decimal commas are read. The ValueError names what is no finite number."""
    found = []
    for value in values:
        try:
            number = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
        except TypeError, ValueError, OverflowError:
            number = math.nan
        if not math.isfinite(number) or isinstance(value, bool):
            raise ValueError(f"{value!r:.40} is not a number")
        found.append(number)
    return found


def around(polygon: Sequence[float]) -> Corners:
    return min(polygon[::2]), min(polygon[1::2]), max(polygon[::2]), max(polygon[1::2])


def stated_size(width: object, height: object) -> Size | None:
    """None where it is missing or 0, as some tools write it."""
    with suppress(ValueError):
        across, down = numbers([width, height])
        if min(across, down) > 1:
            return across, down
    return None


def head_of(file: File, length: int) -> bytes:
    """Enough to tell a format by its ASCII words, in UTF-16 too."""
    with file.open() as stream:
        return stream.read(length).replace(b"\0", b"")


def read_small(file: File) -> tuple[str, bool]:
    """A file about one image, or about the classes. And whether it was stored as Unicode."""
    if size_of(file) > MAX_SMALL_FILE:
        raise InputError(f"{file} is larger than {MAX_SMALL_FILE // 2**20} MB, the limit for such a file.")
    return read_text(file)


def require_readable(name: str, is_unicode: bool, file: File) -> None:
    if not is_unicode and NOT_WESTERN.search(name):
        raise InputError(f"{file}: the class {name!r:.60} looks like text in an unknown encoding. Save it as UTF-8.")
