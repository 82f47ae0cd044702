"""Made-up roads with signs beside them, whose boxes are exact."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import cycle, islice

import numpy as np
from PIL import Image

from tsr.data.drawn.drawings import draw_sign
from tsr.data.drawn.landscape import draw_landscape
from tsr.data.images import fit
from tsr.data.mapped import stacked
from tsr.data.scenes import THUMBNAIL, Scene, SceneSet
from tsr.data.signset import Splits, origins_of, short_hash
from tsr.progress import Bar
from tsr.signs import CLASS_NAMES

WIDTH, HEIGHT = 384, 256
SMALLEST, LARGEST = 16, 96  # a sign's longer side, in a scene of that size or larger
SIGN_COUNTS = (2, 3, 1, 4, 2, 0, 3, 1)
TRIES = 50


def draw_scene(
    width: int = WIDTH, height: int = HEIGHT, seed: int | Sequence[int] = 0, labels: Sequence[int] | None = None,
    sides: tuple[int, int] = (SMALLEST, LARGEST),
) -> Scene:  # fmt: skip
    """A road with these signs, or else with one to four of any class. A sign that finds no room is left out.

    `sides` are the least and the most pixels of a sign's longer side. The pixels are drawn when they are asked for.
    """
    random = np.random.default_rng(seed)
    wanted = random.integers(len(CLASS_NAMES), size=random.integers(1, 5)).tolist() if labels is None else labels
    boxes: list[tuple[int, int, int, int]] = []
    placed = []
    for label in wanted:
        for box in islice(_places(_face(label).size, width, height, sides, random), TRIES):
            if all(box[0] > other[2] or box[2] < other[0] for other in boxes):  # so no pole crosses a sign
                boxes.append(box)
                placed.append(label)
                break
    picture = partial(_paint, width, height, int(random.integers(2**63)), tuple(zip(placed, boxes, strict=True)))
    return Scene(picture, np.array(boxes, np.float32).reshape(-1, 4), np.array(placed, np.int64))


def plan_scenes(count: int, seed: int) -> dict[str, Scene]:
    """`count` training scenes and half as many test scenes, by name. Classes take turns, so all are as common."""
    scenes = {}
    for part, (split, size) in enumerate((("train", count), ("test", (count + 1) // 2))):
        deck = _deck(np.random.default_rng(seed))  # the same for both, so that even a tiny test set shares classes
        for row, signs in enumerate(islice(cycle(SIGN_COUNTS), size)):
            scenes[f"{split}[{row}]"] = draw_scene(seed=(seed, part, row), labels=list(islice(deck, signs)))
    return scenes


def scene_splits(scenes: dict[str, Scene], seed: int) -> Splits:
    sets = []
    for split in ("train", "test"):
        own = {name: scene for name, scene in scenes.items() if name.startswith(split)}
        with Bar("drawing scenes", len(own)) as bar:
            thumbnails = stacked(_thumbnails(list(own.values()), bar), len(own))
        origins = origins_of(thumbnails, own, (short_hash(f"scene {seed} {name}".encode()) for name in own))
        sets.append(SceneSet.of(list(own.values()), thumbnails, np.arange(len(own)), CLASS_NAMES, origins))
    return Splits(sets[0], test=sets[1]).with_tracks_apart()


def _thumbnails(scenes: list[Scene], bar: Bar) -> Iterator[np.ndarray]:
    for done, scene in enumerate(scenes):
        bar.update(done)
        yield fit(Image.fromarray(scene.pixels()), THUMBNAIL)[None]


def _deck(random: np.random.Generator) -> Iterator[int]:
    while True:
        yield from random.permutation(len(CLASS_NAMES)).tolist()


def _places(
    shape: tuple[int, int], width: int, height: int, sides: tuple[int, int], random: np.random.Generator
) -> Iterator[tuple[int, int, int, int]]:
    """Beside the road. As in perspective, a larger sign tends to be farther out."""
    least, most = (max(1, min(side, width // 3, height // 2)) for side in sides)
    while True:
        side = least * (most / least) ** random.random()
        across, down = (max(1, round(side * length / max(shape))) for length in shape)
        outwards = random.choice((-1, 1)) * random.uniform(0.1 + 0.4 * side / most, 1)
        left = round((width - across) * (1 + outwards) / 2)
        top = max(0, round(height * random.uniform(0.38, 0.56) - down * random.uniform(0.8, 1.2)))
        yield left, top, left + across, top + down


def _paint(width: int, height: int, seed: int, signs: tuple[tuple[int, tuple[int, int, int, int]], ...]) -> np.ndarray:
    random = np.random.default_rng(seed)
    image = draw_landscape(width, height, random)
    for label, (left, top, right, bottom) in signs:
        middle, half = (left + right) // 2, max(1, (right - left) // 24)
        foot = round(0.6 * height + 0.9 * (bottom - top))
        image.paste((150, 152, 156), (middle - half, (top + bottom) // 2, middle + half, foot))
        image.paste((105, 107, 112), (middle, (top + bottom) // 2, middle + half, foot))
        face = _face(label).resize((right - left, bottom - top), Image.Resampling.LANCZOS, reducing_gap=3)
        image.paste(face, (left, top), face)
    light = (random.uniform(0.7, 1.1) * random.uniform(0.95, 1.05, 3)).astype(np.float32)
    grain = 5 * random.random((height, width, 1), np.float32)
    return (np.asarray(image) * light + grain).clip(0, 255).astype(np.uint8)


@cache
def _face(label: int) -> Image.Image:
    sign = draw_sign(label)
    return sign.crop(sign.getchannel("A").getbbox())
