"""Choosing the validation set. It holds whole tracks: frames of one sign are near-copies, and would leak."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsr.data.signset import UNKNOWN_TRACK, SignSet, Splits
from tsr.errors import InputError

DEFAULT_SHARE = 0.1
ALL_SEEN = (
    "the run in init_from has learnt from all the images that could validate this one. "
    "Add new images, or train without validation with data.val_share=0."
)
Tracks = np.ndarray | tuple[()]


def with_validation(
    splits: Splits, share: float | None, fold: int | None, folds: int, seed: int, seen: np.ndarray | None = None
) -> Splits:
    """Keep a ready-made validation set, unless a share or a fold asks for another.

    `seen` are the origins of images that the network has learnt before this run, which cannot be held out.
    """
    if not splits.train:
        raise InputError(
            f"the data has no training set, only {' and '.join(splits.reading.places.values())}. "
            "tsr evaluate can use it. To train on a folder A even so, add 'data.splits={train:A}'."
        )
    if splits.val is None or share is not None or fold is not None:
        splits = _redrawn(splits, share, fold, folds, seed, seen)
    return splits if seen is None else _without_seen(splits, seen)


def split_by_track(signs: SignSet, share: float, seed: int, learnt: Tracks = ()) -> tuple[SignSet, SignSet]:
    """Hold out a share of each class's tracks, rounded up, but never all of them, and none that are `learnt`."""
    held = []
    for tracks in _shuffled_tracks(signs, seed):
        count = min(math.ceil(round(share * len(tracks), 9)), len(tracks) - 1)
        held.append(tracks[~np.isin(tracks, learnt)][:count])
    return _hold_out(signs, np.concatenate(held), learnt)


def fold_by_track(signs: SignSet, fold: int, folds: int, seed: int, learnt: Tracks = ()) -> tuple[SignSet, SignSet]:
    """Deal the tracks to the folds in turn, class after class. A class's only track stays in training."""
    dealt = [tracks if len(tracks) > 1 else tracks[:0] for tracks in _shuffled_tracks(signs, seed)]
    return _hold_out(signs, np.setdiff1d(np.concatenate(dealt)[fold::folds], learnt), learnt)


def _redrawn(
    splits: Splits, share: float | None, fold: int | None, folds: int, seed: int, seen: np.ndarray | None
) -> Splits:
    signs = splits.train if splits.val is None else splits.train + splits.val
    places = dict(splits.reading.places)
    if pooled := " and ".join(dict.fromkeys(places.pop(name) for name in ("train", "val") if name in places)):
        places["train"] = pooled
    places["val"] = "tracks that are held out of training" + ("" if fold is None else f" as fold {fold}")
    places["val"] += "" if seen is None else ", among those that the run in init_from did not learn"
    learnt = () if seen is None else np.unique(signs.tracks[signs.among(seen)])
    if share == 0:
        train, val = signs, None
    elif fold is None:
        train, val = split_by_track(signs, share or DEFAULT_SHARE, seed, learnt)
    else:
        train, val = fold_by_track(signs, fold, folds, seed, learnt)
    return replace(splits, train=train, val=val, reading=replace(splits.reading, places=places))


def _without_seen(splits: Splits, seen: np.ndarray) -> Splits:
    """Copies that the data's own splits share stay, as they do in a run from scratch."""
    sets, left_out = splits.present(), dict(splits.reading.left_out)
    for name, signs in list(sets.items())[1:]:
        if (learnt := signs.among(seen) & ~signs.among(splits.train.origins)).any():
            if name == "val" and learnt.all():
                raise InputError(ALL_SEEN)
            sets[name] = signs[~learnt]
            left_out[f"{name} images that the run in init_from learnt from"] = signs.origins["file"][learnt].tolist()
    return replace(
        splits.with_sets({name: signs for name, signs in sets.items() if signs}),
        reading=replace(splits.reading, left_out=left_out),
    )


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


def _hold_out(signs: SignSet, tracks: np.ndarray, learnt: Tracks) -> tuple[SignSet, SignSet]:
    held = np.isin(signs.tracks, tracks)
    # Signs that are cut from one scene share a track, so a class can lose all its tracks to others' draws.
    held &= ~np.isin(signs.tracks, signs.tracks[~np.isin(signs.labels, signs.labels[~held])])
    if not held.any() and len(learnt):
        raise InputError(ALL_SEEN)
    if not held.any():
        raise InputError(
            f"there are too few different signs to hold any out for validation: {len(signs):,} images show "
            f"{len(np.unique(signs.tracks)):,}, as near-copies count once. Add other signs to each class, "
            "or train without validation with data.val_share=0."
        )
    return signs[~held], signs[held]
