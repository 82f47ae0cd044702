"""GTSRB as Udacity's pickles. No class that a pickle names is ever called, not even NumPy's."""

import pickle
from typing import Any

import numpy as np
from PIL import Image

from tsr.data.images import Box, fit
from tsr.data.readers.memory import allocate
from tsr.data.readers.tracks import infer_tracks
from tsr.data.readers.tree import File
from tsr.data.signset import SignSet, origins_of
from tsr.errors import InputError, one_line
from tsr.signs import CLASS_NAMES

SMALLEST_SIDE = 25


def read_pickle(file: File, size: int, crop: bool) -> SignSet:
    arrays = load_arrays(file)
    for key in ("features", "labels", *(("sizes", "coords") if crop else ())):
        if key not in arrays:
            raise InputError(f"{file} has no array '{key}'.")
    images, labels = arrays["features"], arrays["labels"].astype(np.int64)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3:
        raise InputError(f"{file} should hold uint8 RGB images (N, H, W, 3), and holds {images.dtype} {images.shape}.")
    if labels.shape != images.shape[:1] or not len(labels) or labels.min() < 0 or labels.max() >= len(CLASS_NAMES):
        raise InputError(f"{file} should hold one label from 0 to {len(CLASS_NAMES) - 1} for each image.")
    if size > images.shape[1]:
        raise InputError(
            f"'data.size' is {size}, but {file} holds images of {images.shape[1]} px. "
            "Point 'data.root' at the native-size images, or leave it unset to download them."
        )
    tracks, origins = (
        infer_tracks(images, labels),
        origins_of(images, (f"{file.name}[{n}]" for n in range(len(labels)))),
    )
    if crop or images.shape[1:3] != (size, size):
        originals, images = images, allocate(len(images), size)
        boxes = _boxes(arrays["coords"], arrays["sizes"]) if crop else [None] * len(images)
        for index, box in enumerate(boxes):
            images[index] = fit(Image.fromarray(originals[index]), size, box)
        origins = origins_of(images, origins["file"], origins["source"])
    return SignSet(images, labels, tracks, CLASS_NAMES, origins)


def _boxes(coords: np.ndarray, sizes: np.ndarray) -> list[Any]:
    table = np.hstack([coords, sizes]).astype(int)
    if sizes.dtype == np.uint8:  # values above 255 have wrapped
        table[:, 2:4] += 256 * (table[:, 2:4] < table[:, :2])
        table[:, 4:] += 256 * (table[:, 4:] < np.minimum(table[:, 2:4], SMALLEST_SIDE))
    return [Box(*row) for row in table.tolist()]


def load_arrays(file: File) -> dict[str, np.ndarray]:
    try:
        with file.open() as stream:
            content = _ArrayUnpickler(stream, encoding="latin1").load()
        return {key: value.array() for key, value in content.items() if isinstance(value, _Array)}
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

    def array(self) -> np.ndarray:
        data = _to_bytes(self.data) if isinstance(self.data, str) else self.data
        return np.frombuffer(data, np.dtype(self.dtype.code)).reshape(self.shape, order=self.order).copy()


def _to_bytes(text: str = "", encoding: str = "") -> bytes:
    return text.encode("latin1")


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {"dtype": _Dtype, "ndarray": _Array, "_reconstruct": _Array, "_frombuffer": _Array}
        if module.partition(".")[0] == "numpy" and name in stand_ins:
            return stand_ins[name]
        if (module, name) == ("_codecs", "encode"):
            return _to_bytes
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only arrays are admitted")
