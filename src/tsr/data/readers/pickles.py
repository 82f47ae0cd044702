"""GTSRB as Udacity's pickles. No class that a pickle names is ever called, not even NumPy's."""

import pickle
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import Image

from tsr.data.images import Box, fit
from tsr.data.lazy import CHUNK_BYTES, Images, LazyImages, Stored
from tsr.data.mapped import largest_in_memory, spooled, stacked
from tsr.data.readers.tracks import infer_tracks
from tsr.data.readers.tree import File, size_of
from tsr.data.signset import SignSet, origins_of
from tsr.errors import InputError, TsrError, one_line
from tsr.signs import CLASS_NAMES

SMALLEST_SIDE = 25


def read_pickle(file: File, size: int, crop: bool) -> tuple[SignSet, int]:
    """The signs, and the side that their images have in the file."""
    arrays = load_arrays(file)
    for key in ("features", "labels", *(("sizes", "coords") if crop else ())):
        if key not in arrays:
            raise InputError(f"{file} has no array '{key}'.")
    images, labels = arrays["features"], np.asarray(arrays["labels"]).astype(np.int64)
    if images.dtype != np.uint8 or len(images.shape) != 4 or images.shape[3] != 3:
        raise InputError(f"{file} should hold uint8 RGB images (N, H, W, 3), and holds {images.dtype} {images.shape}.")
    if labels.shape != images.shape[:1] or not len(labels) or labels.min() < 0 or labels.max() >= len(CLASS_NAMES):
        raise InputError(f"{file} should hold one label from 0 to {len(CLASS_NAMES) - 1} for each image.")
    side = images.shape[1]
    tracks, origins = (
        infer_tracks(images, labels),
        origins_of(images, (f"{file.name}[{n}]" for n in range(len(labels)))),
    )
    if crop or images.shape[1:3] != (size, size):
        boxes = _boxes(np.asarray(arrays["coords"]), np.asarray(arrays["sizes"])) if crop else [None] * len(images)
        fitted = (fit(Image.fromarray(images[row]), size, boxes[row])[None] for row in range(len(labels)))
        images = stacked(fitted, len(labels))
        origins = origins_of(images, origins["file"], origins["source"])
    return SignSet(images, labels, tracks, CLASS_NAMES, origins), side


def _boxes(coords: np.ndarray, sizes: np.ndarray) -> list[Any]:
    table = np.hstack([coords, sizes]).astype(int)
    if sizes.dtype == np.uint8:  # values above 255 have wrapped
        table[:, 2:4] += 256 * (table[:, 2:4] < table[:, :2])
        table[:, 4:] += 256 * (table[:, 4:] < np.minimum(table[:, 2:4], SMALLEST_SIDE))
    return [Box(*row) for row in table.tolist()]


def load_arrays(file: File) -> dict[str, Images]:
    try:
        with file.open() as stream:
            content = _ArrayUnpickler(stream, size_of(file)).load()
        return {key: value.array() for key, value in content.items() if isinstance(value, _Array)}
    except TsrError:
        raise
    except Exception as error:
        raise InputError(f"cannot read {file} as a dict of NumPy arrays: {one_line(error)}.") from error


class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


class _Array:
    """What NumPy pickles about an array, held as plain data."""

    def __init__(self, *arguments: Any) -> None:
        if len(arguments) >= 4:  # protocol 5 passes everything here; earlier ones call __setstate__
            self.data, self.dtype, self.shape, self.order = arguments[:4]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, self.shape, self.dtype, fortran, self.data = state
        self.order = "F" if fortran else "C"

    def array(self) -> Images:
        raw = self.data if isinstance(self.data, Stored) else None
        data = raw.array if raw else _to_bytes(self.data) if isinstance(self.data, str) else self.data
        array = np.frombuffer(data, np.dtype(self.dtype.code)).reshape(self.shape, order=self.order)
        if raw and array.dtype == np.uint8 and self.order == "C":
            return LazyImages.of(Stored(array, raw.file))
        return array.copy()


def _to_bytes(text: str = "", encoding: str = "") -> bytes:
    return text.encode("latin1")


class _ArrayUnpickler(pickle._Unpickler):
    """The one written in Python, which can be taught to pass a large array's bytes on to the cache as they come."""

    read: Any
    append: Any

    def __init__(self, stream: IO[bytes], size: int) -> None:
        super().__init__(stream, encoding="latin1")
        self.size = size
        widths = {pickle.BINBYTES: 4, pickle.BINBYTES8: 8, pickle.BYTEARRAY8: 8}
        loaders = {code[0]: partial(_ArrayUnpickler._load_bytes, width=width) for code, width in widths.items()}
        self.dispatch = self.dispatch | loaders | {pickle.READONLY_BUFFER[0]: lambda self: None}  # type: ignore[misc]

    def _load_bytes(self, width: int) -> None:
        length = int.from_bytes(self._take(width), "little")
        if length > self.size:
            raise pickle.UnpicklingError("it is cut short")
        if length <= largest_in_memory():
            return self.append(self._take(length))
        pieces = (self._take(min(CHUNK_BYTES, length - start)) for start in range(0, length, CHUNK_BYTES))
        return self.append(spooled((np.frombuffer(piece, np.uint8) for piece in pieces), (length,)))

    def _take(self, length: int) -> bytes:
        if len(content := self.read(length)) < length:
            raise pickle.UnpicklingError("it is cut short")
        return content

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {"dtype": _Dtype, "ndarray": _Array, "_reconstruct": _Array, "_frombuffer": _Array}
        if module.partition(".")[0] == "numpy" and name in stand_ins:
            return stand_ins[name]
        if (module, name) == ("_codecs", "encode"):
            return _to_bytes
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only arrays are admitted")
