"""The few pairs of each class that may be near-copies, and are worth aligning."""

import numpy as np

from tsr.data.near_copies.appearance import Appearance, to_int8
from tsr.data.near_copies.neighbours import Index
from tsr.data.near_copies.poses import posed_matches

NEIGHBOURS = 8
HINTS = 4
RANKS = [0, 2, 35]  # the nearest, a near and a far neighbour, which give a distance its scale
LEAST_CLOSENESS = -0.25
FARTHEST = 1.5  # caps the logarithm of a neighbour's distance, and stands in where a class is too small


class Candidates:
    """For each image a line of partners, with how promising each is, and its rough pose. An image pads its own line."""

    def __init__(self, partners: np.ndarray, promise: np.ndarray, poses: np.ndarray) -> None:
        self.partners, self.promise, self.poses = partners, promise, poses
        own = np.arange(len(partners))[:, None]
        self.pair_ids = np.minimum(own, partners) * len(partners) + np.maximum(own, partners)

    def take(self, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs and poses not taken before: the best `count` that leave each group, at most one for an image."""
        self.promise[groups[self.partners] == groups[:, None]] = -np.inf
        best = self.promise.max(1)
        rows = np.lexsort((-best, groups))
        ranks = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
        rows = rows[(ranks < count) & np.isfinite(best[rows])]
        columns = self.promise[rows].argmax(1)
        taken, first = np.unique(self.pair_ids[rows, columns], return_index=True)
        self.promise[np.isin(self.pair_ids, taken)] = -np.inf
        rows, columns = rows[first], columns[first]
        return np.stack([rows, self.partners[rows, columns]], 1), self.poses[rows, columns]


def find_candidates(images: Appearance, classes: list[slice]) -> tuple[Candidates, Candidates, np.ndarray]:
    """Partners that look the same, partners that match in some pose, and log distances to three of the first kind."""
    found = []
    for part in classes:
        looks = images.looks[part]
        looks = to_int8(looks - np.rint(looks.mean(0)).astype(looks.dtype))
        own = np.arange(len(looks))
        alike, squares = Index(looks, exhaustive=3000).search(looks, own, RANKS[-1] + 1)
        distances = log_distance(squares)
        scales = np.minimum(distances[:, RANKS], FARTHEST)
        alike = alike[:, :NEIGHBOURS]
        scale = scales[:, 1:].mean(1)
        closeness = (scale[alike] + scale[:, None]) / 2 - distances[:, :NEIGHBOURS]
        closeness[closeness < LEAST_CLOSENESS] = -np.inf
        matches, correlations, poses = posed_matches(images.coarse[part], alike[:, :HINTS])
        found.append((alike + part.start, closeness, matches + part.start, correlations, poses, scales))
    alike, closeness, matches, correlations, poses, scales = (
        np.concatenate(parts) for parts in zip(*found, strict=True)
    )
    unmoved = np.broadcast_to(np.eye(2, 3, dtype=np.float32), (*alike.shape, 2, 3))
    return Candidates(alike, closeness, unmoved), Candidates(matches, correlations, poses), scales


def log_distance(squares: np.ndarray) -> np.ndarray:
    return 0.5 * np.log(squares / 24**2 + 0.1)
