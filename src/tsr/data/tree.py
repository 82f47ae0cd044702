"""The files under a data root, whether that is a folder or a zip archive."""

import hashlib
import os
import unicodedata
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from tsr.errors import InputError, one_line

MAX_FILES = 2_000_000
IGNORED_FOLDERS = {"__MACOSX", "__pycache__", "mlruns", "reports"}


class File(NamedTuple):
    name: str  # below the root, with forward slashes
    path: str  # on disk: the file itself, or the archive that holds it
    stamp: tuple[int, ...]  # changes when the content does
    member: str | None = None

    def open(self) -> IO[bytes]:
        if self.member is None:
            return open(self.path, "rb")  # noqa: PTH123 (pathlib costs a tenth of a small image's decoding)
        return _archive(self.path, self.stamp, os.getpid()).open(self.member)

    def __str__(self) -> str:
        return self.path if self.member is None else f"{self.member} in {self.path}"

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def basename(self) -> str:
        """The last part of the name, in lower case."""
        return self.name.rpartition("/")[2].lower()


def scan(root: Path) -> list[File]:
    """Every visible file under the root, sorted by name."""
    if not root.exists():
        raise InputError(f"'data.root' is {root}, which does not exist.")
    if root.is_file() and root.suffix.lower() != ".zip":
        raise InputError(f"'data.root' is the file {root}. Name a folder or a zip archive, such as {root.parent}.")
    files: list[File] = []
    for file in _walk(str(root), "", ()) if root.is_dir() else unzipped(File("", str(root), _stamp(root.stat()))):
        files.append(file)
        if len(files) > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files. Point 'data.root' at the data alone.")
    return sorted(files)


def unzipped(archive: File) -> Iterator[File]:
    """The files that unpacking an archive where it lies would give."""
    try:
        members = _archive(archive.path, archive.stamp, os.getpid()).namelist()
    except zipfile.BadZipFile as error:
        raise InputError(f"cannot read {archive}: {one_line(error)}. Is the download complete?") from error
    for member in members:
        parts = [part for part in member.replace("\\", "/").split("/") if part != "."]
        if parts[-1] and not any(map(_ignored, parts)):
            name = "/".join(filter(None, [archive.folder, *parts]))
            yield File(unicodedata.normalize("NFC", name), archive.path, archive.stamp, member)


def state(files: list[File]) -> str:
    """A hash that changes when any of the files does."""
    return hashlib.sha256(repr([(file.name, file.stamp) for file in files]).encode()).hexdigest()


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[File]:
    if (real := os.path.realpath(folder)) in ancestors:
        return
    for entry in os.scandir(folder):
        if _ignored(entry.name):
            continue
        name = prefix + unicodedata.normalize("NFC", entry.name)
        if entry.is_dir():
            yield from _walk(entry.path, name + "/", (*ancestors, real))
        elif entry.is_file():
            yield File(name, entry.path, _stamp(entry.stat()))


def _ignored(name: str) -> bool:
    return name.startswith(".") or name in IGNORED_FOLDERS


def _stamp(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@lru_cache(maxsize=8)
def _archive(path: str, stamp: tuple[int, ...], process: int) -> zipfile.ZipFile:
    """One handle for each process, since forks would share its file position."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")  # many archivers write UTF-8 names without saying so
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)
