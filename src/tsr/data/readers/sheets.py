"""CSV files as spreadsheets and labelling tools save them: bytes in, a header and rows of cells out."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import charset_normalizer

from tsr.data.readers.tree import File
from tsr.errors import InputError

MAX_BYTES = 256 * 2**20
SUFFIXES = (".csv", ".tsv")
# Any bytes can be read as Windows-1252. These are what other alphabets then turn into, and Western spelling lacks.
NOT_WESTERN = re.compile(
    r"[À-ÿ]{3}|\b[À-ÿ]{2}\b|^[À-ÿ]$"  # words without a plain letter: Cyrillic, Greek, Chinese
    r"|\w[¡-©¬¯±³µ-¹¼-¿÷ƒˆ˜†‡‰]|[¢-¨¬¯±³µ-¹¼-¾ƒˆ˜†‡‰][^\W\d]"  # a symbol within a word: Polish, Japanese
    r"|[ðþýšžÐÞÝŠŽŒ]|[ìòùÌÒÙ][^\W\d_]|[õÕ](?![eE])|[èøÈØ][aeiouáíAEIOU]"  # Czech, Hungarian, Turkish
)


class NoHeaderError(InputError):
    """The file is some other table, or none."""


class Sheet(NamedTuple):
    file: File
    header: list[str]
    lines: list[tuple[int, list[str]]]  # each row's line number, and a cell for each heading
    is_unicode: bool

    def require_readable(self, text: str, line: int) -> None:
        if not self.is_unicode and NOT_WESTERN.search(text):
            raise InputError(
                f"{self.file}, line {line}: {text!r} looks like text in another encoding than UTF-8, UTF-16 or "
                "Windows-1252. Save the file as CSV UTF-8."
            )


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def is_sheet(file: File) -> bool:
    return file.basename.endswith(SUFFIXES) or file.basename == "metadata.jsonl"


def read_text(file: File) -> tuple[str, bool]:
    """And whether it was stored as Unicode."""
    with file.open() as stream:
        content = b"".join(islice(iter(lambda: stream.read(2**20), b""), MAX_BYTES // 2**20 + 1))
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} is larger than {MAX_BYTES // 2**20} MB, the limit for a label file.")
    decoded = charset_normalizer.from_bytes(content, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None or content.startswith(b"PK\x03\x04"):
        raise InputError(f"{file} is not text that tsr can read. Save it as CSV UTF-8.")
    return unicodedata.normalize("NFC", str(decoded)), decoded.encoding != "cp1252"


def read_sheet(file: File, *header_tests: Callable[[list[str]], bool]) -> Sheet:
    """The header is the first line whose `plain` headings, under some separator, pass the first test that any does."""
    text, is_unicode = read_text(file)
    if file.basename.endswith(".jsonl"):
        text = _as_csv(text, file)
    try:
        for test in header_tests:
            for number, line in enumerate(islice(io.StringIO(text, newline=None), 50), 1):
                for delimiter in ",;\t|":
                    header = [
                        c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                    ]
                    if test(list(map(plain, header))):
                        lines = _lines(text, delimiter, number, header, file)
                        return Sheet(file, header, lines, is_unicode)
    except csv.Error as error:
        raise InputError(f"{file} is not valid CSV: {error}.") from error
    raise NoHeaderError(f"{file} needs a header row with a 'file' column and a 'label' column.")


def _lines(text: str, delimiter: str, header_line: int, header: list[str], file: File) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=False)
    lines = []
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if reader.line_num <= header_line or not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]) and not cells[0].startswith("#"):
            raise InputError(
                f"{file}, line {reader.line_num} has more cells than the header. "
                f"Quote any name that contains {delimiter!r}."
            )
        lines.append((reader.line_num, (cells + [""] * len(header))[: len(header)]))
    return lines


def _as_csv(text: str, file: File) -> str:
    """Hugging Face's metadata.jsonl has a JSON object on each line."""
    try:
        records = [json.loads(line) for line in text.split("\n") if line.strip()]
        writer = csv.DictWriter(buffer := io.StringIO(), list(records[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in r.items()} for r in records)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{file} should hold a JSON object on each line.") from error
    return buffer.getvalue()
