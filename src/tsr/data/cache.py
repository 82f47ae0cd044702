"""Arrays that are computed once, and kept on disk under a hash of everything that they depend on."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from tsr.data.signset import ORIGIN, Reading, SignSet, Splits
from tsr.errors import TsrError
from tsr.files import atomic_write, fingerprint_code
from tsr.folders import cache_folder
from tsr.transforms.pipeline import Preprocessing
from tsr.trust import ALWAYS, is_in_trusted_folder, targets_in, trusted, within

log = logging.getLogger(__name__)
Arrays = dict[str, np.ndarray]
MAX_BYTES = 10 * 2**30
ARRAYS, TEXTS, HASHES = ("images", "labels", "tracks"), ("file", "track"), ("source", "pixels")


def preprocessed(signs: SignSet, preprocessing: Preprocessing) -> SignSet:
    if not preprocessing.transforms or not len(signs):
        return signs
    if not all(within(name, ALWAYS) or is_in_trusted_folder(name) for name in targets_in(preprocessing.section)):
        return signs.with_images(preprocessing(signs.images))  # no key would notice a change in that code
    key = (signs.fingerprint, preprocessing.section, fingerprint_code(*trusted().folders))
    return signs.with_images(cached(key, lambda: {"images": preprocessing(signs.images)})["images"])


def cached_splits(key: object, load: Callable[[], Splits]) -> Splits:
    def flattened() -> Arrays:
        splits = load()
        sets = {"train": splits.train, **splits.present()}
        arrays = {f"{name}.{f}": getattr(signs, f) for name, signs in sets.items() for f in ARRAYS}
        arrays |= {f"{name}.{f}": signs.origins[f] for name, signs in sets.items() for f in HASHES}
        texts = {name: [signs.origins[f].tolist() for f in TEXTS] for name, signs in sets.items()}
        rest = json.dumps([texts, splits.train.class_names, splits.notes, vars(splits.reading)])
        return arrays | {"rest": np.frombuffer(rest.encode(), np.uint8)}

    arrays = cached(key, flattened)
    texts, class_names, notes, reading = json.loads(arrays["rest"].tobytes())
    sets = {}
    for name, columns in texts.items():
        images, labels, tracks = (arrays[f"{name}.{f}"] for f in ARRAYS)
        sets[name] = SignSet(images, labels, tracks, tuple(class_names), np.empty(len(labels), ORIGIN))
        for f, values in zip((*TEXTS, *HASHES), [*columns, *(arrays[f"{name}.{f}"] for f in HASHES)], strict=True):
            sets[name].origins[f] = values
    return Splits(sets["train"], sets.get("val"), sets.get("test"), tuple(notes), Reading(**reading))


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
    return code, cv2.__version__, np.__version__, *map(version, ("albumentations", "pillow", "pillow-heif", "scipy"))
