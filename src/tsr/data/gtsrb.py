"""Finding a copy of GTSRB, in any of its layouts, among the files under a root."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tsr.data.cache import cached_splits
from tsr.data.frames import read_frames, training_folders
from tsr.data.parquet import read_parquet
from tsr.data.pickles import read_pickle
from tsr.data.signset import Splits
from tsr.data.tree import File, scan, state, unzipped
from tsr.errors import InputError

SPLIT_NAMES = {"train": "train(ing)?", "val": "val(id|idation)?", "test": "test(ing)?"}
LAYOUT_FOLDERS = re.compile(r"(/(images|final_training|training|train|gtsrb|data))*$")


def read_gtsrb(root: Path, size: int, crop: bool) -> Splits:
    files = scan(root)
    return cached_splits(("gtsrb", str(root), state(files), size, crop), lambda: _read(root, files, size, crop))


def _read(root: Path, files: list[File], size: int, crop: bool) -> Splits:
    copies = _copies(files, size, crop)
    if not copies:
        archives = [file for file in files if file.basename.endswith(".zip") and file.member is None]
        copies = _copies(sorted(file for archive in archives for file in unzipped(archive)), size, crop)
    if not copies:
        raise InputError(
            f"found no GTSRB under {root}. It should hold train.p, parquet files, or a folder of images for each "
            "class, as in GTSRB/Final_Training/Images or Train. For other signs, use data=folder."
        )
    # A copy's depth is that of the folder that was unpacked, however deep its layout goes.
    depths = {where: LAYOUT_FOLDERS.sub("", f"/{where[0]}".rstrip("/").lower()).count("/") for where in copies}
    nearest = [where for where in copies if depths[where] == min(depths.values())]
    if len(nearest) > 1:
        places = " and ".join(f"{kind} in {folder or '.'}" for folder, kind in nearest)
        raise InputError(f"{root} holds several copies of GTSRB: {places}. Point 'data.root' at a folder with one.")
    return copies[nearest[0]]()


def _copies(files: list[File], size: int, crop: bool) -> dict[tuple[str, str], Callable[[], Splits]]:
    """A reader for each copy, by its folder and kind."""
    copies: dict[tuple[str, str], Callable[[], Splits]] = {
        (folder, "images"): partial(read_frames, files, folder, frames, size, crop)
        for folder, frames in training_folders(files).items()
    }
    pickles = [file for file in files if file.basename.endswith((".p", ".pkl", ".pickle"))]
    for folder, found in _by_split(pickles, r"(?:(?P<folder>.*)/)?{}\.\w+").items():
        copies[folder, "pickles"] = partial(_read_pickles, found, size, crop)
    shards = [file for file in files if file.basename.endswith(".parquet")]
    for folder, found in _by_split(shards, r"(?:(?P<folder>.*?)/)??(\w+-)?{}\b[^/]*(/[^/]*)?").items():
        copies[folder, "parquet"] = partial(_read_shards, found, size, crop)
    return copies


def _by_split(files: list[File], pattern: str) -> dict[str, dict[str, list[File]]]:
    folders: dict[str, dict[str, list[File]]] = {}
    for split, name in SPLIT_NAMES.items():
        for file in files:
            if found := re.fullmatch(pattern.format(name), file.name, re.IGNORECASE):
                folders.setdefault(found["folder"] or "", {}).setdefault(split, []).append(file)
    return {folder: found for folder, found in folders.items() if "train" in found}


def _read_pickles(found: dict[str, list[File]], size: int, crop: bool) -> Splits:
    return Splits(**{split: read_pickle(files[0], size, crop) for split, files in found.items()}, notes=())


def _read_shards(found: dict[str, list[File]], size: int, crop: bool) -> Splits:
    if crop:
        raise InputError("'data.crop' needs boxes, and the parquet files have none.")
    return Splits(**{split: read_parquet(files, size) for split, files in found.items()}, notes=())
