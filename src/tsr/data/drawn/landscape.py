"""A view along a road, without signs: sky, hills, houses, trees and the road itself."""

from typing import Any

import cv2
import numpy as np
from PIL import Image

from tsr.data.drawn.backgrounds import PLANTS, SIDE, SKIES, WALLS

SUBPIXEL = 4  # bits


def draw_landscape(width: int, height: int, random: np.random.Generator) -> Image.Image:
    view = _View(width, height, random)
    for layer in (view.sky, view.hills, view.ground, view.houses, view.trees, view.road):
        layer()
    return Image.fromarray(view.pixels)


def make_landscapes(count: int) -> np.ndarray:
    """Square parts of landscapes, as backgrounds. A tree is a round thing on a pole, and yet no sign."""
    random, parts = np.random.default_rng(0), np.empty((count, SIDE, SIDE, 3), np.uint8)
    for part in parts:
        height = round(SIDE * random.uniform(1, 3))
        left, top = random.integers(2 * height - SIDE), round((height - SIDE) * random.uniform(0.1, 0.7))
        part[:] = np.asarray(draw_landscape(2 * height, height, random))[top : top + SIDE, left : left + SIDE]
    return parts


class _View:
    """Points are shares of the width and the height."""

    def __init__(self, width: int, height: int, random: np.random.Generator) -> None:
        self.size, self.random = (width, height), random
        self.pixels: Any = np.empty((height, width, 3), np.uint8)
        self.horizon, self.middle = random.uniform(0.5, 0.58), random.uniform(0.42, 0.58)
        self.aspect = height / width

    def colour(self, palette: tuple[tuple[int, int, int], ...]) -> np.ndarray:
        return self.random.choice(palette) * self.random.uniform(0.85, 1.1) + self.random.normal(0, 5, 3)

    def fill(self, points: Any, colour: Any) -> None:
        corners = np.rint(np.multiply(points, self.size) * 2**SUBPIXEL).astype(np.int32)
        cv2.fillPoly(self.pixels, [corners], np.asarray(colour).tolist(), cv2.LINE_AA, SUBPIXEL)

    def block(self, left: float, top: float, right: float, bottom: float, colour: Any) -> None:
        self.fill([(left, top), (right, top), (right, bottom), (left, bottom)], colour)

    def beside_road(self) -> float:
        return self.middle + self.random.choice((-1, 1)) * self.random.uniform(0.13, 0.58)

    def sky(self) -> None:
        haze = np.linspace(0, 1.3, 32)[:, None, None].clip(0, 0.8)
        noise = sum(cv2.resize(self.random.normal(0, 2 / n, (2 * n, n)), (48, 32)) for n in (4, 9, 18))
        clouds = np.clip(noise - self.random.uniform(0, 0.3), 0, 0.8)[..., None]
        sky = 240 + (self.colour(SKIES) - 240) * (1 - haze) * (1 - clouds)
        self.pixels = cv2.resize(sky.clip(0, 255).astype(np.uint8), self.size, interpolation=cv2.INTER_CUBIC)

    def hills(self) -> None:
        across = np.linspace(0, 1, 40)
        for rise, haze in ((0.09, 0.6), (0.04, 0.3)):
            waves = np.sin(across[:, None] * self.random.uniform(3, 14, 3) + self.random.uniform(0, 7, 3)).mean(1)
            ridge = np.stack([across, self.horizon - rise * (1 + waves)], 1)
            self.fill([*ridge, (1, 1), (0, 1)], self.colour(PLANTS[:3]) * (1 - haze) + haze * np.array((170, 190, 210)))

    def ground(self) -> None:
        rows = self.pixels[round(self.horizon * self.size[1]) :]
        patches = self.colour(PLANTS[:2] + PLANTS[3:4]) * self.random.uniform(0.88, 1.12, (20, 10, 1))
        if rows.size:
            rows[:] = cv2.resize(patches.clip(0, 255).astype(np.uint8), rows.shape[1::-1])

    def houses(self) -> None:
        for _ in range(self.random.integers(4)):
            x, tall = self.beside_road(), self.random.uniform(0.07, 0.2)
            half, foot = self.random.uniform(0.06, 0.12) * self.aspect, self.horizon + 0.02
            self.block(x - half, foot - tall, x + half, foot, self.colour(WALLS))
            roof = [(x - 1.15 * half, foot - tall), (x, foot - tall - 0.05), (x + 1.15 * half, foot - tall)]
            self.fill(roof, self.colour(WALLS[:1]) * 0.7)
            for y in np.arange(foot - tall + 0.015, foot - 0.035, 0.045):
                for left in x + half * np.array((-0.75, -0.15, 0.45)):
                    self.block(left, y, left + 0.3 * half, y + 0.022, (60, 75, 95))

    def trees(self) -> None:
        angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
        circle = np.stack([np.cos(angles) * self.aspect, np.sin(angles)], 1)
        for x in sorted((self.beside_road() for _ in range(self.random.integers(2, 9))), key=lambda x: abs(x - 0.5)):
            tall = abs(x - self.middle) * self.random.uniform(0.35, 0.7)
            foot, leaves, half = self.horizon + 0.2 * tall, self.colour(PLANTS[:3]), 0.035 * tall * self.aspect
            self.block(x - half, foot - 0.7 * tall, x + half, foot, (75, 58, 42))
            for shade in np.linspace(0.7, 1.15, 8):
                centre = (x, foot - 0.75 * tall) + self.random.uniform(-0.22, 0.22, 2) * tall * (self.aspect, 1)
                self.fill(centre + circle * tall * self.random.uniform(0.16, 0.24), leaves * shade)

    def road(self) -> None:
        centre, half = self.random.uniform(0.42, 0.58), self.random.uniform(0.22, 0.3)

        def strip(left: float, right: float, far: float, near: float, colour: Any) -> None:
            """-1 and 1 are the road's edges. `far` and `near` run from 0 at the horizon to 1."""
            corners = np.array([(left, far), (right, far), (right, near), (left, near)])
            across = self.middle + (centre - self.middle + half * corners[:, 0]) * corners[:, 1]
            self.fill(np.stack([across, self.horizon + (1 - self.horizon) * corners[:, 1]], 1), colour)

        strip(-1.12, 1.12, 0, 1, (150, 140, 120))
        strip(-1, 1, 0, 1, self.random.uniform(65, 115) + np.array((0, 1, 5)))
        for edge in (-0.93, 0.9):
            strip(edge, edge + 0.03, 0.03, 1, (225, 225, 220))
        for distance in self.random.uniform(0.8, 1.6) + np.arange(8):
            strip(-0.02, 0.02, 1 / (distance + 0.45), 1 / distance, (230, 230, 220))
