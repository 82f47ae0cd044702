"""Finding near-copies among whole scenes: by content alone, and with less evidence among files that are neighbours."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from tsr.data.lazy import Images
from tsr.data.near_copies.alignment import compare
from tsr.data.near_copies.appearance import Appearance, describe
from tsr.data.near_copies.search import near_copy_pairs

log = logging.getLogger(__name__)
MANY = 5000  # scenes, which take a noticeable time
REACH = 2  # rows
# Set by eye, on GTSDB's training scenes and on bursts of photos from a car. Different motorways agree in shape.
LEAST_SHAPES, LEAST_COLOURS, LEAST_OVERLAP = 0.7, 0.45, 0.45
CHANCE_PAIRS, CHANCE_SHARE = 500, 0.99
LARGEST_GROUP = 16  # or these doubtful links would chain a whole drive


def scene_pairs(thumbnails: Images, classes: Sequence[set[int]]) -> np.ndarray:
    """Pairs of rows, (M, 2), that connect near-copies. The rows are in the order of their files' names.

    `classes` are those that each scene shows. A doubtful pair must share one.
    """
    if len(pixels := np.asarray(thumbnails)) > MANY:
        log.info("looking for near-copies among %s scenes. The result is cached.", f"{len(pixels):,}")
    clear = near_copy_pairs(pixels, np.zeros(len(pixels), int), LEAST_SHAPES)
    if len(pixels) <= 2 * REACH:
        return clear
    groups, links = DisjointSet(range(len(pixels))), []
    for pair in clear.tolist():
        groups.merge(*pair)
    for pair in _alike_neighbours(describe(pixels, np.arange(len(pixels)))).tolist():
        is_small = sum(map(groups.subset_size, pair)) <= LARGEST_GROUP
        if is_small and classes[pair[0]] & classes[pair[1]] and groups.merge(*pair):
            links.append(pair)
    return np.concatenate([clear, np.array(links, int).reshape(-1, 2)])


def _alike_neighbours(images: Appearance) -> np.ndarray:
    """Best first. They must also agree better than this data's distant scenes do by chance."""
    rows = np.arange(len(images.pixels))
    near = np.concatenate([np.stack([rows[:-step], rows[step:]], 1) for step in range(1, REACH + 1)])
    far = np.stack([rows, np.roll(rows, len(rows) // 2)], 1)[:: 1 + len(rows) // CHANCE_PAIRS]
    both = np.concatenate([near, far])
    measures = compare(images, both, np.tile(np.eye(2, 3, dtype=np.float32), (len(both), 1, 1)))
    shapes, colours, overlap = (measures[name][: len(near)] for name in ("shapes", "colours", "overlap"))
    agreement, chance = np.split(measures["shapes"] + measures["colours"], [len(near)])
    alike = (shapes > LEAST_SHAPES) & (colours > LEAST_COLOURS) & (overlap > LEAST_OVERLAP)
    alike &= agreement > np.quantile(chance, CHANCE_SHARE)
    return near[alike][np.argsort(-agreement[alike], kind="stable")]
