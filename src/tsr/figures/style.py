"""The look that all figures share."""

import io
import textwrap
import unicodedata
from itertools import takewhile
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from tsr.figures import fonts

BLUE, RED, GREEN, GRAY = "#1f62b5", "#cf3b32", "#2c9455", "#a9b1bd"
WIDTH = 10.5

matplotlib.rcParams.update(
    {
        "font.family": fonts.DEFAULT,
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,  # a class name may hold dollar signs
    }
)


def canvas(height: float, rows: int = 1, columns: int = 1, width: float = WIDTH, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    _choose_fonts(figure)
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def _choose_fonts(figure: Figure) -> None:
    for axis in (axis for axes in figure.axes if axes.axison for axis in (axes.xaxis, axes.yaxis)):
        labels = [label.get_text() for label in axis.get_majorticklabels()]
        if (legible := list(map(fonts.legible, labels))) != labels:  # drawing would restore a label's own text
            axis.set_ticks(axis.get_majorticklocs(), legible)
    for text in figure.findobj(Text):
        if not (text.get_text().isascii() and text.get_text().isprintable()):
            text.set_text(fonts.legible(text.get_text()))
            text.set_fontfamily(fonts.families(text.get_text()))


def _letters(text: str, room: int) -> int:
    """How many of this text's characters fit where `room` Latin ones do."""
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return room * len(text) // (len(text) + wide) if wide else room


def shorten(text: str, length: int = 36) -> str:
    """Cut out the middle: long class names tend to differ at their ends."""
    if len(text) <= (length := _letters(text, length)):
        return text
    return f"{text[: length - length // 3 - 1]}…{_split_marks(text[-(length // 3) :])[1]}"


def wrap(text: str, width: int, most_lines: int) -> str:
    lines = textwrap.wrap(text, _letters(text, width), max_lines=most_lines, placeholder="…")
    return "".join("\n".join(_split_marks(line)) for line in lines).lstrip("\n")


def _split_marks(text: str) -> tuple[str, str]:
    """The vowel signs and accents at the start, which belong to the letter before it, and the rest."""
    marks = "".join(takewhile(lambda character: unicodedata.category(character).startswith("M"), text))
    return marks, text[len(marks) :]


def class_name(class_id: int, name: str, length: int = 36, prefix: str = "") -> str:
    """The class's number stands for a name that no installed font can draw."""
    if fonts.legible(name) != unicodedata.normalize("NFC", name):
        return f"class {class_id}"
    # The mark keeps a number ahead of the name on its left, also if the name runs from right to left.
    return prefix + "\N{LEFT-TO-RIGHT MARK}" * fonts.is_right_to_left(name) + shorten(name, length)


def class_label(class_id: int, names: tuple[str, ...], length: int = 36) -> str:
    return class_name(class_id, names[class_id], length, f"{class_id} ")
