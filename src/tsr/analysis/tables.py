"""Rows of values as CSV and Markdown, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def to_csv(rows: Rows) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    columns = _columns(rows)
    writer.writerows([map(inert, columns), *([inert(row.get(column)) for column in columns] for row in rows)])
    return buffer.getvalue()


def to_markdown(rows: Rows) -> str:
    columns = _columns(rows)
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(map(markdown_text, line))} |" for line in lines)


def markdown_text(value: Any) -> str:
    return re.sub(r"[\\`*|<>\[\]&]|(?<![^\W_])_", r"\\\g<0>", " ".join(str(value).split()))


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def inert(value: Any) -> Any:
    """A spreadsheet runs a cell that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
