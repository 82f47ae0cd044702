"""Choosing pictures that show different physical signs."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

from tsr.data.near_copies.appearance import SIDE, describe
from tsr.data.near_copies.search import near_copy_pairs
from tsr.data.signset import UNKNOWN_TRACK, SignSet

MAX_COMPARED = 500
# Chosen on the even classes of GTSRB's training set.
NEIGHBOURS, ALIKE = 3, 0.7  # the latter is a share of the median distance between a class's images
VIDEO = 0.75  # a class in which this share of the images have near-copies comes from videos


class Frame(NamedTuple):
    row: int
    frames: int  # how many of the given rows show its sign


def has_tracks(signs: SignSet) -> bool:
    """Readers give each image of a set without tracks either no track, or one of its own."""
    return UNKNOWN_TRACK not in signs.tracks and len(np.unique(signs.tracks)) < len(signs)


def one_per_sign(signs: SignSet, rows: np.ndarray, most: int, guessed: bool = False) -> list[Frame]:
    """Of these rows of one class, the first of each sign. The signs with the most rows come first.

    Tracks that were `guessed` from near-copies often split a sign, so they are only a start.
    """
    if has_tracks(signs) and not guessed:
        return _firsts(rows, signs.tracks[rows])[:most]
    # The class's other images link frames that are too far apart to match directly.
    others = np.setdiff1d(np.flatnonzero(signs.labels == signs.labels[rows[0]]), rows)
    compared, rows = np.concatenate([rows, others])[:MAX_COMPARED], rows[:MAX_COMPARED]
    thumbnails = np.stack([_thumbnail(image) for image in signs[compared].images])
    linked = np.zeros((len(compared),) * 2, bool)
    linked[tuple(near_copy_pairs(thumbnails, signs.labels[compared]).T)] = True
    tracks = signs.tracks[compared]
    linked |= np.triu((tracks[:, None] == tracks) & (tracks != UNKNOWN_TRACK), 1)
    if (linked | linked.T).any(1).mean() >= VIDEO:
        # A missed link splits a video in two, but a frame's nearest neighbours are still of the same sign.
        distances = squareform(pdist(describe(thumbnails, np.arange(len(compared))).looks))
        linked |= (distances.argsort(1).argsort(1) <= NEIGHBOURS) & (distances < ALIKE * np.median(distances))
    return _firsts(rows, connected_components(linked, directed=False)[1][: len(rows)])[:most]


def _firsts(rows: np.ndarray, groups: np.ndarray) -> list[Frame]:
    _, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
    return [Frame(int(rows[firsts[group]]), int(counts[group])) for group in np.lexsort((firsts, -counts))]


def _thumbnail(image: np.ndarray) -> np.ndarray:
    small = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return np.broadcast_to(np.atleast_3d(small), (SIDE, SIDE, 3))
