"""Small pictures with their captions, for a page's galleries. The captions stay text, so any script shows."""

import io
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

from tsr.figures.fonts import is_right_to_left

HEAT_SIDE, MAX_SIDE = 64, 256
EXAMPLES = 10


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


def example(images: np.ndarray, rows: np.ndarray, caption: str) -> list[Thumbnail]:
    """The clearest of the first few rows, or none if there are no rows."""
    return [thumbnail(max(images[rows[:EXAMPLES]], key=np.std), caption)] if len(rows) else []


def with_heat(prepared: np.ndarray, heat: np.ndarray) -> Thumbnail:
    """Over the preprocessed image, since a preprocessing may have moved the pixels."""
    gray = prepared.mean(2, np.float32)
    low, high = np.percentile(gray, (1, 99))
    gray, heat = (
        np.asarray(Image.fromarray(plane.astype(np.float32)).resize((HEAT_SIDE,) * 2, Image.Resampling.BILINEAR))
        for plane in (((gray - low) / max(high - low, 1)).clip(0, 1), heat)
    )
    opacity = 0.75 * heat[..., None].clip(0, 1)
    blend = (1 - opacity) * 0.85 * gray[..., None] + opacity * colormaps["autumn"](heat**2)[..., :3]
    return thumbnail((255 * blend).astype(np.uint8), "looked at", "jpeg")


def isolated(text: str) -> str:
    """A name in Arabic or Hebrew would otherwise draw the numbers around it into its own direction."""
    return f"\N{FIRST STRONG ISOLATE}{text}\N{POP DIRECTIONAL ISOLATE}" if is_right_to_left(text) else text


def class_text(class_id: int, names: Sequence[str]) -> str:
    """The name, and the id by which the figures know it, unless the name is that number."""
    name = names[class_id]
    return name if name.isdecimal() and int(name) == class_id else f"{isolated(name)} #{class_id}"
