"""The folders that `--out` names. Each lists what tsr wrote there, since it may also hold the user's own files."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tsr.files import write_file

LISTING, FORMAT = ".tsr-output", 1
PICTURE_SUFFIX = ".tsr.png"  # of what tsr predict draws, which so needs no list


class Written(NamedTuple):
    name: str
    size: int
    sha256: str
    page: str  # the one that it belongs to
    format: int = FORMAT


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
