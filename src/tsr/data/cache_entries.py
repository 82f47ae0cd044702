"""The cache's entries: arrays that are computed once, and kept on disk under a hash of all that they depend on."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from filelock import AcquireReturnProxy, FileLock, Timeout

from tsr.data.lazy import LazyImages
from tsr.data.mapped import largest_in_memory, open_mapped
from tsr.errors import TsrError
from tsr.files import atomic_write, fingerprint_code
from tsr.folders import cache_folder

log = logging.getLogger(__name__)
Arrays = dict[str, Any]  # arrays, and lazy images, of which an entry holds the rows and the names of the files
MAX_BYTES = 10 * 2**30
FILES = "mapped files"
PATIENCE = 10  # seconds of waiting for another process, before the user is told


def cached(key: object, compute: Callable[[], Arrays]) -> Arrays:
    """Of several processes that want one entry, one computes it and the others wait."""
    name = hashlib.sha256(repr((_toolchain(), largest_in_memory(), key)).encode()).hexdigest()[:32]
    path = cache_folder() / "arrays" / f"{name}.npz"
    if arrays := _read(path):
        return arrays
    with ExitStack() as stack:
        with suppress(OSError):  # the write below reports a cache that cannot be used
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(path.with_suffix(".lock")))
        if arrays := _read(path):
            return arrays
        arrays = compute()
        try:
            _write(path, arrays)
        except TsrError as error:
            log.warning("%s Going on without the cache; TSR_CACHE names another folder for it.", error)
        return arrays


def _locked(path: Path) -> AcquireReturnProxy:
    try:
        return FileLock(path).acquire(timeout=PATIENCE)
    except Timeout:
        log.info("waiting for another process that is preparing the same images.")
        return FileLock(path).acquire()


def _write(path: Path, arrays: Arrays) -> None:
    files = {name: images.files for name, images in arrays.items() if isinstance(images, LazyImages)}
    if not all(files.values()):  # the cache had no room for them
        return
    plain = arrays | {name: arrays[name].rows for name in files}
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, **plain, **{FILES: np.array(json.dumps(files))})
    _evict(path.parent)


def _read(path: Path) -> Arrays | None:
    try:
        with np.load(path) as stored:
            arrays: Arrays = dict(stored)
        files = json.loads(arrays.pop(FILES).item())
    except Exception:  # absent, cut short, or failing the archive's checksums: all mean "compute it"
        return None
    opened = cache(open_mapped)  # the splits of a data set share a file
    for name, described in files.items():
        parts = tuple(part for file, shape in described if (part := opened(file, tuple(shape))))
        if len(parts) < len(described):
            return None
        arrays[name] = LazyImages(parts, arrays[name])
    with suppress(OSError):
        path.touch()
    return arrays


def _evict(folder: Path) -> None:
    with suppress(FileNotFoundError):  # another process is evicting
        total = 0
        for rank, path in enumerate(sorted(folder.glob("*.npz"), key=lambda p: -p.stat().st_mtime)):
            total += path.stat().st_size
            if rank and total > MAX_BYTES:
                path.unlink()


@cache
def _toolchain() -> tuple[str, ...]:
    code = fingerprint_code(Path(__file__).parent, Path(__file__).parents[1] / "transforms")
    return code, cv2.__version__, np.__version__, *map(version, ("albumentations", "pillow", "pillow-heif", "scipy"))
