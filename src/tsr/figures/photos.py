"""A photo beside what a model made of it."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import ImageDraw

from tsr.analysis.photos import PhotoResult, PhotoScores
from tsr.data.photos import Photo
from tsr.figures.cards import Bar, Card, Thumbnail, class_text, thumbnail
from tsr.figures.looks import Looks
from tsr.figures.page import Page
from tsr.figures.style import BLUE, GREEN, RED, WIDTH, class_label, class_name, shorten
from tsr.inference.main_sign import Recognition

WIDE, HIGH = 7.4, 2.5  # a panel, in its own units
ON_A_SHEET = 12
BOX = "#19e65a"


class Panel(NamedTuple):
    title: str
    photo: Photo
    recognition: Recognition
    truth: int | None = None
    colour: str = "black"


def panels(shown: Sequence[Panel], columns: int = 1) -> Figure:
    """Each with the box, what the network saw, and the likeliest classes."""
    width, height = columns * WIDE, -(-len(shown) // columns) * HIGH
    figure = Figure((WIDTH, WIDTH * height / width))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
    for index, panel in enumerate(shown):
        _draw(axes, panel, index % columns * WIDE + 0.1, index // columns * HIGH + 0.35, 13.5 / columns**0.8)
    return figure


def add_photos(page: Page, scores: PhotoScores, names: tuple[str, ...], looks: Looks | None) -> None:
    """`looks` are those of the pictured mistakes."""
    page.heading("Photos")
    shown = scores.pictured()
    part = "All of them" if len(shown) == len(scores.results) else f"{len(shown)} of them"
    page.text(f"{part}, the mistakes first. The true class is green. {looks.legend() if looks else ''}")
    pairs = zip_longest(shown, looks.thumbnails() if looks else [])
    page.gallery([_card(result, names, heat or []) for result, heat in pairs], "large")
    for start in range(0, len(shown), ON_A_SHEET):
        sheet = [_judged(result, names) for result in shown[start : start + ON_A_SHEET]]
        page.side_picture(f"photos_{start // ON_A_SHEET + 1:02}", panels(sheet, 2))


def _card(result: PhotoResult, names: tuple[str, ...], heat: list[Thumbnail]) -> Card:
    assert result.photo
    image, recognition = result.photo.image.copy(), result.recognition
    if recognition.box:
        box = [side * image.width / result.photo.width for side in recognition.box]
        ImageDraw.Draw(image).rectangle(box, outline=BOX, width=max(1, max(image.size) // 64))
    pictures = [thumbnail(np.asarray(image), "the photo", "jpeg"), thumbnail(recognition.seen, "what it saw"), *heat]
    truth = class_text(result.truth, names) if result.truth >= 0 else "none of the classes"
    bars = [Bar(class_text(label, names), share, label == result.truth) for label, _, share in recognition.top]
    title = f"Truth: {truth}." + " Answered unknown." * recognition.unknown
    return Card(pictures, title, [result.file], bars, "right" if result.right else "wrong")


def _judged(result: PhotoResult, names: tuple[str, ...]) -> Panel:
    assert result.photo
    truth = class_label(result.truth, names, 34) if result.truth >= 0 else "none of the classes"
    title = f"{shorten(result.file, 22)}, truth: {truth}"
    return Panel(title, result.photo, result.recognition, result.truth, GREEN if result.right else RED)


def _draw(axes: Any, panel: Panel, left: float, top: float, points: float) -> None:
    photo, recognition = panel.photo, panel.recognition
    axes.text(left, top - 0.1, panel.title, fontsize=points, color=panel.colour)
    scale = min(2.6 / photo.width, 2.05 / photo.height)
    extent = left, left + scale * photo.width, top + scale * photo.height, top
    axes.imshow(np.asarray(photo.image), extent=extent, aspect="auto")
    if recognition.box:
        x1, y1, x2, y2 = scale * np.array(recognition.box)
        axes.add_artist(Rectangle((left + x1, top + y1), x2 - x1, y2 - y1, fill=False, color=BOX, linewidth=2))
    left += 2.72
    axes.imshow(recognition.seen, extent=(left, left + 1.15, top + 1.15, top), interpolation="nearest", aspect="auto")
    axes.text(left + 0.575, top + 1.22, "what the\nnetwork saw", fontsize=0.8 * points, ha="center", va="top")
    if recognition.unknown:
        axes.text(left + 0.575, top + 1.95, "unknown", fontsize=points, ha="center", color=RED, weight="bold")
    left += 1.27
    for place, guess in enumerate(recognition.top[:5]):
        colour, y = GREEN if guess.class_id == panel.truth else BLUE, top + 0.41 * place
        axes.add_artist(Rectangle((left, y), 3.2, 0.35, color="#f1f3f6", linewidth=0))
        axes.add_artist(Rectangle((left, y), 3.2 * guess.probability, 0.35, color=colour, alpha=0.4, linewidth=0))
        text = f"{guess.probability:.0%}  {class_name(guess.class_id, guess.name, 34)}"
        axes.text(left + 0.06, y + 0.19, text, fontsize=0.9 * points, va="center")
