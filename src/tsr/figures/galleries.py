"""Sheets of images."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tsr.data.lazy import Images
from tsr.figures.style import BLUE, GREEN, WIDTH, class_label, wrap
from tsr.inference.predictions import Predictions

COLUMNS, LETTERS = 11, 17  # of a sheet with captions, and of a line in these


def captioned(images: Sequence[np.ndarray] | np.ndarray, captions: Sequence[str]) -> Figure:
    """With columns wide enough for the longest word, up to twice the usual width."""
    longest = max((len(word) for caption in captions for word in caption.split()), default=0)
    letters = min(max(LETTERS, longest), 2 * LETTERS)
    columns, wide = COLUMNS * LETTERS // letters, 1.1 * letters / LETTERS
    rows, row_height = -(-len(images) // columns), 1.65
    figure, axes = _sheet(COLUMNS * 1.1, rows * row_height)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = (index % columns + 0.5) * wide - 0.55, index // columns * row_height
        _draw(axes, image, left + 0.05, top)
        lines = wrap(caption, letters, 4)
        axes.text(left + 0.55, top + 1.04, lines, ha="center", va="top", fontsize=6.5)
    return figure


def labelled_rows(rows: Mapping[str, Sequence[np.ndarray] | np.ndarray]) -> Figure:
    indent = 1.7
    figure, axes = _sheet(indent + 1.05 * max(12, *map(len, rows.values())), 1.05 * len(rows))
    for row, (label, images) in enumerate(rows.items()):
        axes.text(indent - 0.1, 1.05 * row + 0.5, textwrap.fill(label, 16), ha="right", va="center")
        for column, image in enumerate(images):
            _draw(axes, image, indent + 1.05 * column, 1.05 * row)
    return figure


def with_top_five(images: Images, predictions: Predictions, rows: np.ndarray) -> Figure:
    """Each image beside its likeliest classes. The true one is green."""
    names, wide, high = predictions.class_names, 3.5, 1.4
    figure, axes = _sheet(3 * wide, -(-len(rows) // 3) * high)
    for index, row in enumerate(rows):
        left, top, truth = index % 3 * wide + 0.05, index // 3 * high + 0.3, predictions.labels[row]
        _draw(axes, images[row], left, top)
        axes.text(left, top - 0.07, f"truth: {class_label(truth, names, 44)}", fontsize=8, color=GREEN)
        for place, label in enumerate(np.argsort(-predictions.probabilities[row])[:5]):
            share, x, y = predictions.probabilities[row, label], left + 1.05, top + 0.2 * place
            colour = GREEN if label == truth else BLUE
            axes.add_artist(Rectangle((x, y), 2.3 * share, 0.17, color=colour, alpha=0.35, linewidth=0))
            axes.text(x + 0.03, y + 0.09, f"{share:.0%}  {class_label(label, names, 30)}", va="center", fontsize=7.5)
    return figure


def _sheet(width: float, height: float) -> tuple[Figure, Any]:
    """One set of axes, measured in image sides: an axes for each image would take ten times as long."""
    figure = Figure((WIDTH, WIDTH * height / width))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
    return figure, axes


def _draw(axes: Any, image: np.ndarray, left: float, top: float) -> None:
    pixels = image if image.shape[2] == 3 else image[..., :1].repeat(3, axis=2)
    axes.imshow(pixels, extent=(left, left + 1, top + 1, top), interpolation="nearest", aspect="auto")
