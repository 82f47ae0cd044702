"""Finding the images that match an image once it is shifted, zoomed, turned or flipped.

A view is a disc of an image, held as the Fourier coefficients of its rings. Products of these do not change when
the disc is turned or flipped, so each view of an image can look for its like among the others' central views.
"""

from functools import cache

import numpy as np

from tsr.data.near_copies.appearance import SIDE, to_int8
from tsr.data.near_copies.neighbours import Index

RINGS = np.array([3, 6.5, 10, 13])
HARMONICS = np.arange(6)
TURNS = np.arange(20) * 2 * np.pi / 20
ZOOMS = (1, 0.85, 1.18)
SHIFT_STEP, LARGEST_SHIFT = 2.1, 6.4  # in pixels
MATCHES = 9
QUERIES = 1024
BATCH = 8


def posed_matches(coarse: np.ndarray, hints: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each image: rows that may match it, among them its `hints`, with their correlations and poses.

    A pose is a 2×3 matrix from the match's pixels to the image's, both counted from the centre.
    """
    central = _views(coarse, _filters()[:, :: len(_placements())].copy())
    index = Index(_invariants(central)[:, 0])
    found = []
    for start in range(0, len(coarse), QUERIES):
        rows = np.arange(start, min(start + QUERIES, len(coarse)))
        batches = [slice(first, first + BATCH) for first in range(0, len(rows), BATCH)]
        views = [_views(coarse[rows[batch]], _filters()) for batch in batches]
        queries = np.concatenate([_invariants(some) for some in views])
        nearest, distances = index.search(np.concatenate(queries), rows.repeat(queries.shape[1]), 1)
        ranked = np.take_along_axis(nearest.reshape(len(rows), -1), _order(distances.reshape(len(rows), -1)), 1)
        matches = _first_distinct(np.hstack([rows[:, None], hints[rows], ranked]))[:, 1 : 1 + MATCHES + hints.shape[1]]
        for batch, some in zip(batches, views, strict=True):
            found.append((matches[batch], *_best_poses(some, central[matches[batch], ..., 0])))
    matches, correlations, poses = (np.concatenate(parts) for parts in zip(*found, strict=True))
    return matches, correlations, poses


def _views(coarse: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Unit vectors with the axes image, real or imaginary part, harmonic, ring and placement."""
    views = coarse.reshape(len(coarse), -1).astype(np.float32) @ filters  # exact, as both hold small integers
    views = views.reshape(len(coarse), 2 * len(HARMONICS) * len(RINGS), -1)
    views /= np.sqrt(np.einsum("nkv,nkv->nv", views, views) + 1e7)[:, None]
    return views.reshape(len(coarse), 2, len(HARMONICS), len(RINGS), -1)


def _invariants(views: np.ndarray) -> np.ndarray:
    waves = views[:, :, 1:]
    first, second = np.triu_indices(len(RINGS))
    products = np.einsum("nphiv,nphjv->nhijv", waves, waves)
    sizes = np.sqrt(np.einsum("nhiiv->nhv", products) + 1e-5)[:, :, None]
    products = products[:, :, first, second] * np.sqrt(1 + (first != second), dtype=np.float32)[:, None] / sizes
    both = np.concatenate([products.reshape(len(views), -1, views.shape[-1]), views[:, 0, 0]], 1)
    return to_int8(100 * both).swapaxes(1, 2)


def _best_poses(views: np.ndarray, central: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Correlate every view of each image with every turn and flip of its matches' central views."""
    turned = (_turning() @ central.reshape(*central.shape[:2], -1, len(RINGS))).reshape(
        len(views), -1, views[0, ..., 0].size
    )
    table = (turned @ views.reshape(len(views), turned.shape[-1], -1)).reshape(*central.shape[:2], -1)
    best = table.argmax(-1)
    flipped, turn, placement = np.unravel_index(best, (2, len(TURNS), len(_placements())))
    x, y, zoom = np.moveaxis(_placements()[placement], -1, 0)
    cos, sin, flip = zoom * np.cos(TURNS[turn]), zoom * np.sin(TURNS[turn]), 1 - 2 * flipped
    poses = np.stack([cos, sin * flip, x, -sin, cos * flip, y], -1).reshape(*best.shape, 2, 3)
    return np.take_along_axis(table, best[..., None], -1)[..., 0], poses.astype(np.float32)


def _first_distinct(rows: np.ndarray) -> np.ndarray:
    """Each line's values in order of first appearance, padded with its first."""
    order = _order(rows)
    repeated = np.zeros(rows.shape, bool)
    np.put_along_axis(repeated, order[:, 1:], np.diff(np.take_along_axis(rows, order, 1)) == 0, 1)
    return np.take_along_axis(np.where(repeated, rows[:, :1], rows), _order(repeated), 1)


def _order(values: np.ndarray) -> np.ndarray:
    return np.argsort(values, axis=1, kind="stable")


@cache
def _placements() -> np.ndarray:
    """Each view's x, y and zoom, on a hexagonal grid. The central view is the first."""
    row, column = np.mgrid[-5:6, -5:6].reshape(2, -1)
    shifts = SHIFT_STEP * (column + row % 2 / 2 + 0.866j * row)
    shifts = [0j, *shifts[(shifts != 0) & (np.abs(shifts) <= LARGEST_SHIFT)]]
    return np.array([(shift.real, shift.imag, zoom) for zoom in ZOOMS for shift in shifts])


@cache
def _filters() -> np.ndarray:
    """The matrix from coarse pixels to all views."""
    rows, columns = 2 * np.mgrid[: SIDE // 2, : SIDE // 2].reshape(2, -1) + 1 - SIDE / 2
    x, y, zoom = _placements().T[..., None]
    points = (columns - x + 1j * (rows - y)) / zoom
    ring, harmonic = RINGS[:, None, None], HARMONICS[:, None, None, None]
    weights = np.exp(-0.5 * ((np.abs(points) - ring) / 1.8) ** 2) / (zoom**2 * np.sqrt(ring))
    # A small ring has too few pixels for the higher harmonics.
    filters = weights * (harmonic < ring) * (points.conj() / np.maximum(np.abs(points), 2)) ** harmonic
    return np.rint(200 * np.stack([filters.real, filters.imag])).reshape(-1, len(rows)).T.astype(np.float32, order="C")


@cache
def _turning() -> np.ndarray:
    """The matrix from a ring's coefficients to those of all its turns, and then of its mirror image's."""
    angles = TURNS[:, None] * HARMONICS
    cos, sin = (wave(angles)[..., None] * np.eye(len(HARMONICS)) for wave in (np.cos, np.sin))
    turns = [np.block([[cos, -flip * sin], [sin, flip * cos]]) for flip in (1, -1)]
    return np.reshape(turns, (-1, 2 * len(HARMONICS))).astype(np.float32)
