"""Finding near-copies by their content: augmented exports, video frames and burst photos.

Each image is aligned with a few likely partners of its class. A pair is linked if one of five scores is positive.
benchmarks/fit_near_copies.py fits their weights, to the even classes of GTSRB's training set and to pictures drawn by
code. The thresholds are set by hand, and those of the scores were checked on the same pictures.
benchmarks/near_copies.py measures the result on other ones. Fit again after a change to a measure or a threshold.
"""

from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tsr.data.near_copies.alignment import Measures, compare
from tsr.data.near_copies.appearance import SIDE, Appearance, describe
from tsr.data.near_copies.candidates import find_candidates, log_distance

__all__ = ["SIDE", "near_copy_pairs"]

# Each score is a constant, and weights for the measures of `compare`, `_compare_candidates` and `_class_measures`.
Score = tuple[float, dict[str, float]]
# The same picture in the same colours, out to its border, where different signs of one class differ.
COPY: Score = (
    -66.8,
    {"misfit": -3.1, "shading": -7.8, "border": 45.1, "tint": -2.7, "light": -1.9, "contrast": -14.2}
    | {"plain": -70.8, "same_look": 33.3},
)
# In a class that has turned or flipped copies, colours may have been changed too.
EDITED: Score = (
    -49.0,
    {"augmented": 14.1, "shading": -12.9, "border": 22.9, "contrast": -6.8, "plain": -4.1, "class_plain": -161.8},
)
# A match far better than those between the class's different pictures.
OUTLIER: Score = (
    -24.1,
    {"shapes": 9.0, "colours": 6.8, "border": 30.5, "usual": -15.7, "spread": -91.8, "augmented": 11.1},
)
# Frames of a video: the background moves, but they look more like each other than like the next nearest images.
# The evidence needed falls where the whole class comes in clusters.
FRAME: Score = (
    -105.3,
    {"distance": -23.4, "nearest": 10.1, "near": 10.8, "far": 6.1, "class_near": -20.9, "class_far": 50.4}
    | {"light": -7.8, "tint": -5.1, "contrast": 7.7, "plain": -6.7, "colourless": -8.3},
)
# The next frame of a steady video: the sign and its background have moved apart, but only a little.
NEXT_FRAME: Score = (
    -49.2,
    {"distance": -19.2, "near": 13.2, "class_near": -10.7, "class_far": -6.2, "light": -19.0, "border": 11.4}
    | {"contrast": 7.1, "plain": -16.9, "colourless": -29.1},
)
# Doubtful links could chain a class of look-alikes into one group, so a large group takes only clear ones,
# and frames in the same light, as those of a long clip are.
LARGE_GROUP, MARGIN, STEADY_LIGHT = 50, 6, -2.6
# Pictures that share no structure, such as noise on one colour, are never copies.
LEAST_OVERLAP, LEAST_SHAPES = 0.3, 0.35
PLAIN_CLASS = 0.45  # a higher mean unevenness marks a class of signs on plain backgrounds
LEAST_SPREAD = 0.14  # or a chance match would stand out among pictures that have nothing in common
LIKELY_COPY, LEAST_TURN = -14, np.radians(4)  # such pairs mark a class as augmented
ROUNDS = 4
TRIES_PER_GROUP = 3


def near_copy_pairs(thumbnails: np.ndarray, labels: np.ndarray, least_shapes: float = LEAST_SHAPES) -> np.ndarray:
    """Pairs of rows, (M, 2), that connect the near-copies in each class of uint8 RGB thumbnails (N, SIDE, SIDE, 3).

    A group's members are connected, but most are not paired directly. The order of the rows has no effect.
    """
    if len(labels) < 2:
        return np.empty((0, 2), np.intp)
    content = np.ascontiguousarray(thumbnails).reshape(len(labels), -1).view(f"V{SIDE * SIDE * 3}")[:, 0]
    classes = np.unique(labels, return_inverse=True)[1]
    keys = classes * len(labels) + np.unique(content, return_inverse=True)[1]
    _, rows, twins = np.unique(keys, return_index=True, return_inverse=True)
    identical = np.stack([rows[twins], np.arange(len(labels))], 1)
    links = _links(describe(thumbnails, rows), classes[rows], least_shapes)
    return np.concatenate([identical[identical[:, 0] != identical[:, 1]], rows[links]])


def _links(images: Appearance, classes: np.ndarray, least_shapes: float) -> np.ndarray:
    if len(classes) == classes[-1] + 1:
        return np.empty((0, 2), np.intp)
    pairs, measures, groups = _compare_candidates(images, classes)
    measures, kept = _with_class_measures(pairs, measures, classes, groups), measures["shapes"] > least_shapes
    return _join(pairs[kept], {name: values[kept] for name, values in measures.items()}, len(classes))


