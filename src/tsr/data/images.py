"""Image files to upright RGB pixels of one size."""

import io
import warnings
from collections.abc import Sequence
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import psutil
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tsr.data.tree import File
from tsr.errors import InputError, one_line
from tsr.processes import map_on_cores
from tsr.progress import Bar

SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".jfif")
FORMATS = ("PNG", "JPEG", "PPM", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
MAX_PIXELS = 150_000_000
CHUNK = 256

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides


class Box(NamedTuple):
    """A sign's corners, and the size of the image that they were measured on, if that is known."""

    x1: float
    y1: float
    x2: float
    y2: float
    width: float | None = None
    height: float | None = None

    def on(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Whole pixels of an image of this size."""
        across, down = width / (self.width or width), height / (self.height or height)
        x1, x2 = (min(max(round(x * across), 0), width) for x in (self.x1, self.x2))
        y1, y2 = (min(max(round(y * down), 0), height) for y in (self.y1, self.y2))
        if x1 >= x2 or y1 >= y2:
            raise ValueError(f"its box {self[:4]} is empty or lies outside it")
        return x1, y1, x2, y2


class Embedded(NamedTuple):
    """An encoded image that is held inside another file."""

    name: str
    content: bytes

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.content)

    def __str__(self) -> str:
        return self.name


Source = tuple[File | Embedded, Box | None]


def is_image(file: File) -> bool:
    return file.basename.endswith(SUFFIXES)


def read_image(stream: IO[bytes], at_least: int | None = None) -> Image.Image:
    """A JPEG may shrink to `at_least` pixels."""
    image = open_image(stream)
    if at_least:
        image.draft("RGB", (at_least, at_least))
    return to_rgb(image)


def open_image(stream: IO[bytes]) -> Image.Image:
    """Reads only the header."""
    image = Image.open(stream, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has {image.width}×{image.height} pixels, and the limit is {MAX_PIXELS:,}")
    return image


def upright_size(image: Image.Image) -> tuple[int, int]:
    if image.format in ("PNG", "TIFF"):  # the first may keep its EXIF at the end, and Pillow turns the second itself
        image.load()
    return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


def unreadable(error: Exception) -> str:
    """Why a file gave no image."""
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a format that tsr reads, such as JPEG, PNG or WebP"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more pixels than the limit of {MAX_PIXELS:,}"
    return (getattr(error, "strerror", None) or str(error) or one_line(error)).rstrip(".")


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info or image.format == "TIFF" else 1


def to_rgb(image: Image.Image) -> Image.Image:
    """Any common image as upright RGB, on white where it is transparent."""
    image.load()
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit gray, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def fit(image: Image.Image, size: int, box: Box | None = None) -> np.ndarray:
    if box:
        image = image.crop(box.on(*image.size))
    return np.frombuffer(image.resize((size, size), Image.Resampling.BILINEAR).tobytes(), np.uint8).reshape(size, -1, 3)


def allocate(count: int, size: int) -> np.ndarray:
    need, limit = count * size * size * 3, psutil.virtual_memory().total // 4
    if need > limit:
        raise InputError(
            f"{count:,} images of {size}×{size} take {need / 2**30:.1f} GB, and the limit is a quarter of the memory, "
            f"{limit / 2**30:.1f} GB. Lower 'data.size'."
        )
    return np.empty((count, size, size, 3), np.uint8)


def read_images(sources: Sequence[Source], size: int) -> np.ndarray:
    """Decode and resize, on all cores if there are many."""
    images = allocate(len(sources), size)
    starts = range(0, len(sources), CHUNK)
    chunks = map_on_cores(partial(_read_chunk, size=size), [sources[start : start + CHUNK] for start in starts])
    with Bar("reading images", len(sources)) as bar:
        for start, chunk in zip(starts, chunks, strict=True):
            images[start : start + CHUNK] = chunk
            bar.update(start)
    return images


def _read_chunk(sources: Sequence[Source], size: int) -> np.ndarray:
    images = np.empty((len(sources), size, size, 3), np.uint8)
    with warnings.catch_warnings(action="ignore"):
        for index, (file, box) in enumerate(sources):
            try:
                with file.open() as stream:
                    images[index] = fit(read_image(stream, None if box else 8 * size), size, box)
            except Exception as error:  # decoders raise all kinds
                raise InputError(f"cannot read {file}: {unreadable(error)}. Replace or remove it.") from error
    return images
