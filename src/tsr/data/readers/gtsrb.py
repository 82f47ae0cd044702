"""Finding a copy of GTSRB, in any of its layouts, among the files under a root."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tsr.data.cache import cached_splits
from tsr.data.names import SPLIT_NAMES
from tsr.data.readers.frames import read_frames, training_folders
from tsr.data.readers.leftovers import left_out
from tsr.data.readers.parquet import read_parquet
from tsr.data.readers.pickles import read_pickle
from tsr.data.readers.shards import is_shard
from tsr.data.readers.tree import File, Tree, survey, unzipped
from tsr.data.signset import Reading, SignSet, Splits
from tsr.errors import InputError, listed

OLD_TRAINING_SIZE = 26_640
LAYOUT_FOLDERS = re.compile(r"(/(images|final_training|training|train|gtsrb|data))*$")


def read_gtsrb(root: Path, size: int, crop: bool) -> Splits:
    tree = survey(root)
    return cached_splits(("gtsrb", tree.state, size, crop), lambda: _read(tree, size, crop))


def _read(tree: Tree, size: int, crop: bool) -> Splits:
    root = tree.root
    if not (copies := _copies(tree, size, crop)):
        archives = [file for file in tree.files if file.basename.endswith(".zip") and file.member is None]
        tree = tree._replace(files=sorted(file for archive in archives for file in unzipped(archive)))
        copies = _copies(tree, size, crop)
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
    splits = copies[nearest[0]]()
    if len(splits.train) + len(splits.val or ()) == OLD_TRAINING_SIZE:
        note = "this copy has GTSRB's older training set of 26,640 images, not the final 39,209."
        splits = replace(splits, notes=(*splits.notes, note))
    read = {name.rpartition("[")[0] if nearest[0][1] != "images" else name for name in _file_names(splits)}
    used = [file for file in tree.files if file.name in read or file.basename.endswith(".csv")]
    return replace(splits, reading=replace(splits.reading, left_out=left_out(tree, used)))


def _file_names(splits: Splits) -> list[str]:
    return [name for signs in splits.present().values() for name in signs.origins["file"]]


def _copies(tree: Tree, size: int, crop: bool) -> dict[tuple[str, str], Callable[[], Splits]]:
    """A reader for each copy, by its folder and kind."""
    files = tree.files
    copies: dict[tuple[str, str], Callable[[], Splits]] = {
        (folder, "images"): partial(read_frames, tree, folder, frames, size, crop)
        for folder, frames in training_folders(files).items()
    }
    pickles = [file for file in files if file.basename.endswith((".p", ".pkl", ".pickle"))]
    for folder, found in _by_split(pickles, r"(?:(?P<folder>.*)/)?{}\.\w+").items():
        copies[folder, "pickles"] = partial(_read_pickles, found, size, crop)
    shards = list(filter(is_shard, files))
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
    read = {split: read_pickle(files[0], size, crop) for split, files in found.items()}
    splits = _joined({split: files[:1] for split, files in found.items()}, {s: signs for s, (signs, _) in read.items()})
    if size <= (side := read["train"][1]):
        return splits
    note = (
        f"the pickles hold images of {side} px, which are enlarged to {size}. For sharper ones, point 'data.root' at "
        "the native-size images, or leave it unset to download them."
    )
    return replace(splits, notes=(note,))


def _read_shards(found: dict[str, list[File]], size: int, crop: bool) -> Splits:
    if crop:
        raise InputError("'data.crop' needs boxes, and the parquet files have none.")
    return _joined(found, {split: read_parquet(files, size) for split, files in found.items()})


def _joined(found: dict[str, list[File]], sets: dict[str, SignSet]) -> Splits:
    reading = Reading({split: listed([file.name for file in files], 2) for split, files in found.items()})
    return Splits(sets["train"], sets.get("val"), sets.get("test"), reading=reading).with_tracks_apart()
