"""Label files: which column means what, in a spreadsheet, a Roboflow export or a Label Studio export."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from tsr.data.images import Box
from tsr.data.names import split_in, split_named
from tsr.data.readers.sheets import NoHeaderError, Sheet, plain, read_sheet, read_text
from tsr.data.readers.tree import File
from tsr.errors import InputError, listed

# Each column's accepted headings, the most specific first, ignoring case, spaces and punctuation.
COLUMNS = {
    "file": ("path", "filepath", "imagepath", "filename", "file", "imagename", "image", "img", "imageid", "id"),
    "label": ("label", "classname", "class", "classid", "category", "signname", "sign", "choice", "labels", "target"),
    "split": ("split", "set"),
    "track": ("track", "trackid"),
    "x1": ("roix1", "x1", "xmin"),
    "y1": ("roiy1", "y1", "ymin"),
    "x2": ("roix2", "x2", "xmax"),
    "y2": ("roiy2", "y2", "ymax"),
    "width": ("width",),
    "height": ("height",),
}
# Beside these, Label Studio has a column for the image, and one that the project's author names for the label.
LABEL_STUDIO = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "id", "agreement"}
MISSING = ("nan", "n/a", "#n/a", "null", "<na>")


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
        x1, y1, x2, y2 = (self._number(name) for name in ("x1", "y1", "x2", "y2"))
        width, height = (self._number(name) if self.cells.get(name) else None for name in ("width", "height"))
        return Box(x1, y1, x2, y2, width, height)

    def _number(self, name: str) -> float:
        text = self.cells.get(name, "")
        try:
            if math.isfinite(number := float(text.replace(",", "."))) and not re.fullmatch(r"\d,\d{3}", text):
                return number
        except ValueError:
            pass
        raise InputError(f"{self.where}: 'data.crop' needs a plain number under {name}, and found {text!r}.")


def read_labels(file: File) -> list[Row]:
    """A row for each sign that the file lists."""
    sheet = read_sheet(file, has_file_and_label, lambda headings: len(headings) > 2 and "file" in _headed(headings))
    headings, columns = list(map(plain, sheet.header)), find_columns(sheet)
    sheet, columns = _with_split_column(sheet, columns)
    others = [i for i, heading in enumerate(sheet.header) if heading and i not in columns.values()]
    if {"annotationid", "annotator"} <= set(headings):
        own = [index for index in others if headings[index] not in LABEL_STUDIO]
        columns = ({"label": own[0]} if len(own) == 1 else {}) | columns
    elif classes := _one_hot_columns(sheet, columns, others):
        return _one_hot_rows(sheet, columns, classes)
    if "label" not in columns:
        raise NoHeaderError(f"{file} needs a header row with a 'file' column and a 'label' column.")
    labels = {cells[columns["label"]]: line for line, cells in reversed(sheet.lines)}
    for label, line in reversed(labels.items()):
        sheet.require_readable(label, line)
        parts = [part.strip() for part in re.split("[|;,]", label)]
        if label.lower() in MISSING or (len(parts) > 1 and all(part and part in labels for part in parts)):
            raise InputError(f"{file}, line {line} has the label {label!r}. Give each image one class.")
    return [sign for row in plain_rows(sheet, columns) for sign in _signs(row)]


def read_unlabelled(file: File) -> list[Row]:
    """Rows without labels: from a table of splits, tracks or boxes, or from a list of files such as test.txt."""
    with suppress(NoHeaderError):
        sheet = read_sheet(file, lambda headings: "file" in _headed(headings))
        sheet, columns = _with_split_column(sheet, find_columns(sheet))
        if columns.keys() & {"split", "track", "x1"} or split_in(file.stem):
            return [
                Row(f"{file}, line {n}", {"label": ""} | {k: c[i] for k, i in columns.items()}) for n, c in sheet.lines
            ]
    lines = enumerate(read_text(file)[0].splitlines() if split_in(file.stem) else [], 1)
    names = ((number, re.sub(r"[,;\t].*| \d+$", "", line.strip())) for number, line in lines)  # without a label
    return [Row(f"{file}, line {number}", {"file": name, "label": ""}) for number, name in names if name]


def has_file_and_label(headings: list[str], accepted: Mapping[str, tuple[str, ...]] = COLUMNS) -> bool:
    return {"file", "label"} <= _headed(headings, accepted).keys()


def find_columns(sheet: Sheet, accepted: Mapping[str, tuple[str, ...]] = COLUMNS) -> dict[str, int]:
    headings = list(map(plain, sheet.header))
    for heading in (found := _headed(headings, accepted)).values():
        if headings.count(heading) > 1:
            raise InputError(f"{sheet.file} has two columns headed '{heading}'. Remove or rename one.")
    return {name: headings.index(heading) for name, heading in found.items()}


def plain_rows(sheet: Sheet, columns: Mapping[str, int]) -> Iterator[Row]:
    for line, cells in sheet.lines:
        row = Row(f"{sheet.file}, line {line}", {name: cells[index] for name, index in columns.items()})
        if row.file and row.label:
            yield row
        elif not cells[0].startswith("#"):
            raise InputError(
                f"{row.where} has no {'label' if row.file else 'file name'}. Fill it in or remove the line."
            )


def _headed(headings: list[str], accepted: Mapping[str, tuple[str, ...]] = COLUMNS) -> dict[str, str]:
    found = {name: next((heading for heading in known if heading in headings), "") for name, known in accepted.items()}
    return {name: heading for name, heading in found.items() if heading}


def _with_split_column(sheet: Sheet, columns: dict[str, int]) -> tuple[Sheet, dict[str, int]]:
    """Under any heading, such as `usage`, a column may name splits. One such as `is_test` flags them."""
    for index in () if "split" in columns else sorted(set(range(len(sheet.header))) - set(columns.values())):
        values, heading = {cells[index] for _, cells in sheet.lines} - {""}, plain(sheet.header[index])
        if len(values) <= 9 and any(map(split_named, values)):
            return sheet, columns | {"split": index}
        if heading.startswith("is") and (flagged := split_named(heading[2:])) and None not in map(_tick, values):
            other = "test" if flagged == "train" else ""
            lines = [(n, [*c[:index], flagged if _tick(c[index]) else other, *c[index + 1 :]]) for n, c in sheet.lines]
            return sheet._replace(lines=lines), columns | {"split": index}
    return sheet, columns


def _one_hot_columns(sheet: Sheet, columns: Mapping[str, int], others: list[int]) -> list[int]:
    """The columns of the classes, if each class has one. A class may have a heading's name, such as `sign`."""
    lines = [cells for _, cells in sheet.lines if not cells[0].startswith("#")]
    indices = sorted([*others, *([columns["label"]] if "label" in columns else [])])
    ticks = {index: [_tick(cells[index]) for cells in lines] for index in indices}
    classes = [index for index in indices if 2 * ticks[index].count(None) < len(lines)]
    if len(classes) < 2 or columns.get("label", classes[0]) not in classes:
        return []
    certain = "label" not in columns or sheet.file.basename == "_classes.csv"
    rows = zip(*(ticks[index] for index in classes), strict=True)
    return classes if certain or all(row.count(True) == 1 == len(row) - row.count(False) for row in rows) else []


