"""Label files: CSV as spreadsheets save it."""

import csv
import io
import math
import re
import unicodedata
from itertools import islice
from typing import NamedTuple

import charset_normalizer

from tsr.data.images import Box
from tsr.data.tree import File
from tsr.errors import InputError

MAX_BYTES = 256 * 2**20
# Each column's accepted headings, the most specific first, ignoring case, spaces and punctuation.
COLUMNS = {
    "file": ("path", "filepath", "imagepath", "filename", "file", "imagename", "image", "img"),
    "label": ("label", "classname", "class", "classid", "category", "signname", "sign"),
    "split": ("split", "set"),
    "track": ("track", "trackid"),
    "x1": ("roix1", "x1", "xmin"),
    "y1": ("roiy1", "y1", "ymin"),
    "x2": ("roix2", "x2", "xmax"),
    "y2": ("roiy2", "y2", "ymax"),
    "width": ("width",),
    "height": ("height",),
}


class Row(NamedTuple):
    where: str
    cells: dict[str, str]

    @property
    def file(self) -> str:
        return self.cells["file"].replace("\\", "/")

    @property
    def label(self) -> str:
        """The class. A spreadsheet may have turned the id 14 into 14.0 or 14,00."""
        return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", self.cells["label"])

    @property
    def box(self) -> Box:
        corners = [self._number(name) for name in ("x1", "y1", "x2", "y2")]
        width, height = (self._number(name) if self.cells.get(name) else None for name in ("width", "height"))
        return Box(*corners[:4], width, height)  # type: ignore[call-arg]

    def _number(self, name: str) -> float:
        text = self.cells.get(name, "")
        try:
            if math.isfinite(number := float(text.replace(",", "."))) and not re.fullmatch(r"\d,\d{3}", text):
                return number
        except ValueError:
            pass
        raise InputError(f"{self.where}: 'data.crop' needs a plain number under {name}, and found {text!r}.")


def read_labels(file: File) -> list[Row]:
    with file.open() as stream:
        content = b"".join(islice(iter(lambda: stream.read(2**20), b""), MAX_BYTES // 2**20 + 1))
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} is larger than {MAX_BYTES // 2**20} MB, the limit for a label file.")
    decoded = charset_normalizer.from_bytes(content, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None or content.startswith(b"PK\x03\x04"):
        raise InputError(f"{file} is not text that tsr can read. Save it as CSV UTF-8.")
    try:
        return _parse(unicodedata.normalize("NFC", str(decoded)), file)
    except csv.Error as error:
        raise InputError(f"{file} is not valid CSV: {error}.") from error


def _parse(text: str, file: File) -> list[Row]:
    delimiter, header_line, header, columns = _find_header(text, file)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=False)
    rows = []
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if reader.line_num <= header_line or not any(cells) or cells == header:
            continue
        where = f"{file}, line {reader.line_num}"
        if any(cells[len(header) :]):
            raise InputError(f"{where} has more cells than the header. Quote any name that contains {delimiter!r}.")
        row = Row(where, {name: cells[index] if index < len(cells) else "" for name, index in columns.items()})
        if row.file and row.label:
            rows.append(row)
        elif not cells[0].startswith("#"):
            raise InputError(f"{where} has no {'label' if row.file else 'file name'}. Fill it in or remove the line.")
    return rows


def _find_header(text: str, file: File) -> tuple[str, int, list[str], dict[str, int]]:
    """The first line that, under some separator, names a file column and a label column."""
    for number, line in enumerate(islice(io.StringIO(text, newline=None), 50), 1):
        for delimiter in ",;\t|":
            header = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            headings = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
            found = {name: next((h for h in accepted if h in headings), None) for name, accepted in COLUMNS.items()}
            if found["file"] and found["label"]:
                for heading in filter(None, found.values()):
                    if headings.count(heading) > 1:
                        raise InputError(f"{file} has two columns headed '{heading}'. Remove or rename one.")
                return delimiter, number, header, {name: headings.index(h) for name, h in found.items() if h}
    raise InputError(f"{file} needs a header row with a 'file' column and a 'label' column.")
