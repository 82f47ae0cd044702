"""`images.csv`: which images a run trained, validated and tested on, and where each came from."""

import csv
import io

import numpy as np

from tsr.analysis.tables import inert
from tsr.data.signset import ORIGIN, Splits
from tsr.errors import InputError, require_format

FORMAT = 1
HEADER = ("split", "file", "class_id", "track", "source_hash", "pixel_hash", "format")
ImageList = dict[str, np.ndarray]  # each split's origins


def image_list(splits: Splits) -> ImageList:
    return {name: signs.origins for name, signs in splits.present().items()}


def to_csv(splits: Splits) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(HEADER)
    for name, signs in splits.present().items():
        rows = zip(signs.origins.tolist(), signs.labels.tolist(), signs.tracks.tolist(), strict=True)
        writer.writerows(
            (name, inert(file), label, track, f"{source:012x}", f"{pixels:012x}", FORMAT)
            for (file, _, source, pixels), label, track in rows
        )
    return buffer.getvalue().encode(errors="backslashreplace")


def from_csv(content: bytes, what: str) -> ImageList:
    origins: dict[str, list[tuple[str, str, int, int]]] = {"train": []}
    try:
        for row in csv.DictReader(io.StringIO(content.decode(), newline="")):
            require_format(int(row["format"]), FORMAT, what)
            origin = row["file"], "", int(row["source_hash"], 16), int(row["pixel_hash"], 16)
            origins.setdefault(row["split"], []).append(origin)
        return {split: np.array(rows, ORIGIN) for split, rows in origins.items()}
    except (KeyError, TypeError, ValueError, OverflowError, csv.Error) as error:
        raise InputError(f"{what} is damaged.") from error
