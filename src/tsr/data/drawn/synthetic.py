"""Drawn signs in made-up scenes, with varied pose, light and background."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from PIL import Image

from tsr.data.drawn.drawings import draw_sign
from tsr.data.mapped import stacked
from tsr.data.signset import SignSet, Splits, origins_of, short_hash
from tsr.progress import Bar
from tsr.signs import CLASS_NAMES

BACKGROUNDS = np.array([(140, 175, 220), (60, 90, 50), (120, 115, 110), (205, 205, 210), (130, 90, 65), (30, 35, 35)])


def draw_splits(size: int, tracks: int, frames: int, seed: int, crop: bool) -> Splits:
    """A training set, and a test set of other scenes, one frame each."""
    random = np.random.default_rng(seed)
    side = 2 * size
    drawings = [draw_sign(label) for label in range(len(CLASS_NAMES))]
    boxes = [sign.getbbox() if crop else None for sign in drawings]
    faces = [
        np.asarray(sign.resize((side, side), Image.Resampling.LANCZOS, box), np.float32)
        for sign, box in zip(drawings, boxes, strict=True)
    ]
    sets = []
    for split, count in (("train", frames), ("test", 1)):
        signs = _draw_set(faces, size, tracks, count, not crop, random)
        files = [f"{split}[{row}]" for row in range(len(signs))]
        sources = (short_hash(f"{tracks} {frames} {seed} {file}".encode()) for file in files)
        sets.append(replace(signs, origins=origins_of(signs.images, files, sources)))
    return Splits(sets[0], test=sets[1]).with_tracks_apart()


def _draw_set(
    faces: list[np.ndarray], size: int, tracks: int, frames: int, posed: bool, random: np.random.Generator
) -> SignSet:
    track_ids = np.arange(len(faces) * tracks * frames) // frames

    def images(bar: Bar) -> Iterator[np.ndarray]:
        for track in range(len(faces) * tracks):
            face = faces[track // tracks]
            patches = BACKGROUNDS[random.integers(len(BACKGROUNDS), size=(4, 4))] + random.normal(0, 15, (4, 4, 3))
            background = cv2.resize(patches.astype(np.float32), face.shape[:2], interpolation=cv2.INTER_CUBIC)
            light = random.uniform(0.35, 1.15) * random.uniform(0.9, 1.1, 3)
            for _ in range(frames):
                image = _photograph(_pose(face, random) if posed else face, background, light, size, random)
                yield image.astype(np.uint8)[None]
            bar.update(track)

    with Bar("drawing signs", len(faces) * tracks) as bar:
        return SignSet(stacked(images(bar), len(track_ids)), track_ids // tracks, track_ids, CLASS_NAMES)


def _pose(face: np.ndarray, random: np.random.Generator) -> np.ndarray:
    side = len(face)
    pose: Any = cv2.getRotationMatrix2D((side / 2, side / 2), random.uniform(-10, 10), random.uniform(0.78, 0.98))
    squeeze = random.uniform(0.85, 1)
    pose[0] = pose[0] * squeeze + (0, 0, (1 - squeeze) * side / 2)
    pose[:, 2] += random.uniform(-0.04, 0.04, 2) * side
    return cv2.warpAffine(face, pose, (side, side))


def _photograph(
    sign: np.ndarray, background: np.ndarray, light: np.ndarray, size: int, random: np.random.Generator
) -> np.ndarray:
    scene = background + (sign[..., :3] - background) * (sign[..., 3:] / 255)
    scene = cv2.GaussianBlur(scene, (0, 0), random.uniform(0.1, size / 32 + 0.1))
    small = cv2.resize(scene, (size, size), interpolation=cv2.INTER_AREA)
    return np.clip(small * light * random.uniform(0.9, 1.1) + random.normal(0, 3, small.shape), 0, 255)
