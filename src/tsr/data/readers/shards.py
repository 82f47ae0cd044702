"""One parquet file of labelled images, as Hugging Face's `datasets`, pandas or Arrow write it."""

import io
import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple, Self

from tsr.data.readers.labels import COLUMNS
from tsr.data.readers.sheets import plain
from tsr.data.readers.tree import File
from tsr.errors import InputError, listed, one_line

IMAGE_HEADINGS = ("image", "img", "picture", "photo", "imagebytes")
BATCH = 32  # encoded images that a reader holds at a time
_thread = threading.local()


class Embedded(File):
    """An encoded image in a shard's row. It is read when it is opened, which is quickest in the order of the rows."""

    shard: File
    column: str
    row: int

    @classmethod
    def at(cls, shard: File, column: str, row: int) -> Self:
        image = cls(f"{shard.name}[{row}]", shard.path, shard.stamp)
        image.shard, image.column, image.row = shard, column, row
        return image

    def open(self) -> IO[bytes]:
        if not (content := _cursor(self.shard, self.column).cell(self.row)):
            raise OSError("it holds no image")
        return io.BytesIO(content)

    def __str__(self) -> str:
        return f"row {self.row} of {self.shard}"


class Row(NamedTuple):
    image: Embedded
    path: str  # of the original, if the shard gives one
    label: Any
    split: str
    track: str


class Shard(NamedTuple):
    rows: list[Row]
    class_names: list[str] | None  # for labels that are ids
    embeds: bool  # whether it holds the images, and not only their paths


def is_shard(file: File) -> bool:
    return file.basename.endswith(".parquet")


def columns_of(shard: File) -> list[str]:
    with _opened(shard) as table:
        return table.schema_arrow.names


def read_shard(shard: File, label: str | None = None) -> Shard:
    """All but the images themselves. `label` names that column."""
    with _opened(shard) as table:
        schema = table.schema_arrow
        features = _features(schema)
        image = _image_column(shard, schema)
        label = label or _label_column(shard, schema, features, image)
        if label not in schema.names:
            raise InputError(f"{shard} has no column '{label}'. It has {listed(schema.names, 20)}.")

        def values(column: str | None) -> list[Any]:
            if column is None:
                return [None] * table.metadata.num_rows
            return table.read([column], use_threads=False).flatten().column(0).to_pylist()

        kind, path = schema.field(image).type, _headed(schema.names, COLUMNS["file"], but=(image, label))
        if _is_text(kind) or "path" in _members(kind):
            path = image if _is_text(kind) else f"{image}.path"
        content = f"{image}.bytes" if _members(kind) else image
        others = [_headed(schema.names, COLUMNS[name], but=(label,)) for name in ("split", "track")]
        cells = zip(values(path), values(label), *map(values, others), strict=True)
        rows = [
            Row(Embedded.at(shard, content, number), _text(path), label, _text(split), _text(track))
            for number, (path, label, split, track) in enumerate(cells)
        ]
        first = next((row.image.row for row in rows if row.path), None)  # a row without a path can only be embedded
        embeds = not _is_text(kind) and (first is None or _Cursor(shard, content).cell(first) is not None)
    names = features.get(label, {}).get("names")
    return Shard(rows, list(map(str, names)) if isinstance(names, list) else None, embeds)


def _image_column(shard: File, schema: Any) -> str:
    found = [field.name for field in schema if "bytes" in _members(field.type) or "binary" in str(field.type)[:12]]
    texts = [field.name for field in schema if _is_text(field.type)]
    name = _headed(found, IMAGE_HEADINGS) if len(found) > 1 else found[0] if found else _headed(texts, COLUMNS["file"])
    if name is None:
        what = f"several columns of images, {listed(found)}" if found else "no column of images"
        raise InputError(f"{shard} has {what}. It needs one that is named 'image'.")
    return name


def _label_column(shard: File, schema: Any, features: dict[str, Any], image: str) -> str:
    """The only one that is declared as classes, or else the one that is named so, or else the only one that can be."""
    from pyarrow import types

    declared = [name for name in schema.names if features.get(name, {}).get("_type") == "ClassLabel"]
    meant_otherwise = {heading for name, headings in COLUMNS.items() if name != "label" for heading in headings}
    possible = [
        field.name
        for field in schema
        if (types.is_integer(field.type) or _is_text(field.type)) and plain(field.name) not in meant_otherwise
        if field.name != image and not field.name.startswith("__")  # pandas' index
    ]
    if name := _headed(declared or schema.names, COLUMNS["label"], but=(image,)):
        return name
    if len(candidates := declared or possible) == 1:
        return candidates[0]
    if candidates:
        raise InputError(
            f"the labels of {shard} could be in {listed(candidates)}. "
            f"Name the column, as in data=folder data.labels={candidates[0]}."
        )
    raise InputError(f"{shard} has no column of labels, only {listed(schema.names, 20)}. It needs one named 'label'.")


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """What `datasets` declares about each column."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    return {}


def _headed(names: Sequence[str], headings: Sequence[str], but: Sequence[str] = ()) -> str | None:
    return next((name for heading in headings for name in names if plain(name) == heading and name not in but), None)


def _members(kind: Any) -> list[str]:
    return [kind.field(number).name for number in range(kind.num_fields)]


def _is_text(kind: Any) -> bool:
    return str(kind).removeprefix("dictionary<values=").startswith(("string", "large_string"))


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def _table(stream: IO[bytes]) -> Any:
    """Page by page: one row group may be the whole file."""
    from pyarrow import parquet

    return parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)


@contextmanager
def _opened(shard: File) -> Iterator[Any]:
    from pyarrow import ArrowException

    try:
        with shard.open() as stream:
            if stream.read(24) == b"version https://git-lfs.":
                raise InputError(f"{shard} is only a pointer to a file in Git LFS. Fetch that with git lfs pull.")
            yield _table(stream)
    except (ArrowException, OSError) as error:
        raise InputError(f"cannot read {shard}: {one_line(error).rstrip('.')}. Is the download complete?") from error


class _Cursor:
    """A place in a column. It goes forward within a row group, and otherwise starts at the row's group."""

    def __init__(self, shard: File, column: str) -> None:
        self.stream, self.column = shard.open(), column
        self.table = _table(self.stream)
        self.batch: Any = ()
        self.first = self.group_end = 0  # of the batch, and of its row group

    def __del__(self) -> None:
        with suppress(AttributeError):
            self.stream.close()

    def cell(self, row: int) -> bytes | None:
        if not self.first <= row < self.group_end:
            self._start_group(row)
        while row >= self.first + len(self.batch):
            self.first += len(self.batch)
            column = next(self.batches).column(0)
            self.batch = column.field("bytes") if _members(column.type) else column
        return self.batch[row - self.first].as_py()

    def _start_group(self, row: int) -> None:
        self.batch, self.group_end, group = (), 0, -1
        while self.group_end <= row:
            group, self.first = group + 1, self.group_end
            self.group_end += self.table.metadata.row_group(group).num_rows
        self.batches = self.table.iter_batches(BATCH, [group], [self.column], use_threads=False)


def _cursor(shard: File, column: str) -> _Cursor:
    """The last one is kept. Each thread and each fork has its own, since they would move each other's."""
    if getattr(_thread, "key", None) != (key := (shard, column, os.getpid())):
        _thread.cursor, _thread.key = _Cursor(shard, column), key
    return _thread.cursor
