"""The folders that `--out` names. Each lists what tsr wrote there, since it may also hold the user's own files."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tsr.files import write_file

log = logging.getLogger(__name__)
LISTING, FORMAT = ".tsr-output", 1
# The endings of what tsr predict and tsr detect write, which so needs no list.
OWN_SUFFIXES = PICTURE_SUFFIX, VIDEO_SUFFIX, LIST_SUFFIX = ".tsr.png", ".tsr.mp4", ".tsr.csv"


class Written(NamedTuple):
    name: str
    size: int
    sha256: str
    page: str  # the one that it belongs to
    format: int = FORMAT


class FreeNames:
    """Names in a folder that no input has, and no other output of this command."""

    def __init__(self, folder: Path, inputs: Iterable[str]) -> None:
        self.folder, self.taken = folder, {_key(Path(file)) for file in inputs}

    def take(self, file: str, *suffixes: str) -> list[Path]:
        """A path for each suffix, named after the file."""
        stem = os.fsencode(Path(file).stem[:100])[:200].decode(errors="ignore")  # a name has 255 bytes at most
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        choices = ([self.folder / f"{name}{suffix}" for suffix in suffixes] for name in names)
        paths = next(paths for paths in choices if self.taken.isdisjoint(map(_key, paths)))
        self.taken.update(map(_key, paths))
        if paths[0].name != f"{stem}{suffixes[0]}":
            log.info("%r is drawn in %r, since its own name is taken.", file, str(paths[0]))
        return paths


def _key(path: Path) -> str:
    return str(path.resolve()).lower()


def read_listing(content: bytes) -> dict[str, Written]:
    """By name. A line that is damaged, or of a newer format, is passed over."""
    found = {}
    for line in content.splitlines():
        with suppress(ValueError, TypeError):
            written = Written(*json.loads(line))
            if written.format == FORMAT and Path(written.name).name == written.name:
                found[written.name] = written
    return found


def write_page(folder: Path, page: str, files: Mapping[str, bytes | str]) -> None:
    """Write a page's files, and remove those of the page that it replaces, unless they were changed since."""
    listing = folder / LISTING
    listed = read_listing(listing.read_bytes()) if listing.is_file() else {}
    for name, text in files.items():
        content = text.encode() if isinstance(text, str) else text
        write_file(folder / name, content)
        listed[name] = Written(name, len(content), hashlib.sha256(content).hexdigest(), page)
    for stale in [written for written in listed.values() if written.page == page and written.name not in files]:
        with suppress(OSError):
            if hashlib.sha256((folder / stale.name).read_bytes()).hexdigest() == stale.sha256:
                (folder / stale.name).unlink()
            del listed[stale.name]
    write_file(listing, "".join(json.dumps(written) + "\n" for written in listed.values()))
