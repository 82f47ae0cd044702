"""Standard output and error: users' text stays text, and no work stops because nobody reads on."""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and line feed


def as_text(text: str) -> str:
    """With control characters spelt as JSON spells them, so that a line of JSON keeps its meaning."""
    return CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _spell_out(error: Any) -> tuple[str, int]:
    """The same for what the stream's encoding lacks."""
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error("tsr-spell-out", _spell_out)


class Lasting:
    """A stream that outlasts its reader, its terminal or its disk. From its first `error` on, it discards."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
        except OSError as error:
            self._discard(error)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        try:
            self.stream.flush()
        except OSError as error:
            self._discard(error)

    def _discard(self, error: OSError) -> None:
        self.error = error
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, self.stream.fileno())  # also for libraries' C code, and for processes that start later
        os.close(nowhere)


class TextOnly(Lasting):
    def write(self, text: str) -> int:
        encoding = self.stream.encoding or "utf-8"
        super().write(as_text(text).encode(encoding, "tsr-spell-out").decode(encoding))
        return len(text)

    def isatty(self) -> bool:
        return False  # or libraries would send colours


def guard_streams() -> tuple[TextOnly, TextOnly]:
    """Replace standard output and error, for the rest of this process's life."""
    sys.stdout, sys.stderr = guarded = _guarded(sys.stdout), _guarded(sys.stderr)
    return guarded


def _guarded(stream: Any) -> TextOnly:
    if isinstance(stream, TextOnly):
        return stream
    return TextOnly(stream or Path(os.devnull).open("w"))  # None if it was closed, as by >&-
