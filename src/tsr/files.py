"""Files: writing them whole or not at all, finding them after a move, and telling when source code changes."""

import errno
import glob
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import psutil

from tsr.errors import InputError, TsrError
from tsr.imports import hash_files, imported_modules, needed_files, source_files
from tsr.scope import once_per_call


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for other in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.partial"):
            if not psutil.pid_exists(int(other.suffixes[-2][1:])):
                other.unlink(missing_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        kind = InputError if error.errno in (errno.EACCES, errno.EROFS) else TsrError
        raise kind(f"cannot write {path}: {error.strerror or error}.") from error


def write_file(path: Path, content: bytes | str) -> None:
    with atomic_write(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_files(folder: Path, files: Mapping[str, bytes | str]) -> None:
    for name, content in files.items():
        write_file(folder / name, content)


def moved_here(path: Path) -> list[Path]:
    """Where an absolute path may now lie, if it moved along with the working directory."""
    tails = (Path(*path.parts[start:]) for start in range(1, len(path.parts)))
    return [tail for tail in tails if tail.exists()]


@once_per_call
def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def fingerprint_code(*folders: Path) -> str:
    """A hash of the Python files in these folders, and of the user's files elsewhere that the loaded ones import."""
    found = [source_files(folder) for folder in folders]
    imported = imported_modules() if folders else {}
    modules = [imported[str(path)] for files in found for path in files.values() if str(path) in imported]
    hashes = [hash_files(files) for files in [*found, needed_files(modules, folders)]]
    return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()[:16]
