"""Sheets of images."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tsr.figures.style import BLUE, GREEN, WIDTH, canvas, class_label
from tsr.inference.predictions import Predictions


def captioned(images: Sequence[np.ndarray] | np.ndarray, captions: Sequence[str], columns: int = 11) -> Figure:
    rows, row_height = -(-len(images) // columns), 1.65
    figure, axes = _sheet(columns * 1.1, rows * row_height)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = index % columns * 1.1, index // columns * row_height
        _draw(axes, image, left + 0.05, top)
        lines = textwrap.fill(caption, 17, max_lines=4, placeholder="…")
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


def with_top_five(images: np.ndarray, predictions: Predictions, rows: np.ndarray) -> Figure:
    """Each image beside its likeliest classes. The true one is green."""
    lines, names = -(-len(rows) // 3), predictions.class_names
    figure, axes = canvas(1.45 * lines, lines, 6, width_ratios=[1, 2.4] * 3, squeeze=False)
    for cell in axes.flat:
        cell.set_axis_off()
    for (picture, bars), row in zip(axes.reshape(-1, 2), rows, strict=False):
        picture.imshow(images[row], interpolation="nearest")
        truth, top = predictions.labels[row], np.argsort(-predictions.probabilities[row])[:5]
        bars.set_title(f"truth: {class_label(truth, names, 30)}", fontsize=8, loc="left", color=GREEN)
        colours = [GREEN if label == truth else BLUE for label in top]
        bars.barh(range(len(top)), predictions.probabilities[row, top], color=colours, alpha=0.35)
        for place, label in enumerate(top):
            text = f"{predictions.probabilities[row, label]:.0%}  {class_label(label, names, 30)}"
            bars.text(0.01, place, text, va="center", fontsize=7.5)
        bars.set(xlim=(0, 1), ylim=(4.5, -0.5))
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
