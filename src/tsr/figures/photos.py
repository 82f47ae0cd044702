"""A photo beside what a model made of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tsr.analysis.photos import PhotoResult, PhotoScores
from tsr.data.photos import Photo
from tsr.figures.page import Page
from tsr.figures.style import BLUE, GREEN, RED, WIDTH, class_label, shorten
from tsr.inference.recogniser import Recognition

WIDE, HIGH = 7.4, 2.5  # a card, in its own units
ON_A_SHEET = 12


class Card(NamedTuple):
    title: str
    photo: Photo
    recognition: Recognition
    truth: int | None = None
    colour: str = "black"


def cards(shown: Sequence[Card], columns: int = 1) -> Figure:
    """Each with the box, what the network saw, and the likeliest classes."""
    width, height = columns * WIDE, -(-len(shown) // columns) * HIGH
    figure = Figure((WIDTH, WIDTH * height / width))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
    for index, card in enumerate(shown):
        _draw(axes, card, index % columns * WIDE + 0.1, index // columns * HIGH + 0.35, 13.5 / columns**0.8)
    return figure


def add_photos(page: Page, scores: PhotoScores, names: tuple[str, ...]) -> None:
    page.heading("Photos")
    page.table([scores.headline()])
    shown = scores.pictured()
    part = "All of them" if len(shown) == len(scores.results) else f"{len(shown)} of them"
    page.text(f"{part}, the mistakes first. The true class is green.")
    for start in range(0, len(shown), ON_A_SHEET):
        sheet = [_judged(result, names) for result in shown[start : start + ON_A_SHEET]]
        page.picture(
            f"photos_{start // ON_A_SHEET + 1:02}", "Photos with their five likeliest classes", cards(sheet, 2)
        )


def _judged(result: PhotoResult, names: tuple[str, ...]) -> Card:
    assert result.photo
    truth = class_label(result.truth, names, 34) if result.truth >= 0 else "none of the classes"
    title = f"{shorten(result.file, 22)}, truth: {truth}"
    return Card(title, result.photo, result.recognition, result.truth, GREEN if result.right else RED)


def _draw(axes: Any, card: Card, left: float, top: float, points: float) -> None:
    photo, recognition = card.photo, card.recognition
    axes.text(left, top - 0.1, card.title, fontsize=points, color=card.colour)
    scale = min(2.6 / photo.width, 2.05 / photo.height)
    extent = left, left + scale * photo.width, top + scale * photo.height, top
    axes.imshow(np.asarray(photo.image), extent=extent, aspect="auto")
    if recognition.box:
        x1, y1, x2, y2 = scale * np.array(recognition.box)
        axes.add_artist(Rectangle((left + x1, top + y1), x2 - x1, y2 - y1, fill=False, color="#19e65a", linewidth=2))
    left += 2.72
    axes.imshow(recognition.seen, extent=(left, left + 1.15, top + 1.15, top), interpolation="nearest", aspect="auto")
    axes.text(left + 0.575, top + 1.22, "what the\nnetwork saw", fontsize=0.8 * points, ha="center", va="top")
    if recognition.unknown:
        axes.text(left + 0.575, top + 1.95, "unknown", fontsize=points, ha="center", color=RED, weight="bold")
    left += 1.27
    for place, guess in enumerate(recognition.top[:5]):
        colour, y = GREEN if guess.class_id == card.truth else BLUE, top + 0.41 * place
        axes.add_artist(Rectangle((left, y), 3.2, 0.35, color="#f1f3f6", linewidth=0))
        axes.add_artist(Rectangle((left, y), 3.2 * guess.probability, 0.35, color=colour, alpha=0.4, linewidth=0))
        text = f"{guess.probability:.0%}  {shorten(guess.name, 34)}"
        axes.text(left + 0.06, y + 0.19, text, fontsize=0.9 * points, va="center")
