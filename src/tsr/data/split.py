"""Choosing the validation set. It holds whole tracks: frames of one sign are near-copies, and would leak."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsr.data.signset import UNKNOWN_TRACK, SignSet, Splits
from tsr.errors import InputError

DEFAULT_SHARE = 0.1


def with_validation(splits: Splits, share: float | None, fold: int | None, folds: int, seed: int) -> Splits:
    """Keep a ready-made validation set, unless a share or a fold asks for another."""
    if splits.val is not None and share is None and fold is None:
        return splits
    signs = splits.train if splits.val is None else splits.train + splits.val
    if share == 0:
        return replace(splits, train=signs, val=None)
    if fold is None:
        train, val = split_by_track(signs, share or DEFAULT_SHARE, seed)
    else:
        train, val = fold_by_track(signs, fold, folds, seed)
    return replace(splits, train=train, val=val)


def split_by_track(signs: SignSet, share: float, seed: int) -> tuple[SignSet, SignSet]:
    """Hold out a share of each class's tracks, rounded up, but never all of them."""
    held = [t[: min(math.ceil(round(share * len(t), 9)), len(t) - 1)] for t in _shuffled_tracks(signs, seed)]
    return _hold_out(signs, np.concatenate(held))


def fold_by_track(signs: SignSet, fold: int, folds: int, seed: int) -> tuple[SignSet, SignSet]:
    """Deal the tracks to the folds in turn, class after class. A class's only track stays in training."""
    dealt = [tracks if len(tracks) > 1 else tracks[:0] for tracks in _shuffled_tracks(signs, seed)]
    return _hold_out(signs, np.concatenate(dealt)[fold::folds])


def _shuffled_tracks(signs: SignSet, seed: int) -> Iterator[np.ndarray]:
    if (signs.tracks == UNKNOWN_TRACK).any():
        raise InputError(
            "this copy's frames are shuffled and carry no track ids, so any validation set cut from them would leak. "
            "Use a copy with its original order or file names, or its own validation set."
        )
    random = np.random.default_rng(seed)
    tracks, first_frames = np.unique(signs.tracks, return_index=True)
    labels = signs.labels[first_frames]
    for label in np.unique(labels):
        yield random.permutation(tracks[labels == label])


def _hold_out(signs: SignSet, tracks: np.ndarray) -> tuple[SignSet, SignSet]:
    held = np.isin(signs.tracks, tracks)
    if not held.any():
        raise InputError("there are too few different signs to hold any out for validation. Add more to each class.")
    return signs[~held], signs[held]
