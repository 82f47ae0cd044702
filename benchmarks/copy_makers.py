"""Made-up pictures, and the ways in which people come to have near-copies of them."""

import io
from collections.abc import Callable, Iterable

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from tsr.data.drawn.drawings import draw_sign
from tsr.data.near_copies.search import SIDE

Random = np.random.Generator
Copier = Callable[[Image.Image, Random], Image.Image]


def blotches(random: Random) -> Image.Image:
    return Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8)).resize((48, 48), Image.Resampling.BICUBIC)


def scene(random: Random, width: int = 96) -> Image.Image:
    """Overlapping shapes of all sizes under a bright sky, which have about the statistics of a photo."""
    pixels = np.full((96, width, 3), 128, np.uint8)
    for radius in np.sort(3 / random.uniform(0.004, 1, 2 * width) ** 0.5)[::-1]:
        corners = random.uniform(0, (width, 96)) + random.normal(0, radius, (4, 2))
        colour = random.uniform(20, 180) + random.normal(0, 18, 3)
        cv2.fillPoly(pixels, [corners.astype(np.int32)], colour.tolist())
    return Image.fromarray(np.clip(pixels * np.linspace(1.4, 0.7, 96)[:, None, None], 0, 255).astype(np.uint8))


def gray(picture: Image.Image) -> Image.Image:
    return picture.convert("L").convert("RGB")


def sign_on(background: Image.Image, sign: Image.Image, random: Random) -> Image.Image:
    side = int(background.width * random.uniform(0.65, 0.9))
    face = sign.resize((side, side), Image.Resampling.BILINEAR).rotate(random.uniform(-8, 8), Image.Resampling.BILINEAR)
    left, top = random.integers(0, background.width - side, 2).tolist()
    background.paste(face, (left, top), face)
    return ImageEnhance.Brightness(background).enhance(random.uniform(0.5, 1.1))


def plain_signs(label: int, count: int, random: Random) -> list[Image.Image]:
    """Different pictures that have little to tell them apart: one drawing, on plain backgrounds."""
    sign = draw_sign(label).resize((96, 96))
    grounds = (Image.new("RGB", (64, 64), tuple(random.integers(40, 230, 3).tolist())) for _ in range(count))
    return [_noisy(sign_on(ground, sign, random), 3, random) for ground in grounds]


def discs(count: int, random: Random) -> list[Image.Image]:
    """Different pictures with next to nothing in them: a disc of one colour, somewhere on noisy gray."""
    colour, deviation, pictures = random.integers(0, 256, 3).tolist(), random.uniform(5, 25), []
    for _ in range(count):
        pixels = np.full((48, 48, 3), random.integers(60, 200), np.uint8)
        cv2.circle(pixels, random.integers(16, 32, 2).tolist(), int(random.integers(8, 15)), colour, -1)
        pictures.append(_noisy(Image.fromarray(pixels), deviation, random))
    return pictures


def burst(picture: Image.Image, random: Random) -> Image.Image:
    """Another shot from a camera that is held almost still."""
    shift = random.normal(0, 0.005, 2)
    picture = _warped(picture.resize((48, 48)), random.normal(0, 0.5), 1.05, 0, shift, cv2.BORDER_REPLICATE)
    return _noisy(picture, random.uniform(1, 3), random)


def resaved(picture: Image.Image, random: Random) -> Image.Image:
    side = int(max(picture.width, 48) * random.uniform(0.7, 1.5))
    return _jpeg(picture.resize((side, side), Image.Resampling.BICUBIC), random.integers(50, 95))


def mild(picture: Image.Image, random: Random) -> Image.Image:
    """A usual export: ±10°, a crop of up to 15%, a flip, and ±20% brightness."""
    zoom = random.uniform(1, 1.18)
    picture = _warped(picture, random.uniform(-10, 10), zoom, 0, random.uniform(-0.5, 0.5, 2) * (zoom - 1), 0)
    if random.random() < 0.5:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return _jpeg(ImageEnhance.Brightness(picture).enhance(random.uniform(0.8, 1.2)), 85)