def _join(pairs: np.ndarray, measures: Measures, count: int) -> np.ndarray:
    """The pairs that are linked, best first."""
    best = _score(measures, COPY, EDITED, OUTLIER, FRAME, NEXT_FRAME)
    clear = (best > MARGIN) | ((_score(measures, FRAME, NEXT_FRAME) > 0) & _steady(measures))
    joined, links = DisjointSet(range(count)), []
    for index in np.argsort(-best, kind="stable")[: np.count_nonzero(best > 0)]:
        pair = pairs[index].tolist()
        if (clear[index] or sum(map(joined.subset_size, pair)) <= LARGE_GROUP) and joined.merge(*pair):
            links.append(index)
    return pairs[links]


def _compare_candidates(images: Appearance, classes: np.ndarray) -> tuple[np.ndarray, Measures, np.ndarray]:
    """The pairs compared, their measures, and the groups that clear links make.

    Aligning is the costly step. So in each round, a group tries only its best few partners outside itself.
    """
    ends = np.searchsorted(classes, np.arange(classes[-1] + 2))
    alike, posed, scales = find_candidates(images, [slice(*part) for part in pairwise(ends)])
    class_scales = np.add.reduceat(scales.astype(float), ends[:-1]) / np.diff(ends)[:, None]
    groups, compared, found = np.arange(len(classes)), [], []
    for candidates in (alike, posed) * ROUNDS:
        pairs, poses = candidates.take(groups, TRIES_PER_GROUP)
        if not len(pairs):
            continue
        measures = compare(images, pairs, poses)
        change = images.looks[pairs[:, 0]] - images.looks[pairs[:, 1]]
        measures["distance"] = log_distance(np.einsum("ij,ij->i", change, change, dtype=np.int64))
        measures["same_look"] = np.maximum(0, -measures["distance"])
        measures["nearest"], measures["near"], measures["far"] = scales[pairs].mean(1).T
        _, measures["class_near"], measures["class_far"] = class_scales[classes[pairs[:, 0]]].T
        measures["posed"] = np.full(len(pairs), candidates is posed)
        groups = _merged(groups, pairs[_score(measures, COPY, FRAME, NEXT_FRAME) > MARGIN])
        compared.append(pairs)
        found.append(measures)
    return np.concatenate(compared), {name: np.concatenate([some[name] for some in found]) for name in found[0]}, groups


def _with_class_measures(pairs: np.ndarray, measures: Measures, classes: np.ndarray, groups: np.ndarray) -> Measures:
    measures = measures | _class_measures(pairs, measures, classes, groups)
    # Copies not yet found make the usual match look better than it is, so measure it again without them.
    for _ in range(2):
        groups = _merged(groups, pairs[_score(measures, COPY, OUTLIER, FRAME, NEXT_FRAME) > 0])
        measures |= _class_measures(pairs, measures, classes, groups)
    return measures


def _class_measures(pairs: np.ndarray, measures: Measures, classes: np.ndarray, groups: np.ndarray) -> Measures:
    """How well the different pictures of each pair's class usually match, and whether a third has turned copies."""
    turned = np.zeros(len(classes))
    turned[pairs[(_score(measures, COPY) > LIKELY_COPY) & (measures["turn"] > LEAST_TURN)]] = 1
    augmented = np.minimum(1, 3 * np.bincount(classes, turned) / np.bincount(classes))
    owners = classes[pairs[:, 0]]
    apart = np.flatnonzero(measures["posed"] & (groups[pairs[:, 0]] != groups[pairs[:, 1]]))
    shapes = np.append(measures["shapes"][apart][np.lexsort((measures["shapes"][apart], owners[apart]))], 0)
    counts = np.bincount(owners[apart], minlength=len(augmented))
    # The upper half may hold copies. A class with few pairs leans on the figures of real signs.
    low, median = (shapes[np.cumsum(counts) - counts + (share * counts).astype(int)] for share in (0.16, 0.5))
    trust = counts / (counts + 10)
    usual, spread = trust * median + (1 - trust) * 1.0, trust * (median - low) + (1 - trust) * 0.3
    unevenness = np.bincount(owners, measures["unevenness"]) / np.maximum(1, np.bincount(owners))
    plain = np.maximum(0, unevenness - PLAIN_CLASS)
    return {
        "augmented": augmented[owners],
        "usual": usual[owners],
        "spread": np.maximum(spread, LEAST_SPREAD)[owners],
        "class_plain": plain[owners],
    }


def _merged(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(len(pairs)), groups[pairs].T), (len(groups), len(groups)))
    return connected_components(graph, directed=False)[1][groups]


def _score(measures: Measures, *scores: Score) -> np.ndarray:
    """The highest of the scores, for each pair."""
    totals = [constant + sum(weights[name] * measures[name] for name in weights) for constant, weights in scores]
    return np.where(_comparable(measures), np.array(totals).max(0), -np.inf)


def _comparable(measures: Measures) -> np.ndarray:
    return (measures["overlap"] > LEAST_OVERLAP) & (measures["shapes"] > LEAST_SHAPES)


def _steady(measures: Measures) -> np.ndarray:
    return (measures["light"] < STEADY_LIGHT) & (measures["plain"] == 0)