def _tick(cell: str) -> bool | None:
    """Whether a cell says 1 or 0, in any way that a spreadsheet may write them."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".") or 0))
    except ValueError:
        return {"false": False, "true": True}.get(cell.lower())


def _one_hot_rows(sheet: Sheet, columns: Mapping[str, int], classes: list[int]) -> list[Row]:
    for index in classes:
        sheet.require_readable(sheet.header[index], 1)
    classes = [index for index in classes if not re.fullmatch("unlabell?ed", plain(sheet.header[index]))]
    lines, wrong = [], []
    for line, cells in sheet.lines:
        ticked = [sheet.header[index] for index in classes if _tick(cells[index])]
        odd = [f"{cells[index]!r} under {sheet.header[index]}" for index in classes if _tick(cells[index]) is None]
        if len(ticked) == 1 and not odd:
            lines.append((line, [*cells, *ticked]))
        elif not cells[0].startswith("#"):
            wrong.append(f"{cells[columns['file']]} (line {line}) has {' and '.join(odd or ticked) or 'none'}")
    if wrong:
        raise InputError(
            f"{sheet.file}: each image needs one label, but {listed(wrong, 100)}. Mend or remove the lines."
        )
    return list(plain_rows(sheet._replace(lines=lines), {**columns, "label": -1}))


def _signs(row: Row) -> list[Row]:
    """Label Studio writes boxes, in percent of the image, and several choices, as JSON."""
    if not re.match(r'\[?\{"|\["', row.label):
        return [row]
    try:
        parsed = json.loads(row.label)
        signs = []
        for region in parsed if isinstance(parsed, list) else [parsed]:
            (label,) = [region] if isinstance(region, str) else region.get("rectanglelabels") or region["choices"]
            cells = {"label": label}
            if "rectanglelabels" in region and isinstance(region, dict):
                x, y, width, height = (region[key] / 100 for key in ("x", "y", "width", "height"))
                cells |= {"x1": x, "y1": y, "x2": x + width, "y2": y + height, "width": 1, "height": 1}
            signs.append(Row(row.where, row.cells | {name: str(value) for name, value in cells.items()}))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{row.where}: {row.file} needs one label, and has {row.label[:100]}.") from error
    return signs
