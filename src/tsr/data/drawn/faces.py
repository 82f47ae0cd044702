"""Clean sign faces in many styles: those of the 43 classes, and out-of-class signs.

Both come in the same styles, so that a network can tell them apart by nothing but what they show.
"""

from collections.abc import Callable, Sequence
from functools import cache
from random import Random

import cv2
import numpy as np
from PIL import Image, ImageOps

from tsr.data.drawn import pictograms
from tsr.data.drawn.drawings import BLACK, BLUE, GRAY, GREEN, RED, SPEED_LIMITS, WHITE, YELLOW, Pen, draw_sign
from tsr.data.drawn.pictograms import STRAIGHT, TURN, U_TURN

# A sharp photograph of a sign of the given class, cut to its box.
Photograph = Callable[[int], np.ndarray]
WARNINGS, MANDATORY = (11, *range(18, 32)), tuple(range(33, 41))
TRACEABLE = {*SPEED_LIMITS, 9, 10, 16, *WARNINGS, *MANDATORY} - {26}
FIGURES = (23, 25, 27, 28, 29, 31)  # pictograms that also stand on signs of other shapes
OTHER_LIMITS = (5, 10, 10, 15, 25, 35, 40, 40, 40, 45, 55, 65, 75, 90, 90, 90, 110, 110, 130, 130, 140)


def known_face(label: int, photograph: Photograph, random: Random) -> Image.Image:
    if label in TRACEABLE and random.random() < 0.6:
        return _traced(label, photograph(label), random)
    if label in SPEED_LIMITS:
        return _numbered(_ring(random), SPEED_LIMITS[label], BLACK, random).image
    if label == 6:
        return _ended(lambda pen: _numbered(pen, "80", GRAY, random), random).image
    if label == 32:
        return _ended(lambda pen: pen, random).image
    if label == 14:
        pen = Pen()
        pen.polygon(8, 52, RED)
        pen.stamp(pictograms.text("STOP", random), random.uniform(74, 86), random.uniform(28, 40), WHITE, stretch=True)
        return pen.image
    return _drawn(label)


def out_of_class_face(photograph: Photograph, random: Random) -> Image.Image:
    def figure() -> Image.Image:
        label = random.choice(FIGURES)
        return pictograms.without(*pictograms.trace(photograph(label), _face_mask(label), light_ink=False))

    def anything() -> Image.Image:
        mask = random.choice([figure, figure, lambda: pictograms.symbol(random), lambda: pictograms.word(random)])()
        return _maybe_mirrored(mask, random)

    kinds = (_other_limit, _prohibition, _other_warning, _other_mandatory, _no_parking, _other_end, _board)
    return random.choices(kinds, (4, 4, 4, 3, 1, 1, 4))[0](anything, figure, random).image


Mask = Callable[[], Image.Image]


def _other_limit(anything: Mask, figure: Mask, random: Random) -> Pen:
    return _numbered(_ring(random), str(random.choice(OTHER_LIMITS)), BLACK, random)


def _prohibition(anything: Mask, figure: Mask, random: Random) -> Pen:
    pen, kind = _ring(random), random.random()
    if kind < 0.3:
        arrow = pictograms.arrows(random, random.choice((TURN, TURN, U_TURN, U_TURN, STRAIGHT)))
        pen.stamp(_maybe_mirrored(arrow, random), 50, 56, BLACK)
    elif kind < 0.45:
        measure = f"{random.randint(2, 12)}{random.choice(['', ',5', '.8'])}{random.choice('tm')}"
        pen.stamp(pictograms.text(measure, random), 60, 34, BLACK)
    else:
        pen.stamp(anything(), random.uniform(48, 64), random.uniform(46, 60), BLACK)
    if random.random() < (0.9 if kind < 0.3 else 0.3):
        _slash(pen, random.choice((1, 1, -1)), random.uniform(5, 10))
    return pen


def _other_warning(anything: Mask, figure: Mask, random: Random) -> Pen:
    pen, kind = _triangle(random), random.random()
    if kind < 0.2:
        mask = figure().rotate(random.choice((90, 180, 270)), expand=True)
    elif kind < 0.3:
        mask = pictograms.arrows(random, (32, 15, 32, 68), (68, 85, 68, 32))
    else:
        mask = pictograms.junction(random) if kind < 0.6 else pictograms.symbol(random)
    pen.stamp(_maybe_mirrored(mask, random), random.uniform(30, 42), random.uniform(26, 34), BLACK, y=66)
    return pen


def _other_mandatory(anything: Mask, figure: Mask, random: Random) -> Pen:
    pen, kind = _disc(BLUE), random.random()
    if kind < 0.2:
        return _numbered(pen, str(random.randrange(10, 130, 10)), WHITE, random)
    both_ways = (50, 86, 50, 52, 42, 42, 26, 42), (50, 52, 58, 42, 74, 42)
    paths: Sequence[tuple[int, ...]] = random.choice(
        [[(14, 50, 68, 50)], [(14, 50, 68, 50)], [(50, 14, 50, 68)], [U_TURN], both_ways]
    )
    mask = _maybe_mirrored(pictograms.arrows(random, *paths), random) if kind < 0.5 else anything()
    pen.stamp(mask, random.uniform(60, 76), random.uniform(60, 74), WHITE)
    return pen


