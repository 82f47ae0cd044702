"""The look that all figures share."""

import io
import warnings
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

BLUE, RED, GREEN, GRAY = "#1f62b5", "#cf3b32", "#2c9455", "#a9b1bd"
WIDTH = 10.5
# DejaVu Sans, which comes with matplotlib, has no CJK characters.
CJK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Arial Unicode MS", "Microsoft YaHei", "Droid Sans Fallback")

matplotlib.rcParams.update(
    {
        "font.family": ["DejaVu Sans", *(name for name in CJK_FONTS if name in font_manager.get_font_names())],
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
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def shorten(text: str, length: int = 36) -> str:
    """Cut out the middle: long class names tend to differ at their ends."""
    return text if len(text) <= length else f"{text[: length - length // 3 - 1]}…{text[-(length // 3) :]}"


def class_label(class_id: int, names: tuple[str, ...], length: int = 36) -> str:
    return f"{class_id} {shorten(names[class_id], length)}"
