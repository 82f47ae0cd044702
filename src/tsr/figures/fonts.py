"""Text in any script, for pictures that stand alone. In a page, the browser draws it."""

import unicodedata
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path

from matplotlib import font_manager, ft2font

DEFAULT = "DejaVu Sans"  # comes with matplotlib


def is_right_to_left(text: str) -> bool:
    return not text.isascii() and any(unicodedata.bidirectional(character) in ("R", "AL") for character in text)


def families(text: str) -> list[str]:
    """The fonts that draw this text."""
    return list(dict.fromkeys([DEFAULT, *filter(None, map(_family, text))]))


def legible(text: str) -> str:
    """With an ellipsis for what would come out as boxes."""
    text = unicodedata.normalize("NFC", text)  # macOS stores a file name's accents apart from their letters
    if all(map(_family, text)):
        return text
    runs = groupby(text, lambda character: _family(character) == DEFAULT)
    return "".join("".join(run) if drawn else "…" for drawn, run in runs)


@cache
def _family(character: str) -> str | None:
    if character == "\n" or font_manager.get_font(font_manager.findfont(DEFAULT)).get_char_index(ord(character)):
        return DEFAULT
    if unicodedata.category(character) in ("Cc", "Cs"):  # a control character, or a byte of a file name
        return None
    for path in _installed():
        with suppress(OSError, RuntimeError, ValueError):  # a damaged font, or one of bitmaps
            if ft2font.FT2Font(path).get_char_index(ord(character)):
                return _registered(path)
    return None


@cache
def _registered(path: str) -> str:
    """matplotlib's own list of fonts is never renewed, and so lacks those installed since it was first used."""
    font_manager.fontManager.addfont(path)
    return font_manager.ttfFontProperty(ft2font.FT2Font(path)).name


@cache
def _installed() -> list[str]:
    """Plain sans-serif fonts first. A font of last resort has a box for every character."""
    names = {path: Path(path).stem.lower() for path in font_manager.findSystemFonts()}
    usable = [path for path, name in names.items() if "lastresort" not in name]
    return sorted(usable, key=lambda path: ("sans" not in names[path], "regular" not in names[path], names[path]))
