"""Approximate nearest neighbours, in time about linear in the number of vectors."""

import numpy as np

EXHAUSTIVE = 1000
MOST_CELLS = 512
CELLS_PER_VECTOR = 3
BLOCK = 2**18


class Index:
    """Small sets are searched whole. In a large one, each vector is filed under the centres that are nearest to it.

    Vectors hold small integers, so float32 products are exact, whatever the BLAS and its threads.
    """

    def __init__(self, vectors: np.ndarray, exhaustive: int = EXHAUSTIVE) -> None:
        self.vectors = vectors
        self.centres = vectors[:1]
        self.cells = [np.arange(len(vectors))]
        if len(vectors) > exhaustive:
            self.centres = _k_means(vectors, min(MOST_CELLS, len(vectors) * CELLS_PER_VECTOR // exhaustive * 2))
            homes = _nearest(vectors, self.centres, CELLS_PER_VECTOR)[0]
            # A crowded cell keeps a sample, or thousands of like images would cost quadratic time.
            most = max(exhaustive, 3 * homes.size // len(self.centres))
            self.cells = [(at % len(vectors))[:most] for at in _members(homes.T.ravel(), len(self.centres))]

    def search(self, queries: np.ndarray, own: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows nearest to each query, other than its `own`, and their squared distances: infinite if too few."""
        rows, distances = np.empty((len(queries), count), np.intp), np.full((len(queries), count), np.inf, np.float32)
        rows[:] = own[:, None]
        homes = _nearest(queries, self.centres, 1)[0][:, 0]
        for cell, asking in zip(self.cells, _members(homes, len(self.cells)), strict=True):
            if len(cell) and len(asking):
                cell = np.sort(cell)
                places = np.searchsorted(cell, own[asking]).clip(max=len(cell) - 1)
                skip = np.where(cell[places] == own[asking], places, -1)
                found, distances[asking] = _nearest(queries[asking], self.vectors[cell], count, skip)
                rows[asking] = cell[found]
        return np.where(np.isfinite(distances), rows, own[:, None]), distances


def _nearest(
    queries: np.ndarray, vectors: np.ndarray, count: int, skip: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    rows, distances = np.empty((len(queries), count), np.intp), np.empty((len(queries), count), np.float32)
    columns = vectors.T.astype(np.float32)
    columns = np.vstack([-2 * columns, np.square(columns).sum(0)])
    step = max(1, BLOCK // len(vectors))
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        block = np.ones((len(queries[part]), len(columns)), np.float32)
        block[:, :-1] = queries[part]
        table, each = block @ columns, np.arange(len(block))
        if skip is not None:
            table[each[skip[part] >= 0], skip[part][skip[part] >= 0]] = np.inf
        for rank in range(count):
            rows[part, rank] = best = table.argmin(1)
            distances[part, rank] = table[each, best]
            table[each, best] = np.inf
        distances[part] += np.einsum("ij,ij->i", block, block)[:, None] - 1
    return rows, distances


def _k_means(vectors: np.ndarray, count: int) -> np.ndarray:
    sample = vectors[:: max(1, len(vectors) // (30 * count))]
    centres = sample[np.linspace(0, len(sample) - 1, count).astype(int)]
    for _ in range(3):
        for cell, members in enumerate(_members(_nearest(sample, centres, 1)[0][:, 0], count)):
            if len(members):
                centres[cell] = np.rint(sample[members].mean(0))
    return centres


def _members(homes: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(homes, kind="stable"), np.cumsum(np.bincount(homes, minlength=count))[:-1])
