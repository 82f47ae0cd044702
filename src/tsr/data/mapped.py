"""Large sets of images as files in the cache, which are memory-mapped and so shared among processes.

A file holds bare pixels, is named by their hash, and never changes. Whoever writes or maps one holds a shared lock on
it, which ends with the process however that ends, and only files without a lock are removed. Beside each is a stamp,
which says when the file was last known to be whole, and whose own time is that of the last use.
"""

import hashlib
import logging
import math
import mmap
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tsr.data.lazy import Images, LazyImages, Stored, stacked_in_memory
from tsr.data.memory import fits_in_memory
from tsr.errors import InputError, TsrError
from tsr.folders import cache_folder
from tsr.interrupts import on_interrupt

log = logging.getLogger(__name__)
SPARE_BYTES = 2**30  # stay free on the disk, for the runs themselves
REMEDY = "Set TSR_CACHE to a folder with more room, or lower 'data.size'."


def largest_in_memory() -> int:
    """The bytes above which a set is mapped."""
    return int(_setting("TSR_MAP_ABOVE_MB", 256) * 2**20)


def stacked(pieces: Iterable[np.ndarray], count: int) -> Images:
    """`count` images, which arrive a few at a time. A small set is an array, and a large one a mapped file."""
    rest = iter(pieces)
    first = next(rest)
    shape, pieces = (count, *first.shape[1:]), chain([first], rest)
    if math.prod(shape) <= largest_in_memory():
        return stacked_in_memory(pieces, shape)
    return LazyImages.of(spooled(pieces, shape))


def spooled(pieces: Iterator[np.ndarray], shape: tuple[int, ...]) -> Stored:
    """Write the pieces to a file, and map it. If the cache has no room and memory has, they stay there."""
    size, partial = math.prod(shape), _folder() / f"{uuid.uuid4().hex}.partial"
    need = f"the images take {size / 2**30:.1f} GB, and cannot be kept in {partial.parent}"
    with ExitStack() as stack:
        stack.callback(_remove, partial)
        stack.enter_context(on_interrupt(lambda: _remove(partial)))
        try:
            file = _reserve(partial, size, stack)
        except OSError as error:
            if not fits_in_memory(size):
                raise InputError(f"{need}: {error.strerror or error}. {REMEDY}") from error
            log.warning("%s: %s. Going on with them in memory. %s", need, error.strerror or error, REMEDY)
            _remove(partial)
            return Stored(stacked_in_memory(pieces, shape))
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(content := np.ascontiguousarray(piece).data)
            _write(file, content.cast("B"), need)
        _write(file, None, need)
        name = digest.hexdigest()[:32]
        if not (part := open_mapped(name, shape)):  # it may be there under another key
            part = Stored(_map(file, shape), name)
            with suppress(OSError):  # the cache has been deleted meanwhile, and the mapping outlasts that
                path = partial.replace(partial.with_name(f"{name}.pixels"))
                path.with_suffix(".stamp").write_text(_stamp(file))
        return part


def open_mapped(name: str, shape: tuple[int, ...]) -> Stored | None:
    """None if the file is gone or damaged. It is hashed again only if it was written to, or copied."""
    path = _folder() / f"{name}.pixels"
    stamp, known = path.with_suffix(".stamp"), None
    try:
        with path.open("rb") as file:
            _lock(file, shared=True)
            with suppress(OSError, ValueError):
                known = stamp.read_text()
            if known != _stamp(file) and hashlib.file_digest(file, "sha256").hexdigest()[:32] != name:
                return None
            with suppress(OSError):  # a cache may be read-only
                stamp.touch() if known == _stamp(file) else stamp.write_text(_stamp(file))
            return Stored(_map(file, shape), name)
    except OSError:
        return None


def _reserve(partial: Path, size: int, stack: ExitStack) -> BinaryIO:
    partial.parent.mkdir(parents=True, exist_ok=True)
    _make_room(partial.parent, size)
    file = stack.enter_context(partial.open("w+b", buffering=0))
    _lock(file, shared=True)
    if hasattr(os, "posix_fallocate"):  # or another process could take the room while the images are decoded
        os.posix_fallocate(file.fileno(), 0, size)
    return file


def _write(file: BinaryIO, content: memoryview | None, need: str) -> None:
    """None ends the file. Writing through a mapping would turn a full disk into SIGBUS."""
    try:
        if content is None:
            os.fsync(file.fileno())
        while content:
            content = content[file.write(content) :]
    except OSError as error:
        raise TsrError(f"{need}: {error.strerror or error}. {REMEDY}") from error


def _map(file: BinaryIO, shape: tuple[int, ...]) -> np.ndarray:
    """The mapping keeps the file open, and so locked."""
    try:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8).reshape(shape)
    except OSError as error:
        raise InputError(
            f"cannot map {math.prod(shape) / 2**30:.1f} GB of images from {_folder()}: {error.strerror}. "
            "Raise ulimit -v, or set TSR_CACHE to a folder on another disk, or lower 'data.size'."
        ) from error


def _make_room(folder: Path, size: int) -> None:
    """Remove what killed processes left, and then the files that were used longest ago, as far as is needed."""
    for path in folder.glob("*.partial"):
        if not _in_use(path):
            _remove(path)
    files = sorted(_files(folder))
    idle = [(length, path) for _, length, path in files if not _in_use(path)]
    free = shutil.disk_usage(folder).free
    if size + SPARE_BYTES > (most := free + sum(length for length, _ in idle)):
        raise OSError(f"its disk has room for {max(0, most - SPARE_BYTES) / 2**30:.1f} GB")
    total = size + sum(length for _, length, _ in files)
    excess = max(size + SPARE_BYTES - free, total - _setting("TSR_CACHE_GB", 50) * 2**30)
    for length, path in idle:
        if excess > 0:
            _remove(path)
            _remove(path.with_suffix(".stamp"))
            excess -= length


def _files(folder: Path) -> Iterator[tuple[float, int, Path]]:
    """Each with the time of its last use, and its size."""
    for path in folder.glob("*.pixels"):
        with suppress(FileNotFoundError):  # another process is making room
            stamp = path.with_suffix(".stamp")
            yield (stamp if stamp.exists() else path).stat().st_mtime, path.stat().st_size, path


def _in_use(path: Path) -> bool:
    """A file that is not this user's to change counts as in use."""
    try:
        with path.open("r+b") as file:
            return not _lock(file, shared=False)
    except OSError:
        return True


def _lock(file: BinaryIO, shared: bool) -> bool:
    """False if another holds it. Windows needs none, since it does not remove a file that is open."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # some file systems have no locks
            return not isinstance(error, BlockingIOError)
    return True


def _stamp(file: BinaryIO) -> str:
    status = os.fstat(file.fileno())
    return f"{status.st_size} {status.st_mtime_ns}"


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _folder() -> Path:
    return cache_folder() / "images"


def _setting(name: str, default: float) -> float:
    text = os.environ.get(name) or default
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"{name} is {text!r}, but should be a number, such as {default}.")
