"""`images.csv`: which images a run trained, validated and tested on, and where each came from."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tsr.analysis.tables import inert
from tsr.data.signset import ORIGIN, Reading, SignSet, Splits
from tsr.errors import InputError, require_format

FORMAT = 1
HEADER = ("split", "file", "class_id", "track", "source_hash", "pixel_hash", "format")
ImageList = dict[str, np.ndarray]  # each split's origins


def image_list(splits: Splits) -> ImageList:
    return {name: signs.origins for name, signs in splits.present().items()}


def rows_of(wanted: np.ndarray, signs: SignSet) -> np.ndarray:
    """Where each listed image is among the signs, or -1. Of identical ones, the namesake is taken."""
    rows = np.full(len(wanted), -1)
    for key in (["pixels"], ["source"], ["file", "source"]):  # the last match counts
        known = {value: row for row, value in enumerate(signs.origins[key].tolist())}
        rows[:] = [known.get(value, row) for value, row in zip(wanted[key].tolist(), rows.tolist(), strict=True)]
    return rows


def as_listed(data: Splits, listed: ImageList, classes: Sequence[int] | None = None) -> Splits | None:
    """The splits that a run had, if the data still holds all their images. `classes` are those that it chose."""
    signs = data.everything()
    rows = {split: rows_of(origins, signs) for split, origins in listed.items()}
    if (used := np.concatenate(list(rows.values()))).min(initial=0) < 0:
        return None
    added = np.delete(signs.origins["file"], used).tolist()
    left_out = data.reading.left_out | ({"images that the run did not have": added} if added else {})
    sets = {split: signs[found] for split, found in rows.items()}
    kept = np.sum([part.class_counts for part in sets.values()], 0) > 0  # no new class
    if classes is None:
        kept |= signs.class_counts == 0
    else:
        kept &= np.isin(np.arange(len(kept)), classes)
    places = dict.fromkeys(rows, "the run's list of images")
    reading = Reading(places, left_out, test_only=int(kept[len(data.model_classes) :].sum()))
    return replace(data.with_sets({split: part.with_classes(kept) for split, part in sets.items()}), reading=reading)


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
