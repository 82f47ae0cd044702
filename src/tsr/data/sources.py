"""The options of the `data` group."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tsr.components import Count
from tsr.data.boxes.formats import read_boxes
from tsr.data.boxes.gtsdb import download_gtsdb, read_gtsdb
from tsr.data.cache import cached_scenes, cached_splits
from tsr.data.drawn.roads import plan_scenes, scene_splits
from tsr.data.drawn.synthetic import draw_splits
from tsr.data.readers.download import download
from tsr.data.readers.folder import read_folder
from tsr.data.readers.gtsrb import read_gtsrb
from tsr.data.readers.legacy import read_legacy_folder
from tsr.data.readers.split_setting import named_splits
from tsr.data.signset import Splits
from tsr.errors import InputError
from tsr.folders import cache_folder


def gtsrb(root: Path | None = None, size: int = 32, crop: bool = False) -> Splits:
    """GTSRB in any common layout. Without a root, the official archives are downloaded."""
    return read_gtsrb(root or download(cache_folder() / "gtsrb"), size, crop)


def gtsdb(root: Path | None = None, size: int = 32, crop: bool = False, scenes: bool = False) -> Splits:
    """GTSDB's scenes, or their signs. Without a root, the official archive is downloaded."""
    return read_gtsdb(root or download_gtsdb(cache_folder() / "gtsdb"), scenes, size, crop)


def folder(
    root: Path | None, labels: str | None = None, size: int = 32, crop: bool = False, splits: Any = None,
    legacy: bool = False,
) -> Splits:  # fmt: skip
    """The user's own signs. `legacy` is for the configs of 0.1.0, and reads them as that release did."""
    if root is None:
        raise InputError("data=folder needs 'data.root': the folder or zip archive that holds your signs.")
    if legacy:
        return read_legacy_folder(root, labels, size, crop)
    return read_folder(root, labels, named_splits(splits), size, crop)


def boxes(
    root: Path | None, labels: str | list[str] | None = None, splits: Any = None, size: int = 32, crop: bool = False,
    scenes: bool = False,
) -> Splits:  # fmt: skip
    """The user's own scenes, or their signs, with labels in the format of YOLO, COCO or Pascal VOC."""
    if root is None:
        raise InputError("data=boxes needs 'data.root': the folder or zip archive that holds your images and labels.")
    return read_boxes(root, labels, named_splits(splits), scenes, size, crop)


def synthetic(
    size: int = 32, tracks: Count = 30, frames: Count = 4, seed: Annotated[int, Field(ge=0)] = 0, crop: bool = False,
    scenes: bool = False,
) -> Splits:  # fmt: skip
    """Drawings of the 43 signs: for each class, `tracks` scenes of `frames` images.

    With `scenes`, whole roads: `tracks` times `frames` for training, and half as many for testing.
    """
    if scenes:
        planned = plan_scenes(tracks * frames, seed)
        pictures = {name: scene.picture for name, scene in planned.items()}
        return cached_scenes(("roads", tracks * frames, seed), lambda: scene_splits(planned, seed), pictures)
    return cached_splits(
        ("synthetic", size, tracks, frames, seed, crop), lambda: draw_splits(size, tracks, frames, seed, crop)
    )
