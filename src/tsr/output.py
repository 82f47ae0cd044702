"""The folders that `--out` names. Each lists what tsr wrote there, since it may also hold the user's own files."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tsr.errors import TsrError
from tsr.files import write_file

LISTING = ".tsr-output"


class Written(NamedTuple):
    name: str
    size: int
    sha256: str
    page: str  # the one that it belongs to, if any


def read_listing(content: bytes) -> dict[str, Written]:
    """By name. A later line overrides an earlier one, and a damaged one is passed over."""
    found = {}
    for line in content.splitlines():
        with suppress(ValueError, TypeError):
            written = Written(*json.loads(line))
            if Path(written.name).name == written.name:
                found[written.name] = written
    return found


def write_page(folder: Path, page: str, files: Mapping[str, bytes | str]) -> None:
    """Write a page's files, and remove those of the page that it replaces, unless they were changed since."""
    for name, content in files.items():
        write_output(folder / name, content, page)
    listed = read_listing((folder / LISTING).read_bytes())
    for stale in [written for written in listed.values() if written.page == page and written.name not in files]:
        with suppress(OSError):
            if hashlib.sha256((folder / stale.name).read_bytes()).hexdigest() == stale.sha256:
                (folder / stale.name).unlink()
            del listed[stale.name]
    write_file(folder / LISTING, "".join(map(_line, listed.values())))


def write_output(path: Path, content: bytes | str, page: str = "") -> None:
    """Write a file that no reader of data will take for the user's."""
    content = content.encode() if isinstance(content, str) else content
    write_file(path, content)
    try:
        with path.with_name(LISTING).open("a") as listing:
            listing.write(_line(Written(path.name, len(content), hashlib.sha256(content).hexdigest(), page)))
    except OSError as error:
        raise TsrError(f"cannot write {path.with_name(LISTING)}: {error.strerror or error}.") from error


def _line(written: Written) -> str:
    return json.dumps(written) + "\n"
