"""Finding near-copies among whole scenes."""

import numpy as np

from tsr.data.lazy import Images
from tsr.data.near_copies.search import near_copy_pairs


def scene_pairs(thumbnails: Images) -> np.ndarray:
    return near_copy_pairs(np.asarray(thumbnails), np.zeros(len(thumbnails), int))