def _no_parking(anything: Mask, figure: Mask, random: Random) -> Pen:
    pen, width = _ring(random, BLUE), random.uniform(7, 11)
    for direction in random.choice([(1,), (1, -1)]):
        _slash(pen, direction, width)
    return pen


def _other_end(anything: Mask, figure: Mask, random: Random) -> Pen:
    if random.random() < 0.7:
        limit = random.choice((20, 30, 40, 50, 60, 70, 100, 120))
        return _ended(lambda pen: _numbered(pen, str(limit), GRAY, random), random)
    pen = Pen()
    pen.image.paste(_drawn(12))
    pen.line(74, 26, 26, 74, width=random.uniform(8, 14))
    return pen


def _board(anything: Mask, figure: Mask, random: Random) -> Pen:
    """Diamonds, squares and plates."""
    pen, diamond = Pen(), random.random() < 0.3
    ground, ink = random.choice([(BLUE, WHITE)] * 3 + [(WHITE, BLACK), (YELLOW, BLACK), (GREEN, WHITE), (RED, WHITE)])
    if diamond:
        ground, ink = YELLOW, BLACK
    for radius, colour in ((1, ink), (random.uniform(0.9, 1), ground)):
        pen.polygon(4, radius * (49 if diamond else 69), colour, turn=45 * diamond)
    if ground == BLUE and random.random() < 0.3:
        pen.polygon(3, 48, WHITE, y=60)
        pen.stamp(figure(), 40, 42, BLACK, y=60)
        return pen
    arrow = pictograms.arrows(random, random.choice((STRAIGHT, TURN))).rotate(90 * random.randrange(4), expand=True)
    side = random.uniform(42, 54) if diamond else random.uniform(56, 80)
    pen.stamp(random.choice([anything(), anything(), pictograms.junction(random), arrow]), side, side, ink)
    return pen


def _traced(label: int, image: np.ndarray, random: Random) -> Image.Image:
    """The photographed pictogram on a drawn sign: its true shape, as clean as clip art."""
    blue = label in MANDATORY
    pen = _disc(BLUE) if blue else _triangle(random) if label in WARNINGS else _ring(random)
    ink, red = pictograms.trace(image, _face_mask(label), light_ink=blue)
    face = pen.image.crop(pen.image.getchannel("A").getbbox()).resize(ink.size, Image.Resampling.BILINEAR)
    face.paste(WHITE if blue else BLACK, mask=ink)
    if label in (9, 10):
        face.paste(RED, mask=red)
    elif not blue:
        face.paste(pen.image.crop(pen.image.getchannel("A").getbbox()).resize(ink.size), mask=red)
    return face


@cache
def _face_mask(label: int, side: int = 144) -> np.ndarray:
    """Where a pictogram may lie, within the sign's box."""
    mask = np.zeros((side, side), np.uint8)
    if label in WARNINGS:
        cv2.fillPoly(mask, [(side * np.array([(0.5, 0.25), (0.8, 0.84), (0.2, 0.84)])).astype(np.int32)], (1,))
    else:
        cv2.circle(mask, (side // 2, side // 2), int(side * (0.43 if label in MANDATORY else 0.35)), (1,), -1)
    return mask > 0


_drawn = cache(draw_sign)


def _disc(colour: str) -> Pen:
    pen = Pen()
    pen.disc(50, 50, 48, colour)
    return pen


def _paper(random: Random) -> str:
    return YELLOW if random.random() < 0.06 else WHITE  # as in Sweden and Poland


def _ring(random: Random, inside: str | None = None) -> Pen:
    pen = _disc(RED)
    pen.disc(50, 50, random.uniform(35, 41), inside or _paper(random))
    return pen


def _triangle(random: Random) -> Pen:
    pen, corner = Pen(), random.uniform(0.5, 6)
    outline = (50, 7 + 2 * corner, 99 - 1.73 * corner, 92 - corner, 1 + 1.73 * corner, 92 - corner)
    pen.shape(*outline, colour=RED)
    pen.line(*outline, *outline[:4], width=2 * corner, colour=RED)
    pen.polygon(3, random.uniform(37, 44), _paper(random), y=64)
    return pen


def _numbered(pen: Pen, number: str, colour: str, random: Random) -> Pen:
    width = {1: 26, 2: 54, 3: 64}[len(number)] * random.uniform(0.88, 1.06)
    pen.stamp(pictograms.text(number, random), width, random.uniform(31, 44), colour, stretch=True)
    return pen


def _ended(fill: Callable[[Pen], Pen], random: Random) -> Pen:
    pen, spacing = _disc(random.choice((BLACK, GRAY, WHITE))), random.uniform(2, 3.4)
    pen.disc(50, 50, random.uniform(45, 47), WHITE)
    fill(pen)
    for shift in spacing * np.arange(-2, 3):
        pen.line(82 + shift, 18 + shift, 18 + shift, 82 + shift, width=spacing * 0.7)
    return pen


def _slash(pen: Pen, direction: int, width: float) -> None:
    pen.line(50 - 30 * direction, 20, 50 + 30 * direction, 80, width=width, colour=RED)


def _maybe_mirrored(mask: Image.Image, random: Random) -> Image.Image:
    return ImageOps.mirror(mask) if random.random() < 0.5 else mask
