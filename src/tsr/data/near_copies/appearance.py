"""What the search for near-copies sees of a thumbnail: its colours, its sharpness and its detail."""

from dataclasses import dataclass
from functools import cache

import numpy as np

SIDE = 32
BATCH = 64  # images whose planes stay in the processor's cache
RADIUS = np.hypot(*(np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2)).ravel()
GRAY = np.array([0.299, 0.587, 0.114], np.float32)
QUANTILES = np.array([0.03, 0.15, 0.35, 0.5, 0.65, 0.85, 0.97])
# Inner and outer radius, and the weights of brightness and of colour. The background changes most between frames.
# These weights and those in `_looks` were chosen on ten of the even classes of GTSRB's training set.
RINGS = ((0, 6, 2.5, 5.5), (6, 11, 1, 5.5), (11, 15, 0.7, 2.5), (15, SIDE, 0.7, 2.5))


@dataclass(frozen=True)
class Appearance:
    pixels: np.ndarray  # RGB, and 1 where the picture shows or 0 in black corners and cutouts
    coarse: np.ndarray  # gray detail of even contrast, at half the size
    fine: np.ndarray  # finer detail, at full size
    looks: np.ndarray  # vectors that change little from one frame of a video to the next


def describe(thumbnails: np.ndarray, rows: np.ndarray) -> Appearance:
    batches = [_describe(thumbnails[rows[start : start + BATCH]]) for start in range(0, len(rows), BATCH)]
    return Appearance(*(np.concatenate(parts) for parts in zip(*batches, strict=True)))


def blur(planes: np.ndarray, sigma: float, side: int = SIDE) -> np.ndarray:
    """Gaussian blur of the last two axes, sampled at side × side points. `sigma` is in a thumbnail's pixels."""
    rows, columns = _window(sigma, planes.shape[-1], side)
    return rows @ planes @ columns


def log_colours(rgb: np.ndarray) -> np.ndarray:
    """Gray, red against green, and blue against yellow, for (N, 3, H, W). In logarithms, exposure is an offset."""
    red, green, blue = np.log(rgb + 8).swapaxes(0, 1)
    gray = np.log((np.einsum("c,nchw->nhw", GRAY, rgb) + 8) / 64)
    return np.stack([gray, 0.7 * (red - green), 0.8 * blue - 0.4 * (red + green)], 1)


def _describe(thumbnails: np.ndarray) -> tuple[np.ndarray, ...]:
    rgb = thumbnails.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    black = rgb.max(1, keepdims=True) <= np.maximum(3, 0.07 * rgb.mean((1, 2, 3), keepdims=True))
    shown = (blur(black.astype(np.float32), 0.8) < 0.06).astype(np.float32)
    shown[shown.mean((1, 2, 3)) < 0.5] = 1  # a dark picture, not a filled one
    colours = log_colours(rgb)
    colours += (1 - shown) * (blur(colours * shown, 4) / (blur(shown, 4) + 1e-4) - colours)
    coarse = blur(_detail(colours[:, :1], shown, 3, 0.03), 1, SIDE // 2)
    fine = blur(_detail(colours[:, :1], shown, 2, 0.02), 0.6)
    pixels = np.concatenate([thumbnails, shown[:, 0, :, :, None].astype(np.uint8)], -1)
    return pixels, to_int8(32 * coarse[:, 0]), to_int8(32 * fine[:, 0]), np.rint(24 * _looks(colours)).astype(np.int16)


def to_int8(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(-127, 127).astype(np.int8)


def _detail(gray: np.ndarray, shown: np.ndarray, sigma: float, noise: float) -> np.ndarray:
    detail = (gray - blur(gray, sigma)) * shown
    return detail / np.sqrt(blur(detail**2, 1.6 * sigma) + noise**2)


def _looks(colours: np.ndarray) -> np.ndarray:
    """Colour quantiles in rings, the layout, and the strength and direction of edges, which tell of distance."""
    gray = colours[:, 0]
    blurred = np.stack([colours, *(blur(colours, sigma) for sigma in (0.7, 1.4, 3))])
    parts = []
    for inner, outer, brightness, colour in RINGS:
        ring = np.sort(blurred[1].reshape(len(gray), 3, -1).compress((inner <= RADIUS) & (outer > RADIUS), -1))
        parts.append(ring[..., (QUANTILES * ring.shape[-1]).astype(int)] * [[brightness], [colour], [colour]])
    parts += [blur(colours, 2, 6) * [[[0.4]], [[3]], [[3]]], 0.9 * blur(gray - blur(gray, 4), 1.3, 10)]
    bands = np.abs(np.diff(blurred, axis=0))
    zones = np.digitize(RADIUS, (9, 14))[:, None] == np.arange(3)
    strength = np.log(
        bands.reshape(3, len(gray), 3, -1).swapaxes(0, 1) @ (zones / zones.sum(0)).astype(np.float32) + 0.001
    )
    parts += [0.8 * strength, 1.8 * np.diff(strength, axis=1), 0.6 * np.log(blur(bands[1, :, 0], 3, 5) + 0.002)]
    edges = np.stack([gray - np.roll(gray, step, (1, 2)) for step in ((0, 1), (1, 0), (1, 1), (1, -1))], 1)
    directions = np.log(blur(np.abs(edges), 4, 3) + 0.003)
    parts.append(1.8 * (directions - directions.mean(1, keepdims=True)))
    return np.hstack([part.reshape(len(gray), -1) for part in parts])


@cache
def _window(sigma: float, before: int, after: int) -> tuple[np.ndarray, np.ndarray]:
    sources, targets = ((np.arange(side) + 0.5) * SIDE / side for side in (before, after))
    weights = np.exp(-0.5 * ((targets[:, None] - sources) / sigma) ** 2)
    weights[weights < 1e-4] = 0  # denormal numbers are slow
    weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    return weights, weights.T.copy()
