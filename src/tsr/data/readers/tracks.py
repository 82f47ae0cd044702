"""Recovering GTSRB's tracks from copies that kept the order of the frames but not their names."""

import numpy as np
from scipy.spatial.distance import cdist

from tsr.data.lazy import Images, chunks, select
from tsr.data.signset import UNKNOWN_TRACK

FRAMES = 30


def infer_tracks(images: Images, labels: np.ndarray) -> np.ndarray:
    """A track id for each image, or UNKNOWN_TRACK for all if the frames were shuffled."""
    tracks = np.full(len(labels), UNKNOWN_TRACK)
    if _shuffled(_thumbnails(select(images, np.flatnonzero(labels == np.bincount(labels).argmax())[:600]))):
        return tracks
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        starts = _starts(select(images, rows)) if len(rows) % FRAMES else np.arange(FRAMES, len(rows), FRAMES)
        tracks[rows] = tracks.max() + 1 + np.searchsorted(starts, np.arange(len(rows)), side="right")
    return tracks


def _starts(images: Images) -> np.ndarray:
    """Where each track after the first begins: at the largest changes from one frame to the next."""
    jumps = np.concatenate([[0], _jumps(_thumbnails(images))])
    if len(images) % FRAMES != FRAMES - 1:
        return np.sort(np.argsort(-jumps)[: max(1, len(images) // FRAMES)])
    # One track lacks a frame, as in class 33. Try each in turn.
    regular = np.arange(FRAMES, len(images), FRAMES)
    candidates = [regular - (np.arange(len(regular)) >= short) for short in range(len(regular) + 1)]
    return max(candidates, key=lambda starts: jumps[starts].sum())


def _shuffled(thumbnails: np.ndarray) -> bool:
    """Whether images have near-copies that are not their neighbours."""
    if len(thumbnails) < 2 * FRAMES:
        return False
    distances = cdist(thumbnails, thumbnails, "cityblock")
    np.fill_diagonal(distances, np.inf)
    return bool(np.median(distances.min(1)) < 0.5 * np.median(_jumps(thumbnails)))


def _jumps(thumbnails: np.ndarray) -> np.ndarray:
    return np.abs(np.diff(thumbnails, axis=0)).sum(1)


def _thumbnails(images: Images) -> np.ndarray:
    step = max(1, images.shape[1] // 8)
    return np.concatenate([np.log(some[:, ::step, ::step].reshape(len(some), -1) + 4.0) for some in chunks(images)])
