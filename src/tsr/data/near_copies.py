"""Finding near-copies by their content: augmented exports, video frames and burst photos."""

import numpy as np

SIDE = 48
THRESHOLD = 0.9
BLOCK = 2000


def near_copy_pairs(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pairs of rows, (M, 2), that connect the near-copies in each class of uint8 RGB thumbnails (N, SIDE, SIDE, 3)."""
    pairs = [np.empty((0, 2), np.int64)]
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        _, first, inverse = np.unique(thumbnails[rows].reshape(len(rows), -1), True, True, axis=0)
        pairs.append(np.stack([rows[first][inverse], rows], 1))
        for start in range(0, len(first), BLOCK):
            block = rows[first[start : start + BLOCK]]
            small = thumbnails[block].reshape(len(block), 16, 3, 16, 3, 3).mean((2, 4)).reshape(len(block), -1)
            small -= small.mean(1, keepdims=True)
            small /= np.linalg.norm(small, axis=1, keepdims=True) + 1e-6
            pairs.append(block[np.argwhere(np.triu(small @ small.T > THRESHOLD, 1))])
    found = np.concatenate(pairs)
    return found[found[:, 0] != found[:, 1]]
