"""Choosing the images to evaluate a model on. No split is drawn here: a run's own list says what it held out."""

import logging
from typing import NamedTuple

import numpy as np

from tsr.data.scenes import SceneSet
from tsr.data.signset import UNKNOWN_TRACK, SignSet, Splits
from tsr.errors import InputError
from tsr.runs.image_list import ImageList, rows_of

log = logging.getLogger(__name__)
ALL_IMAGES = "all images"


class History(NamedTuple):
    """A run's own images, and those that it or the runs that it started from learnt."""

    listed: ImageList
    learnt: np.ndarray
    lists_all: bool = True  # whether the run had all the images of its classes, and not a fraction

    def lists(self, split: str, signs: SignSet) -> bool:
        """Whether these are the very images of that split."""
        return split in self.listed and np.array_equal(self.listed[split]["pixels"], signs.origins["pixels"])

    def is_own(self, data: Splits) -> bool:
        """Whether the data holds most of the run's training images."""
        train = self.listed["train"]
        return 2 * sum(signs.among(train).sum() for signs in data.present().values()) > len(train)


def choose(data: Splits, split: str | None, history: History | None) -> tuple[str, SignSet]:
    """By default the test set. Without one: the validation set of the run's own data, and all of any other."""
    own = bool(history and history.is_own(data))
    if split is None and not data.test and history and own and "val" in history.listed:
        log.warning("the data has no test set, so this is the validation set.")
        split = "val"
    split = split or ("test" if data.test else ALL_IMAGES)
    if history and own and split in ("train", "val") and split in history.listed:
        everything, listed = data.everything(), np.concatenate(list(history.listed.values()))
        added = sum((~signs.among(listed)).sum() for signs in (data.train, data.val) if signs)
        if added and history.lists_all:
            log.warning(
                "not scored, as new since the run: %s of the images. To score them, put them in test/.", f"{added:,}"
            )
        return split, _listed(everything, history.listed[split], split)
    if (signs := data.everything() if split == ALL_IMAGES else data.present().get(split)) is None:
        why = "the run held none out" if own else "tsr evaluate does not draw one"
        raise InputError(
            f"this data has no {split} split{f', and {why}' * (split == 'val')}. Choose another with --split."
        )
    return split, unseen(signs, data, history, split) if history else signs


def unseen(signs: SignSet, data: Splits, history: History, split: str) -> SignSet:
    """Without the images that the model learnt from, and their near-copies, unless the run itself held them out."""
    tracks = np.concatenate([part.tracks[part.among(history.learnt)] for part in data.present().values()])
    learnt = signs.among(history.learnt) | np.isin(signs.tracks, tracks[tracks != UNKNOWN_TRACK])
    if split in ("val", "test") and split in history.listed:  # so that the score is the one that the run logged
        kept = learnt & signs.among(history.listed[split])
        learnt &= ~kept
        if kept.any():
            log.warning(
                "%s of the run's own %s images are copies or near-copies of learnt ones, so the score may be too high.",
                f"{kept.sum():,}", split,
            )  # fmt: skip
    if learnt.all():
        remedy = "Add --split train to score them anyway, or name" if history.is_own(data) else "Name"
        kind = "boxes" if isinstance(signs, SceneSet) else "folder"
        raise InputError(
            f"the run learnt from all of these images. {remedy} other data with data={kind} data.root=FOLDER."
        )
    if learnt.any():
        log.warning("left out %s images that the run learnt from, or near-copies of them.", f"{learnt.sum():,}")
    return signs[~learnt] if learnt.any() else signs


def _listed(signs: SignSet, origins: np.ndarray, split: str) -> SignSet:
    rows = rows_of(origins, signs)
    if missing := (rows < 0).sum():
        if missing == len(rows):
            raise InputError(f"none of the run's {split} images is in this data any more.")
        log.warning("%s of the run's %s %s images are gone, or have changed.", f"{missing:,}", f"{len(rows):,}", split)
    return signs[rows[rows >= 0]]
