"""Places without a sign: sky, trees, buildings, clutter and lettering."""

from random import Random
from typing import Any

import cv2
import numpy as np
from PIL import Image

from tsr.data.drawn import pictograms

SIDE = 192
SKIES = ((90, 145, 220), (40, 95, 190), (170, 200, 235), (225, 228, 232), (150, 155, 165), (240, 190, 140))
PLANTS = ((60, 95, 40), (110, 140, 55), (35, 55, 30), (150, 120, 60), (170, 85, 35), (95, 80, 65))
WALLS = ((150, 75, 55), (205, 195, 175), (125, 125, 125), (235, 235, 230), (70, 70, 75), (180, 40, 40), (50, 80, 150))


def draw_background(random: Random) -> np.ndarray:
    scene = _Scene(random)
    if random.random() < 0.12:  # a page or a studio
        scene.pixels[:] = random.choice([(255, 255, 255)] * 3 + [(0, 0, 0), scene.colour()])
        layers = [scene.lettering] * random.randint(0, 2)
    else:
        scene.sky()
        kinds = [scene.ground, scene.trees, scene.building, scene.clutter, scene.lines, scene.lettering]
        layers = random.choices(kinds, (2, 4, 3, 2, 2, 1), k=random.randint(0, 8))
    for layer in layers:
        layer()
    return cv2.GaussianBlur(scene.pixels.clip(0, 255).astype(np.uint8), (0, 0), random.choice((0.4, 0.6, 0.6, 1.5)))


class _Scene:
    def __init__(self, random: Random) -> None:
        self.random, self.draws = random, np.random.default_rng(random.getrandbits(64))
        self.pixels: Any = np.zeros((SIDE, SIDE, 3), np.float32)
        self.down = np.linspace(0, 1, SIDE, dtype=np.float32)[:, None]

    def colour(self, palette: tuple[tuple[int, int, int], ...] = ()) -> list[float]:
        if palette:
            return (
                np.array(self.random.choice(palette)) * self.draws.uniform(0.6, 1.2) + self.draws.normal(0, 10, 3)
            ).tolist()
        return (self.draws.uniform(0, 255) + self.draws.normal(0, self.random.choice((8, 25, 90)), 3)).tolist()

    def point(self) -> np.ndarray:
        return self.draws.integers(-10, SIDE + 10, 2)

    def noise(self, roughness: float) -> np.ndarray:
        """Fractal noise of variance 1: clouds at a roughness of 0.5, and leaves at 1."""
        total = np.zeros((2, 2), np.float32)
        for octave, side in enumerate((3, 6, 12, 24, 48, 96)):
            detail = self.draws.standard_normal((side, side), np.float32)
            total = cv2.resize(total, (side, side), interpolation=cv2.INTER_CUBIC) + roughness**octave * detail
        return cv2.resize(total / total.std(), (SIDE, SIDE))

    def paint(self, mask: np.ndarray, colour: list[float], grain: float = 0) -> None:
        paint = np.array(colour, np.float32)
        if grain:
            paint = paint * np.exp(grain * self.noise(self.random.uniform(0.7, 1.4)))[..., None]
        self.pixels += (paint - self.pixels) * mask.clip(0, 1).astype(np.float32)[..., None]

    def sky(self) -> None:
        self.pixels[:] = self.colour(SKIES if self.random.random() < 0.8 else ())
        self.paint(self.down * self.random.random(), self.colour(SKIES))
        self.paint(self.noise(0.55) * self.random.random() - self.random.random(), [240, 240, 242])

    def ground(self) -> None:
        horizon = self.random.uniform(0.4, 0.9) + self.random.uniform(-0.3, 0.3) * self.down.T
        self.paint(self.down > horizon, self.colour(PLANTS + WALLS), self.random.uniform(0.03, 0.3))

    def trees(self) -> None:
        cover = self.noise(self.random.uniform(0.55, 1)) + self.random.uniform(0, 4) * (self.down - 0.5)
        self.paint(4 * (cover - self.random.uniform(-1.2, 1)), self.colour(PLANTS), self.random.uniform(0.2, 0.7))

    def building(self) -> None:
        (left, top), (width, height) = self.point() - 30, self.draws.integers(30, 170, 2)
        wall, windows = np.zeros((2, SIDE, SIDE), np.float32)
        wall[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = 1
        across, down = (np.arange(SIDE) / self.random.uniform(4, 36) % 1 < self.random.uniform(0.3, 0.9) for _ in "xy")
        windows[np.ix_(down, across)] = 1
        slant = np.array([[1, 0, 0], [self.random.gauss(0, 0.15), 1, 0]])
        self.paint(cv2.warpAffine(wall, slant, wall.shape), self.colour(WALLS), 0.1)
        self.paint(cv2.warpAffine(wall * windows, slant, wall.shape), self.colour(WALLS), 0.25)

    def clutter(self) -> None:
        """Shapes of all sizes that hide each other, which has the statistics of natural images."""
        for _ in range(self.random.choice((4, 20, 150))):
            centre, reach = self.point(), min(3 / self.random.uniform(0.002, 1) ** 0.6, 60)
            if self.random.random() < 0.5:
                axes = tuple(self.draws.uniform(0.3, 1.2, 2) * reach * 2)
                cv2.ellipse(self.pixels, (tuple(centre.tolist()), axes, self.random.uniform(0, 180)), self.colour(), -1)
            else:
                corners = centre + self.draws.normal(0, reach, (self.random.randint(3, 5), 2))
                cv2.fillPoly(self.pixels, [corners.astype(np.int32)], self.colour())
        self.pixels *= np.exp(0.12 * self.noise(0.9))[..., None]

    def lines(self) -> None:
        """Poles, wires and branches."""
        colour, upright = self.colour(WALLS + PLANTS), self.random.random() < 0.4
        for _ in range(self.random.choice((1, 3, 8, 30))):
            start, end = self.point(), self.point()
            end[0] = start[0] if upright else end[0]
            cv2.line(self.pixels, start.tolist(), end.tolist(), colour, self.random.choice((1, 1, 2, 3, 6)))

    def lettering(self) -> None:
        words, mask = pictograms.word(self.random), Image.new("L", (SIDE, SIDE))
        words.thumbnail((self.random.randint(20, 150),) * 2)
        mask.paste(words, tuple((self.point() - 20).tolist()))
        self.paint(np.asarray(mask) / 255 * self.random.uniform(0.4, 1), self.colour())
