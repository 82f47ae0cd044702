"""Laying one thumbnail over another, and measuring how well they then agree."""

from functools import cache

import cv2
import numpy as np

from tsr.data.near_copies.appearance import BATCH, GRAY, SIDE, Appearance, blur, log_colours

PATCHES = 8
BORDER = np.hypot(*(np.mgrid[:PATCHES, :PATCHES] - (PATCHES - 1) / 2)) > 0.4 * PATCHES
OPPONENTS = np.array([GRAY, (0.7, -0.7, 0), (-0.4, -0.4, 0.8)], np.float32)
NOISE = 0.4  # in gray levels: a patch with less detail than this agrees with nothing
PLAIN = 0.4  # contrast is more uneven than this where a sign stands on a plain background
DAMPING = np.diag([1.2, 1.2, 0.02] * 2).astype(np.float32)
Measures = dict[str, np.ndarray]

cv2.setNumThreads(1)  # a pool of threads would make a later fork unsafe


def compare(images: Appearance, pairs: np.ndarray, poses: np.ndarray) -> Measures:
    """Refine each pair's rough pose, from the second image's pixels to the first's, and measure the overlap."""
    batches = []
    for start in range(0, len(pairs), BATCH // 2):
        (first, second), pose = pairs[start : start + BATCH // 2].T, poses[start : start + BATCH // 2]
        for detail, steps in (images.coarse, 6), (images.fine, 2):
            pose = _refine(detail[first] / np.float32(32), detail[second] / np.float32(32), pose, steps)
        warped, inside = _warp(images.pixels[first].astype(np.float32), pose)
        both = np.empty((len(pose), 2, 4, SIDE, SIDE), np.float32)
        both[:, 0], both[:, 1] = np.moveaxis(warped, 3, 1), np.moveaxis(images.pixels[second], 3, 1)
        shown = inside & (both[:, 0, 3] * both[:, 1, 3] > 0.9)
        turn = np.abs(np.arctan2(pose[:, 1, 0], pose[:, 0, 0])) + np.abs(np.arctan2(pose[:, 0, 1], pose[:, 1, 1]))
        batches.append(_measure(both[:, :, :3], shown[:, None, None].astype(np.float32)) | {"turn": turn / 2})
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _refine(moving: np.ndarray, fixed: np.ndarray, poses: np.ndarray, steps: int) -> np.ndarray:
    """Inverse compositional Lucas-Kanade. Pixels that disagree, as in a changed background, count less."""
    count, side = fixed.shape[:2]
    slopes = np.stack(np.gradient(fixed, SIDE / side, axis=(2, 1)), 1)
    jacobian = (slopes.reshape(count, 2, 1, -1) * _grid(side)).reshape(count, 6, -1)
    for step in range(steps):
        warped, inside = _warp(moving, poses)
        errors = (warped - fixed).reshape(count, -1)
        if step % 3 == 0:
            weights = (inside & (warped != 0)).reshape(count, -1) / (1 + 1.5 * errors**2)
            weighted = jacobian * weights[:, None]
            inverse = np.linalg.inv(weighted @ jacobian.swapaxes(1, 2) + DAMPING)
        poses = poses - poses[:, :, :2] @ (inverse @ (weighted @ errors[..., None])).reshape(count, 2, 3)
    return poses


def _warp(images: np.ndarray, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The images as their partners see them, and where they reach. One call of OpenCV warps the whole stack."""
    count, side = images.shape[:2]
    half = (side - 1) / 2
    points = np.rint(poses * (32 * side / SIDE) @ _grid(side)) / 32  # OpenCV 4 rounds like this, and 5 does not
    inside = np.abs(points) < half + 0.3
    clipped = points.clip(-half, half)
    tops = side * np.arange(count, dtype=np.float32)[:, None]
    stack = images.reshape(count * side, side, -1)
    warped = cv2.remap(stack, clipped[:, 0] + half, clipped[:, 1] + (half + tops), cv2.INTER_LINEAR)
    return warped.reshape(images.shape), (inside[:, 0] & inside[:, 1]).reshape(count, side, side)


def _measure(rgb: np.ndarray, shown: np.ndarray) -> Measures:
    """The axes of `rgb` are pair, image, channel, row and column."""
    cover = blur(shown, 2, PATCHES)[:, 0, 0]

    def mean(patches: np.ndarray, weights: np.ndarray = cover) -> np.ndarray:
        return np.einsum("nyx,nyx->n", patches, weights) / (weights.sum((1, 2)) + 0.5)

    def centred(patches: np.ndarray) -> np.ndarray:
        return patches - mean(patches)[:, None, None]

    def correlate(bands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Patch by patch, the correlation of the two images, and their contrast."""
        products = np.stack(
            [np.einsum("ncyx,ncyx->nyx", bands[:, i], bands[:, j]) for i, j in ((0, 0), (1, 1), (0, 1))]
        )
        first, second, both = blur(products, 2, PATCHES) / (cover + 1e-3)
        contrast = np.sqrt((first + NOISE**2) * (second + NOISE**2))
        return (both / contrast).clip(-0.99, 0.995), 0.5 * np.log(contrast)

    half = blur(shown, 0.8, SIDE // 2)
    rgb = blur(rgb * shown, 0.8, SIDE // 2)
    planes = (OPPONENTS @ rgb.reshape(len(rgb), 2, 3, -1)).reshape(rgb.shape)
    bands = planes - half * blur(planes, 2.3, SIDE // 2) / (blur(half, 2.3, SIDE // 2) + 1e-4)
    (shapes, contrast), (colours, _) = correlate(bands[:, :, :1]), correlate(bands[:, :, 1:])

    patches = (blur(rgb, 1.3, PATCHES) / (blur(half, 1.3, PATCHES) + 1e-4)).swapaxes(0, 1)
    first, second = map(log_colours, patches)
    change = first - second
    grays = [centred(np.einsum("c,ncyx->nyx", GRAY, image)) for image in patches]
    shades = [gray / np.sqrt(mean(gray**2) + 0.1)[:, None, None] for gray in grays]
    tint = np.log(mean(np.hypot(change[:, 1], change[:, 2])) + 0.003)
    colourless = mean((np.abs(first) + np.abs(second))[:, 1:].sum(1)) < 0.01
    unevenness = mean(np.abs(centred(contrast)))
    return {
        # Higher is more alike: mean correlations of patches, the first two on Fisher's scale.
        "shapes": mean(np.arctanh(shapes)),
        "colours": mean(np.arctanh(colours)),
        "border": mean(shapes, cover * BORDER),
        # Lower is more alike: logarithms of differences. That two gray images agree in tint says little.
        "misfit": np.log(mean((1 - shapes) ** 2) + 1e-3),
        "shading": mean(np.log(np.abs(shades[0] - shades[1]) + 0.03)),
        "light": np.log(mean(np.abs(change[:, 0])) + 0.01),
        "tint": np.where(colourless, -3.5, tint),
        # What there is to compare.
        "contrast": mean(contrast - (first + second)[:, 0] / 2),
        "unevenness": unevenness,
        "plain": np.maximum(0, unevenness - PLAIN),
        "colourless": colourless,
        "overlap": cover.mean((1, 2)),
    }


@cache
def _grid(side: int) -> np.ndarray:
    y, x = (np.mgrid[:side, :side].reshape(2, -1) - (side - 1) / 2) * SIDE / side
    return np.stack([x, y, np.ones_like(x)]).astype(np.float32)
