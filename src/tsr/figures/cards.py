"""Small pictures with their captions, for a page's galleries. The captions stay text, so any script shows."""

import io
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from tsr.data.lazy import Images
from tsr.figures.fonts import is_right_to_left

MAX_SIDE, EXAMPLES = 256, 100


class Thumbnail(NamedTuple):
    caption: str
    kind: str  # of the encoded file
    content: bytes


class Bar(NamedTuple):
    name: str
    share: float
    is_true: bool


class Card(NamedTuple):
    thumbnails: Sequence[Thumbnail]
    title: str = ""
    notes: Sequence[str] = ()
    bars: Sequence[Bar] = ()
    verdict: Literal["", "right", "wrong"] = ""


def thumbnail(image: np.ndarray, caption: str = "", kind: Literal["png", "jpeg"] = "png") -> Thumbnail:
    picture = Image.fromarray(image if image.shape[2] == 3 else image[..., 0])
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    picture.save(buffer := io.BytesIO(), kind, quality=85)
    return Thumbnail(caption, kind, buffer.getvalue())


def example(images: Images, rows: np.ndarray, caption: str) -> list[Thumbnail]:
    """Of the first rows, the image with the most detail in its middle. Nothing if there are no rows."""
    if not len(rows):
        return []
    candidates, border = images[rows[:EXAMPLES]], images.shape[1] // 4
    middles = candidates[:, border:-border, border:-border].mean(3)
    return [thumbnail(candidates[np.abs(np.diff(middles)).mean((1, 2)).argmax()], caption)]


def isolated(text: str) -> str:
    """A name in Arabic or Hebrew would otherwise draw the numbers around it into its own direction."""
    return f"\N{FIRST STRONG ISOLATE}{text}\N{POP DIRECTIONAL ISOLATE}" if is_right_to_left(text) else text


def class_text(class_id: int, names: Sequence[str]) -> str:
    """The name, and the id by which the figures know it, unless the name is that number."""
    name = names[class_id]
    return name if name.isdecimal() and int(name) == class_id else f"{isolated(name)} #{class_id}"
