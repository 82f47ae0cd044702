"""GTSRB as Hugging Face's parquet files."""

import numpy as np

from tsr.data.lazy import select
from tsr.data.readers.decoding import Source, read_images
from tsr.data.readers.frames import FRAME_NAME
from tsr.data.readers.shards import Row, read_shard
from tsr.data.readers.tracks import infer_tracks
from tsr.data.readers.tree import File
from tsr.data.signset import SignSet, origins_of
from tsr.errors import InputError
from tsr.signs import CLASS_NAMES


def read_parquet(shards: list[File], size: int) -> SignSet:
    rows = [row for shard in shards for row in read_shard(shard).rows]
    if not rows:
        raise InputError(f"{shards[0]} has no rows.")
    labels = np.array([_class_id(row) for row in rows])
    frames = [FRAME_NAME.search(row.path) for row in rows]
    keys = [(label, *map(int, found.groups())) for label, found in zip(labels.tolist(), frames, strict=True) if found]
    images, _, hashes = read_images([Source(row.image) for row in rows], size)  # in the files' order, which is quick
    origins = origins_of(images, (row.image.name for row in rows), hashes)
    if len(keys) < len(rows):
        return SignSet(images, labels, infer_tracks(images, labels), CLASS_NAMES, origins)
    order = np.array(sorted(range(len(rows)), key=keys.__getitem__))
    tracks = np.unique([key[:2] for key in sorted(keys)], axis=0, return_inverse=True)[1]
    return SignSet(select(images, order), labels[order], tracks, CLASS_NAMES, origins[order])


def _class_id(row: Row) -> int:
    if row.label not in range(len(CLASS_NAMES)):
        raise InputError(f"{row.image} has the label {row.label!r}, which is not a GTSRB class id. Use data=folder.")
    return int(row.label)
