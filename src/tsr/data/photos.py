"""Photos as people hand them over: files, folders, Pillow images and arrays."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from tsr.data.images import is_image, open_image, to_rgb, unreadable, upright_size
from tsr.data.readers.tree import File, scan
from tsr.errors import InputError
from tsr.output import OWN_SUFFIXES

Picture = str | os.PathLike[str] | bytes | File | Image.Image | np.ndarray
VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".flv", ".wmv",
)  # fmt: skip


class UnreadableError(InputError):
    """One photo cannot be read, and others may be."""


class Photo(NamedTuple):
    """Upright RGB pixels, which may be fewer than the `width` and `height` of the original."""

    image: Image.Image
    width: int
    height: int


def read_photo(picture: Picture, at_least: int) -> Photo:
    """Shrinks a large one, down to `at_least` pixels on its shorter side."""
    with ExitStack() as stack:
        try:
            if isinstance(picture, np.ndarray):
                picture = _from_array(picture)
            if isinstance(picture, Image.Image):
                size, image = upright_size(picture), picture
            else:
                stream = io.BytesIO(picture) if isinstance(picture, bytes) else _open(picture)
                image = open_image(stack.enter_context(stream))
                size = upright_size(image)
                image.draft("RGB", (at_least, at_least))
            image = to_rgb(image)
            return Photo(image.reduce(max(1, min(image.size) // at_least)), *size)
        except Exception as error:  # decoders raise all kinds
            name = os.fspath(picture) if isinstance(picture, str | os.PathLike) else "the image"
            raise UnreadableError(
                f"cannot read {picture if isinstance(picture, File) else name}: {unreadable(error)}."
            ) from error


def read_pixels(picture: Picture, at_least: int) -> tuple[np.ndarray, int, int]:
    """As `read_photo`, but as an array. A video's frame needs no conversion, which would take as long as a search."""
    is_rgb = isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape[2:] == (3,)
    if isinstance(picture, np.ndarray) and is_rgb and 0 < min(picture.shape[:2]) < 2 * at_least:
        return picture, picture.shape[1], picture.shape[0]
    photo = read_photo(picture, at_least)
    return np.asarray(photo.image), photo.width, photo.height


def photo_files(paths: Sequence[str]) -> Iterator[str]:
    """Each file as it is named, and the images below each folder."""
    for path in paths:
        if not Path(path).is_dir():
            yield path
        else:
            yield from [file.path for file in scan(Path(path)) if is_image(file) or _is_unsupported(file)] or [path]


def photos_and_videos(paths: Sequence[str]) -> Iterator[str]:
    """Each file as it is named, and the images and videos below each folder, less those that tsr drew."""
    for path in paths:
        files = (
            [file for file in scan(Path(path)) if not file.name.endswith(OWN_SUFFIXES)] if Path(path).is_dir() else []
        )
        yield from [f.path for f in files if is_image(f) or is_video(f.path) or _is_unsupported(f)] or [path]


def is_video(picture: object) -> bool:
    """Whether it is a path that is named like one."""
    if not isinstance(picture, str | os.PathLike):
        return False
    return Path(picture).suffix.lower() in VIDEO_SUFFIXES and not Path(picture).is_dir()


def _is_unsupported(file: File) -> bool:
    """A photo that gets an error, where passing it over would hide that it was not looked at."""
    return file.basename.endswith(".svg")


def _open(picture: str | os.PathLike[str] | File) -> IO[bytes]:
    if isinstance(picture, File):
        return picture.open()
    if (path := Path(picture)).is_dir():
        raise ValueError(_about_folder(scan(path)))
    if is_video(path) and path.exists():
        raise ValueError("it is a video. Use tsr detect, or detect in Python")
    return path.open("rb")


def _about_folder(files: list[File]) -> str:
    theirs = [file for file in files if not file.name.endswith(OWN_SUFFIXES)]
    if any(map(is_image, theirs)):
        return "it is a folder"
    if any(is_video(file.path) for file in theirs):
        return "it is a folder without images. For its videos, use tsr detect"
    return "it is a folder without images" + ", other than those that tsr drew" * any(map(is_image, files))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or array.shape[2:] not in ((), (1,), (3,), (4,)) or array.ndim < 2 or not array.size:
        raise ValueError(f"an array should be uint8, height × width × RGB, and this is {array.dtype} {array.shape}")
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
