"""Labelled boxes, drawn on a picture."""

import colorsys
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from tsr.figures import fonts
from tsr.figures.style import class_name, shorten
from tsr.inference.signs import Sign
from tsr.signs import OUT_OF_CLASS

Colour = tuple[int, int, int]
Corners = tuple[int, int, int, int]
GRAY, LEAST_TEXT = (205, 205, 205), 12


class LabelledBox(NamedTuple):
    box: Corners  # x1, y1, x2, y2
    label: str = ""
    colour: Colour = (255, 214, 0)


def labelled(signs: Iterable[Sign]) -> list[LabelledBox]:
    """Each with its track, name and score, in its class's colour."""
    boxes = []
    for sign in sorted(signs, key=lambda sign: sign.track or 0):  # so that labels keep their places in a video
        name = class_name(sign.class_id, " ".join(sign.name.split()), 30)
        track = "" if sign.track is None else f"#{sign.track} "
        mark = "\N{LEFT-TO-RIGHT MARK}" * fonts.is_right_to_left(name)  # keeps the score on the right
        boxes.append(LabelledBox(sign.box, f"{track}{name}{mark} {sign.score:.0%}", class_colour(sign.class_id)))
    return boxes


def class_colour(class_id: int) -> Colour:
    """Light, for black text. Steps of the golden ratio keep the hues of neighbouring classes apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.14 + 0.618 * class_id) % 1, 0.6, 1))
    return GRAY if class_id == OUT_OF_CLASS else (red, green, blue)


def draw_boxes(pixels: np.ndarray, boxes: Sequence[LabelledBox]) -> np.ndarray:
    """A copy of uint8 RGB pixels, with a frame around each box and its label nearby. Earlier labels choose first."""
    picture, (height, width) = pixels.copy(), pixels.shape[:2]
    size = max(LEAST_TEXT, round(math.hypot(width, height) / 90))
    line = max(2, round(size / 8))
    frames = [_grown(box.box, line) for box in boxes]
    for frame in frames:
        _outline(picture, _grown(frame, 1), 1, (0, 0, 0))  # sets it off from a bright sky
    for frame, box in zip(frames, boxes, strict=True):
        _outline(picture, frame, line, box.colour)
    taken, labels = list(frames), []
    for frame, box in zip(frames, boxes, strict=True):
        if box.label:
            label = _label(box.label, box.colour, size, width)[:height, :width]
            taken.append(place := _place(frame, label.shape[1], label.shape[0], taken, len(frames), (width, height)))
            _connect(picture, frame, place, box.colour, line // 2)
            labels.append((place, label))
    for (x1, y1, x2, y2), label in labels:
        picture[y1:y2, x1:x2] = label
    return picture


def _grown(box: Corners, by: int) -> Corners:
    x1, y1, x2, y2 = map(round, box)
    return x1 - by, y1 - by, x2 + by, y2 + by


def _outline(picture: np.ndarray, frame: Corners, line: int, colour: Colour) -> None:
    x1, y1, x2, y2 = frame
    for inset in range(line):
        cv2.rectangle(picture, (x1 + inset, y1 + inset), (x2 - 1 - inset, y2 - 1 - inset), colour)


def _place(frame: Corners, wide: int, high: int, taken: list[Corners], signs: int, room: tuple[int, int]) -> Corners:
    """The nearest place that covers least. The first of `taken` are `signs`, which it is worse to cover."""
    x1, y1, x2, y2 = frame
    corners = []
    for rows in range(6):
        away = rows * (high + 1)
        corners += [(x, y) for y in (y1 - high - away, y2 + away) for x in (x1, x2 - wide)]
        corners += [(x, y) for y in (y1 + away, y2 - high - away) for x in (x2 + away // 2, x1 - wide - away // 2)]
    starts = np.clip(corners, 0, np.subtract(room, (wide, high)))
    places, others = np.hstack([starts, starts + np.array([wide, high])]), np.array(taken)
    shared = np.minimum(places[:, None, 2:], others[:, 2:]) - np.maximum(places[:, None, :2], others[:, :2])
    covered = shared.clip(0).prod(2)
    left, top, right, bottom = places[np.argmin(covered.sum(1) + 3 * covered[:, :signs].sum(1))].tolist()
    return left, top, right, bottom


def _connect(picture: np.ndarray, frame: Corners, place: Corners, colour: Colour, line: int) -> None:
    """A line from a frame to a label that does not touch it."""
    start = np.clip(np.add(place[:2], place[2:]) // 2, frame[:2], np.subtract(frame[2:], 1))
    end = np.clip(start, place[:2], np.subtract(place[2:], 1))
    if np.abs(end - start).max() > 1:
        cv2.line(picture, start.tolist(), end.tolist(), colour, line, cv2.LINE_AA)


@lru_cache(maxsize=128)
def _label(text: str, colour: Colour, size: int, room: int) -> np.ndarray:
    """Pillow draws with one font at a time, so the text is cut where it needs another."""
    text, pad = fonts.legible(" ".join(text.split())), size // 4
    while True:
        runs = [("".join(run), _font(family, size)) for family, run in groupby(text, lambda c: fonts.families(c)[-1])]
        lengths = [font.getlength(run) for run, font in runs]
        if sum(lengths) + 2 * pad <= room or len(text) <= 8 or (shorter := shorten(text, len(text) - 1)) == text:
            break
        text = shorter
    image = Image.new("RGB", (math.ceil(sum(lengths)) + 2 * pad, round(1.35 * size)), colour)
    ink = "black" if np.dot(colour, (0.3, 0.59, 0.11)) > 110 else "white"
    for index, (run, font) in enumerate(runs):
        direction = "ltr" if font.layout_engine == ImageFont.Layout.RAQM else None
        ImageDraw.Draw(image).text((pad + sum(lengths[:index]), size), run, ink, font, "ls", direction=direction)
    return np.asarray(image)


@lru_cache(maxsize=16)
def _font(family: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont(font_manager.FontProperties(family=[family])), size)
