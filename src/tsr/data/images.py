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

SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".webp", ".bmp", ".gif", ".tif", ".tiff")
FORMATS = ("PNG", "JPEG", "PPM", "WEBP", "BMP", "GIF", "TIFF")
MAX_PIXELS = 150_000_000
CHUNK = 256


class Box(NamedTuple):
    """A sign's corners, and the size of the image that they were measured on, if that is known."""

    x1: float
    y1: float
    x2: float
    y2: float
    width: float | None = None
    height: float | None = None

    def on(self, image: Image.Image) -> tuple[int, int, int, int]:
        across, down = image.width / (self.width or image.width), image.height / (self.height or image.height)
        x1, x2 = (min(max(round(x * across), 0), image.width) for x in (self.x1, self.x2))
        y1, y2 = (min(max(round(y * down), 0), image.height) for y in (self.y1, self.y2))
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
    """Any common image as upright RGB, on white where it is transparent. A JPEG may shrink to `at_least` pixels."""
    image: Image.Image = Image.open(stream, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has {image.width}×{image.height} pixels, and the limit is {MAX_PIXELS:,}")
    if at_least:
        image.draft("RGB", (at_least, at_least))
    image.load()
    if ("exif" in image.info or image.format == "TIFF") and image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit gray, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def fit(image: Image.Image, size: int, box: Box | None = None) -> np.ndarray:
    if box:
        image = image.crop(box.on(image))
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
                cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else one_line(error)
                raise InputError(f"cannot read {file}: {cause}. Replace or remove it.") from error
    return images
