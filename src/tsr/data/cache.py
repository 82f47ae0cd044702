"""Arrays that are computed once, and kept on disk under a hash of everything that they depend on."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from tsr.components import trusted_folders
from tsr.data.signset import SignSet, Splits
from tsr.errors import TsrError
from tsr.files import atomic_write, fingerprint_code
from tsr.folders import cache_folder
from tsr.transforms.pipeline import Preprocessing

log = logging.getLogger(__name__)
Arrays = dict[str, np.ndarray]
MAX_BYTES = 10 * 2**30


def preprocessed(signs: SignSet, preprocessing: Preprocessing) -> SignSet:
    if not preprocessing.transforms or not len(signs):
        return signs
    key = (signs.fingerprint, preprocessing.section, fingerprint_code(*trusted_folders))
    return signs.with_images(cached(key, lambda: {"images": preprocessing(signs.images)})["images"])


def cached_splits(key: object, load: Callable[[], Splits]) -> Splits:
    fields = ("images", "labels", "tracks")

    def flattened() -> Arrays:
        splits = load()
        arrays = {f"{name}.{f}": getattr(signs, f) for name, signs in splits.present().items() for f in fields}
        return arrays | {"class_names": np.array(splits.train.class_names), "notes": np.array(splits.notes, str)}

    arrays = cached(key, flattened)
    names = tuple(arrays["class_names"].tolist())
    sets = {
        name: SignSet(arrays[f"{name}.images"], arrays[f"{name}.labels"], arrays[f"{name}.tracks"], names)
        for name in ("train", "val", "test")
        if f"{name}.images" in arrays
    }
    return Splits(**sets, notes=tuple(arrays["notes"].tolist()))


def cached(key: object, compute: Callable[[], Arrays]) -> Arrays:
    """Of several processes that want one entry, one computes it and the others wait."""
    path = cache_folder() / "arrays" / f"{hashlib.sha256(repr((_toolchain(), key)).encode()).hexdigest()[:32]}.npz"
    if arrays := _read(path):
        return arrays
    with ExitStack() as stack:
        with suppress(OSError):  # the write below reports a cache that cannot be used
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if arrays := _read(path):
            return arrays
        arrays = compute()
        try:
            with atomic_write(path) as file:
                np.savez(file, allow_pickle=False, **arrays)
            _evict(path.parent)
        except TsrError as error:
            log.warning("%s Going on without the cache; TSR_CACHE names another folder for it.", error)
        return arrays


def _read(path: Path) -> Arrays | None:
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
    except Exception:  # absent, cut short, or failing the archive's checksums: all mean "compute it"
        return None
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
    return code, cv2.__version__, np.__version__, version("albumentations"), version("pillow")
