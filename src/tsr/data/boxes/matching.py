"""Finding the image that a label file is named after, or that it names by a path from another machine."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from tsr.data.images import SUFFIXES
from tsr.data.names import split_of_path
from tsr.data.readers.tree import File
from tsr.errors import InputError

# Folders that say what kind of file they hold, and not which.
KIND = re.compile(r"((jpeg|png)?images?|imgs?|labels?|annotations?|anns?|xmls?|txts?)")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts one before each file that is uploaded to it
MOST_NAMESAKES, MOST_FOLDERS = 100, 6


class Matcher:
    def __init__(self, images: Iterable[File]) -> None:
        self.by_place: dict[str, list[File]] = defaultdict(list)
        self.by_ending: dict[str, list[File]] = defaultdict(list)
        for image in images:
            self.by_place[_place(image.folder, image.basename)].append(image)
            for ending in _endings(image.name):
                self.by_ending[ending].append(image)

    def has_image_of(self, label: File) -> bool:
        """In the same folder, or in its counterpart."""
        return _place(label.folder, label.stem) in self.by_place

    def named_like(self, label: File, stated: str = "") -> File | None:
        """The image of a file such as labels/train/a.txt. `stated` is the name in that file, which may be old."""
        if found := self.by_place.get(_place(label.folder, label.stem)):
            return _nearest(found, stated, label)
        return self.find(label.stem, label) or (self.find(stated, label) if stated else None)

    def find(self, path: str, source: File) -> File | None:
        """The image whose path ends most like this one. A namesake in another split's folder is not taken for it."""
        path = unicodedata.normalize("NFC", path).replace("\\", "/").strip()
        address = unquote(re.sub(r"\?(?!d=).*", "", path).replace("?d=", ""))
        split = split_of_path(posixpath.dirname(path), strict=True) or split_of_path(source.folder, strict=True)
        endings = [*_endings(path), *_endings(address), _bare(UPLOAD_PREFIX.sub("", posixpath.basename(address)))]
        for ending in endings:
            found = self.by_ending.get(ending, [])
            if len(found) > MOST_NAMESAKES:
                found = self.by_place.get(_place(source.folder, ending)) or _refuse(found, source)
            if split and "/" not in ending:
                found = [image for image in found if split_of_path(image.folder, strict=True) in (split, None)]
            if found:
                return _nearest(found, path, source)
        return None


def _nearest(found: list[File], path: str, source: File) -> File:
    if len(found) == 1:
        return found[0]
    name, folders = posixpath.basename(path).lower(), source.folder.split("/")
    split = split_of_path(source.name)

    def closeness(image: File) -> tuple[bool, int, bool, bool]:
        shared = [a == b for a, b in zip(image.folder.split("/"), folders, strict=False)]
        is_photo = bool(KIND.fullmatch(image.folder.rpartition("/")[2].lower()))  # and not its mask
        same_split = bool(split) and split_of_path(image.folder) == split
        return image.basename == name, [*shared, False].index(False), same_split, is_photo

    ranked = sorted(found, key=closeness, reverse=True)
    return ranked[0] if closeness(ranked[0]) > closeness(ranked[1]) else _refuse(ranked, source)[0]


def _refuse(found: list[File], source: File) -> list[File]:
    raise InputError(
        f"{source} could mean {found[0].name} or {found[1].name}. "
        "Rename or remove one of them, or point 'data.root' at a folder that holds only the right one."
    )


def _bare(name: str) -> str:
    """Without an image's suffix, which changes when the images are converted."""
    name = name.lower()
    return name.rpartition(".")[0] if name.endswith(SUFFIXES) else name


def _endings(path: str) -> list[str]:
    """Longest first."""
    parts = _bare(path).split("/")[-1 - MOST_FOLDERS :]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _place(folder: str, name: str) -> str:
    return "/".join([*(part for part in folder.lower().split("/") if part and not KIND.fullmatch(part)), _bare(name)])
