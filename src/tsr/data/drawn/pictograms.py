"""What stands on a sign's face, as masks: text, symbols, arrows, and the ink of photographed signs."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from random import Random

import cv2
import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont

from tsr.data.drawn.drawings import Pen

FONTS = (None, None, "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono-Bold", "cmss10")
# Nothing here looks like the pictogram of a known sign.
SYMBOLS = "✈☎⚓♞♜♝♟♣♠♥☂☕⚑⚐⚒⚔⚖⚙⚡☠☢☣♨♻♿✂✉✚✖✕✦★☾♪♫☛☚☁☘⌂▦▥▤≋≈⊥⊤⊢⊣⇅⇵⇄↯↻⋈∩Ω#%&?PHTYXEAMWZ🐁🐂🐄🐈🐒🐭🐮"
# An arrow's path, on a 100×100 grid.
STRAIGHT, TURN = (50, 86, 50, 30), (38, 84, 38, 50, 41, 42, 49, 38, 64, 38)
U_TURN = (66, 84, 66, 36, 61, 25, 50, 21, 39, 25, 34, 36, 34, 62)


def text(words: str, random: Random) -> Image.Image:
    return _rendered(words, random.choice(FONTS), random.choice((0, 1, 2)))


def symbol(random: Random) -> Image.Image:
    return _rendered(random.choice(SYMBOLS), "DejaVuSans", random.choice((0, 0, 1)))


def word(random: Random) -> Image.Image:
    lines = ["".join(random.choices("ABCDEFGHIKLMNORSTUVWZaeinrst", k=random.randint(3, 7))) for _ in range(3)]
    return text("\n".join(lines[: random.randint(1, 3)]), random)


def arrows(random: Random, *paths: tuple[int, ...]) -> Image.Image:
    pen, width = Pen(), random.uniform(7, 13)
    for path in paths:
        pen.arrow(*path, width=width)
    return trimmed(pen.image.getchannel("A"))


def junction(random: Random) -> Image.Image:
    """Roads that cross, merge, narrow from both sides or climb, and fences."""
    pen, width = Pen(), random.uniform(8, 16)
    figures: list[list[tuple[int, ...]]] = [
        [(15, 15, 85, 85), (85, 15, 15, 85)],
        [(50, 10, 50, 90), (10, 50, 90, 50)],
        [(50, 30, 50, 90), (10, 30, 90, 30)],
        [(50, 90, 50, 55, 20, 15), (50, 55, 80, 15)],
        [(40, 10, 40, 90), (40, 45, 85, 85)],
        [(20, 90, 20, 65, 36, 42, 36, 10), (80, 90, 80, 65, 64, 42, 64, 10)],
        [(8, 82, 92, 82, 92, 42, 8, 82), (45, 74, 86, 60, 86, 74)],
        [(5, 45, 95, 45), (5, 72, 95, 72), *((x, 25, x, 88) for x in (14, 38, 62, 86))],
    ]
    for line in random.choice(figures):
        pen.line(*line, width=width)
    return trimmed(pen.image.getchannel("A"))


def trace(image: np.ndarray, face: np.ndarray, light_ink: bool) -> tuple[Image.Image, Image.Image]:
    """The ink within the mask `face` of a photographed sign, with clean edges, and the part of it that is red."""
    large = cv2.resize(image, face.shape, interpolation=cv2.INTER_CUBIC)
    shade = large[..., 0] if light_ink else 255 - large[..., 1]
    threshold = cv2.threshold(shade[face], 0, 1, cv2.THRESH_OTSU)[0]
    ink = (shade > threshold) & face
    balanced = large / np.maximum(np.median(large[face & ~ink], axis=0), 1)
    red = ink & (balanced[..., 0] - balanced[..., 1] > 0.22) & (not light_ink)
    return Image.fromarray(ink).convert("L"), Image.fromarray(red).convert("L")


def without(mask: Image.Image, part: Image.Image) -> Image.Image:
    return trimmed(ImageChops.subtract(mask, part))


def trimmed(mask: Image.Image) -> Image.Image:
    return mask.crop(mask.getbbox())


def _rendered(words: str, font: str | None, weight: int) -> Image.Image:
    mask = Image.new("L", (480, 280))
    ImageDraw.Draw(mask).text((10, 10), words, 255, _font(font), align="center", stroke_width=weight)
    return trimmed(mask)


@cache
def _font(name: str | None) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font, or one of those that come with matplotlib."""
    if name is None or (package := find_spec("matplotlib")) is None:
        return ImageFont.load_default(72)
    return ImageFont.truetype(Path(str(package.origin)).parent / "mpl-data/fonts/ttf" / f"{name}.ttf", 72)