def strong(picture: Image.Image, random: Random) -> Image.Image:
    """Everything at once: ±15°, zoom, shift, shear, flips, turns, light, hue, gray, blur, noise, cutout and JPEG."""
    border = int(random.choice([cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT_101]))
    angle, zoom, shear = random.uniform((-15, 0.95, -0.1), (15, 1.25, 0.1))
    hsv = np.array(picture.convert("HSV"))
    hsv[..., 0] += np.uint8(random.integers(-12, 13) % 256)
    picture = Image.frombytes("HSV", picture.size, hsv.tobytes()).convert("RGB")
    picture = ImageEnhance.Contrast(picture).enhance(random.uniform(0.8, 1.2))
    picture = _warped(picture, angle, zoom, shear, random.uniform(-0.1, 0.1, 2), border)
    pixels = np.rot90(np.asarray(picture), int(random.integers(4)))[:, :: random.choice([-1, 1])].copy()
    if random.random() < 0.3:
        side = len(pixels) // 5
        left, top = random.integers(0, 4 * side, 2)
        pixels[top : top + side, left : left + side] = 0
    picture = ImageEnhance.Brightness(Image.fromarray(pixels)).enhance(random.uniform(0.75, 1.25))
    if random.random() < 0.15:
        picture = gray(picture)
    picture = picture.filter(ImageFilter.GaussianBlur(random.uniform(0, picture.width / 64)))
    return _jpeg(_noisy(picture, random.uniform(0, 5), random), random.integers(60, 95))


def clip(frames: int, random: Random) -> list[Image.Image]:
    """A shaking camera pans and zooms, so that the last frames share nothing with the first."""
    view = scene(random, 96 + 2 * frames)
    steps = np.arange(frames)
    halves = 36 + 8 * np.sin(steps / 15 + random.uniform(0, 6))
    centres = np.stack([48 + steps * random.uniform(0.3, 2), np.full(frames, 48)], 1) + random.uniform(
        -1, 1, (frames, 2)
    )
    boxes = np.hstack([centres - halves[:, None], centres + halves[:, None]]).tolist()
    return [_noisy(view.resize((64, 64), Image.Resampling.BILINEAR, tuple(box)), 3, random) for box in boxes]


def drive_past(label: int, frames: int, random: Random, speed: int = 1, jitter: int = 0) -> list[Image.Image]:
    """A tracked sign grows and sways, while the scene slides by behind it. Its box is off by up to `jitter` pixels."""
    view, sign = scene(random, 98 + speed * frames), draw_sign(label).resize((96, 96))
    light, pictures = random.uniform(0.5, 1), []
    for step in range(frames):
        picture = view.resize((64, 64), Image.Resampling.BILINEAR, (speed * step, 0, speed * step + 96, 96))
        side = 40 + 14 * step // frames
        face, corner = sign.resize((side, side), Image.Resampling.BILINEAR), (64 - side) // 2
        left, top = corner + round(3 * np.sin(step / 17)), corner + round(2 * np.sin(step / 11))
        right, down = random.integers(-jitter, jitter + 1, 2).tolist()
        picture.paste(face, (left + right, top + down), face)
        pictures.append(_noisy(ImageEnhance.Brightness(picture).enhance(light * random.uniform(0.97, 1.03)), 3, random))
    return pictures


def thumbnails(pictures: Iterable[Image.Image]) -> np.ndarray:
    return np.stack([np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)) for picture in pictures])


def _warped(
    picture: Image.Image, angle: float, zoom: float, shear: float, shift: np.ndarray, border: int
) -> Image.Image:
    centre = (np.array(picture.size) - 1) / 2
    linear = cv2.getRotationMatrix2D((0, 0), angle, zoom)[:, :2] @ np.array([[1, shear], [0, 1]])
    matrix = np.column_stack([linear, centre - linear @ centre + shift * picture.size])
    return Image.fromarray(cv2.warpAffine(np.asarray(picture), matrix, picture.size, borderMode=int(border)))


def _noisy(picture: Image.Image, deviation: float, random: Random) -> Image.Image:
    pixels = np.asarray(picture)
    return Image.fromarray(np.clip(pixels + random.normal(0.5, deviation, pixels.shape), 0, 255).astype(np.uint8))


def _jpeg(picture: Image.Image, quality: int | np.integer) -> Image.Image:
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=int(quality))
    return Image.open(stream)
