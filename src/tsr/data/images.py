"""An image file to upright RGB pixels, and a sign's box within them."""

import warnings
from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tsr.data.readers.tree import File
from tsr.errors import one_line

SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".ppm", ".pgm", ".pnm", ".webp", ".bmp", ".gif", ".tif", ".tiff",
    ".avif", ".heic", ".heif", ".hif",
)  # fmt: skip
FORMATS = ("PNG", "JPEG", "PPM", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF")
MAX_PIXELS = 150_000_000
# For each EXIF orientation that turns an image by a quarter: whether x and y then run backwards.
QUARTER_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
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

    def widened(self, share: float) -> Box:
        across, down = share * (self.x2 - self.x1), share * (self.y2 - self.y1)
        return self._replace(x1=self.x1 - across, y1=self.y1 - down, x2=self.x2 + across, y2=self.y2 + down)


def upright_box(box: Box, size: tuple[int, int], turn: int) -> Box:
    """The box on an upright image of this size, whose pixels were stored with the EXIF orientation `turn`.

    Some labelling tools ignore that tag. Their boxes come with the stored size, or fit only the stored image.
    """
    x1, y1, x2, y2, width, height = box
    if x1 >= x2 or y1 >= y2:
        raise ValueError(f"its box {box[:4]} is empty")
    if (width, height) == (x2 - x1, y2 - y1) and (x1 or y1):  # these columns hold the box's own size
        width = height = None
    if max(x2, y2) <= 1:
        width = height = 1
    if width and height:
        is_sideways = abs(width / height - size[1] / size[0]) < 0.02 < abs(width / height - size[0] / size[1]) / 3
    else:
        is_sideways = turn in QUARTER_TURNS and (x2 > size[0] or y2 > size[1]) and x2 <= size[1] and y2 <= size[0]
        width, height = size[::-1] if is_sideways else size
    if is_sideways and (turn in QUARTER_TURNS or (width, height) == size[::-1]):
        # With no tag to say which way the image was turned, only a box in the middle is certain. BelgiumTSC's are.
        if (
            turn not in QUARTER_TURNS
            and max(abs(width - x1 - x2) / (x2 - x1), abs(height - y1 - y2) / (y2 - y1)) > 0.25
        ):
            raise ValueError(f"its box is for an image of {width:g}×{height:g}, and it is {size[0]}×{size[1]}")
        x1, y1, x2, y2, width, height = y1, x1, y2, x2, height, width
        backwards = QUARTER_TURNS.get(turn, (False, False))
        x1, x2 = (width - x2, width - x1) if backwards[0] else (x1, x2)
        y1, y2 = (height - y2, height - y1) if backwards[1] else (y1, y2)
    upright = Box(x1, y1, x2, y2, width, height)
    upright.on(*size)  # raises for one that lies outside
    return upright


def is_image(file: File) -> bool:
    return file.basename.endswith(SUFFIXES)


def read_image(stream: IO[bytes]) -> Image.Image:
    return to_rgb(open_image(stream))


def open_image(stream: IO[bytes]) -> Image.Image:
    """Reads only the header."""
    image = Image.open(stream, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has {image.width}×{image.height} pixels, and the limit is {MAX_PIXELS:,}")
    return image


def upright_size(image: Image.Image) -> tuple[int, int]:
    if image.format in ("PNG", "TIFF"):  # the first may keep its EXIF at the end, and Pillow turns the second itself
        image.load()
    return (image.height, image.width) if orientation(image) in QUARTER_TURNS else image.size


def unreadable(error: Exception) -> str:
    """Why a file gave no image."""
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a format that tsr reads, such as JPEG, PNG or HEIC"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more pixels than the limit of {MAX_PIXELS:,}"
    return (getattr(error, "strerror", None) or str(error) or one_line(error)).rstrip(".")


def orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info or image.format == "TIFF" else 1


def eight_bits(image: Image.Image) -> Image.Image:
    """For deep gray images, which Pillow would clip and not scale."""
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if image.mode == "F":
        if not (low >= -0.01 and high <= 1.01):
            raise ValueError(f"its floating-point values run from {low:g} to {high:g}, and not from 0 to 1")
        return Image.fromarray(np.rint(values.clip(0, 1) * 255).astype(np.uint8))
    if low < 0 or high >= 2**16 or 0 < high < 2**8:
        raise ValueError(f"its values run from {low} to {high}, which is not the range of 16 bits. Save it with 8 bits")
    return Image.fromarray((values >> 8).astype(np.uint8))


def to_rgb(image: Image.Image, shallow: Callable[[Image.Image], Image.Image] = eight_bits) -> Image.Image:
    """Any common image as upright RGB, on white where it is transparent."""
    image.load()
    if orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = shallow(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def fit(image: Image.Image, size: int, box: Box | None = None) -> np.ndarray:
    if box:
        image = image.crop(box.on(*image.size))
    return np.frombuffer(image.resize((size, size), Image.Resampling.BILINEAR).tobytes(), np.uint8).reshape(size, -1, 3)
