"""GTSRB as Hugging Face's parquet files."""

import numpy as np

from tsr.data.readers.decoding import Embedded, Source, read_images
from tsr.data.readers.frames import FRAME_NAME
from tsr.data.readers.tracks import infer_tracks
from tsr.data.readers.tree import File
from tsr.data.signset import SignSet, origins_of
from tsr.errors import InputError, one_line
from tsr.signs import CLASS_NAMES


def read_parquet(shards: list[File], size: int) -> SignSet:
    rows = [row for shard in shards for row in _rows(shard)]
    keys = [(label, *map(int, found.groups())) for label, path, _ in rows if (found := FRAME_NAME.search(path))]
    named = len(keys) == len(rows)
    if named:
        rows = [rows[index] for index in sorted(range(len(rows)), key=keys.__getitem__)]
    images, _, hashes = read_images([Source(image) for _, _, image in rows], size)
    labels = np.array([label for label, _, _ in rows])
    if named:
        tracks = np.unique([key[:2] for key in sorted(keys)], axis=0, return_inverse=True)[1]
    else:
        tracks = infer_tracks(images, labels)
    return SignSet(images, labels, tracks, CLASS_NAMES, origins_of(images, (row[2].name for row in rows), hashes))


def _rows(shard: File) -> list[tuple[int, str, Embedded]]:
    from pyarrow import ArrowException, parquet

    try:
        with shard.open() as stream:
            records = parquet.ParquetFile(stream).read(use_threads=False).to_pylist()
    except (ArrowException, OSError) as error:
        raise InputError(f"cannot read {shard}: {one_line(error)}") from error
    if not records or not {"image", "label"} <= records[0].keys():
        raise InputError(f"{shard} needs rows with the columns 'image' and 'label'.")
    rows = []
    for number, record in enumerate(records):
        image = record["image"] if isinstance(record["image"], dict) else {"bytes": record["image"]}
        where = f"row {number} of {shard}"
        if record["label"] not in range(len(CLASS_NAMES)):
            raise InputError(f"{where} has the label {record['label']!r}, which is not a GTSRB class id.")
        rows.append(
            (
                int(record["label"]),
                (image.get("path") or "").lower(),
                Embedded(f"{shard.name}[{number}]", image["bytes"]),
            )
        )
    return rows
