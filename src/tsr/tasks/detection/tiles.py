"""Cutting scenes of any size into tiles of one size, which are held and batched as a classifier's images are."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from tsr.data.lazy import Images
from tsr.data.mapped import stacked
from tsr.data.scenes import IGNORED, Scene
from tsr.processes import map_on_cores
from tsr.progress import Bar
from tsr.signs import OUT_OF_CLASS

EMPTY = -3  # the label of a place in a tile's list that holds no box. In a scene: of background that looks like a sign
BOXES = 8  # places in that list
SIGN_TILES, MOST_REPEATS = 5000, 24  # a small set has its signs cut out again and again, to about so many tiles
DECOY_TILES, MOST_DECOY_REPEATS = 10_000, 2
PLAIN_TILES, MOST_PLAIN = 12_000, 24  # tiles from anywhere: in all, unless that leaves a scene none, and for each scene
LEVEL = 2.5  # from one scale of a scene to the next
MOST_ENLARGED = 2.0


class Tiles(NamedTuple):
    """A tile that was cut for a sign has that sign first in its list."""

    images: Images
    boxes: np.ndarray
    labels: np.ndarray


class _Job(NamedTuple):
    seed: int
    scene: Scene
    repeats: np.ndarray  # for each box
    plain: int

    @property
    def tiles(self) -> int:
        return int(self.repeats.sum()) + self.plain


def cut_tiles(scenes: Sequence[Scene], side: int) -> Tiles:
    """Around each sign at several sizes, around what looks like one, and wherever else a scene has detail."""
    jobs, boxes, labels = _jobs(scenes), [], []

    def pieces(bar: Bar) -> Iterator[np.ndarray]:
        for done, tiles in enumerate(map_on_cores(partial(_cut, side=side), jobs, chunk=4), 1):
            bar.update(done)
            boxes.append(tiles.boxes)
            labels.append(tiles.labels)
            yield np.asarray(tiles.images)

    with Bar("cutting scenes", len(jobs)) as bar:
        images = stacked(pieces(bar), sum(job.tiles for job in jobs))
    return Tiles(images, np.concatenate(boxes), np.concatenate(labels))


def _jobs(scenes: Sequence[Scene]) -> list[_Job]:
    """Signs of a rare class are repeated more. Those that are out of class count as one class."""
    labels = np.concatenate([scene.labels for scene in scenes])
    counts = np.bincount(labels[labels >= OUT_OF_CLASS] + 1, minlength=1)
    weights = np.maximum(counts, 1) ** -0.5
    of_signs = np.rint(SIGN_TILES * weights / max(float(weights @ counts), 1)).clip(1, MOST_REPEATS).astype(int)
    repeats = np.where(labels >= OUT_OF_CLASS, of_signs[(labels + 1).clip(0)], 0)
    decoys = np.random.default_rng(0).permutation(np.flatnonzero(labels == EMPTY))
    np.add.at(repeats, np.tile(decoys, MOST_DECOY_REPEATS)[:DECOY_TILES], 1)
    plain = min(max(PLAIN_TILES // len(scenes), 1), MOST_PLAIN)
    each = np.split(repeats, np.cumsum([len(scene.labels) for scene in scenes])[:-1])
    return [_Job(seed, scene, each[seed], plain) for seed, scene in enumerate(scenes)]


def _cut(job: _Job, side: int) -> Tiles:
    random, scene = np.random.default_rng(job.seed), job.scene
    image = Image.fromarray(scene.pixels())
    signs = np.repeat(np.arange(len(scene.labels)), job.repeats).tolist()
    windows = [
        *(_around(scene.boxes[sign], side, random) for sign in signs),
        *_anywhere(image, job.plain, side, random),
    ]
    tiles = [_tile(image, window, side) for window in windows]
    lists = [_listed(scene, w, side, first) for w, first in zip(windows, [*signs, *[-1] * job.plain], strict=True)]
    return Tiles(np.stack(tiles), *map(np.stack, zip(*lists, strict=True)))


def _around(box: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """A window in which the sign has any size that the detector looks for, unless it is too small to enlarge."""
    own = float((box[2:] - box[:2]).max())
    low, high = 0.1 * side, max(0.1 * side, min(0.7 * side, MOST_ENLARGED * own))
    size = low * (high / low) ** random.random()
    length = side * own / size
    middle = (box[:2] + box[2:]) / 2 + random.uniform(-1, 1, 2) * max(0.3 * length - own / 2, 0)
    return np.concatenate([middle - length / 2, middle + length / 2])


def _anywhere(image: Image.Image, count: int, side: int, random: np.random.Generator) -> list[np.ndarray]:
    """From grids at several scales. Plain sky and asphalt teach little, so windows with detail come first."""
    length, windows = float(min(side, *image.size)), []
    while length <= min(image.size):
        xs, ys = (np.linspace(0, n - length, min(math.ceil(n / length), 64)) for n in image.size)
        windows += [np.array([x, y, x + length, y + length]) for x in xs for y in ys]
        length *= LEVEL
    factor = max(1, min(side, *image.size) // 16)
    light = np.log(np.asarray(image.reduce(factor), np.float32) + 8)
    detail = np.abs(np.diff(light, axis=1, prepend=light[:, :1])).mean(2)
    places = (np.array(windows) / factor).astype(int)
    merits = np.array([detail[y1 : y2 + 1, x1 : x2 + 1].mean() + 0.005 for x1, y1, x2, y2 in places])
    chosen = np.argsort(-merits * random.uniform(0.3, 1, len(merits)), kind="stable")[:count]
    more = []  # a small scene has fewer windows than are wanted
    for length in min(image.size) * random.uniform(0.3, 1, count - len(chosen)):
        corner = random.uniform(0, np.subtract(image.size, length))
        more.append(np.concatenate([corner, corner + length]))
    return [*(windows[index] for index in chosen), *more]


def _tile(image: Image.Image, window: np.ndarray, side: int) -> np.ndarray:
    """Where the window juts out, the image's edge is repeated."""
    step = (window[2] - window[0]) / side
    first = np.ceil(-window[:2] / step).clip(0, side - 1).astype(int)
    last = np.floor((image.size - window[:2]) / step + 1e-3).clip(first + 1, side).astype(int)
    region = np.concatenate([window[:2] + first * step, window[:2] + last * step]).clip(0, 2 * image.size)
    width, height = (last - first).tolist()
    part = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, tuple(region.tolist())))
    return np.pad(part, ((first[1], side - last[1]), (first[0], side - last[0]), (0, 0)), "edge")


def _listed(scene: Scene, window: np.ndarray, side: int, first: int) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that reach into a tile. If they are too many, one ignored box covers the smallest of them."""
    boxes = (scene.boxes - np.tile(window[:2], 2)) * side / (window[2] - window[0])
    rows = np.flatnonzero((boxes[:, 2:] > 0).all(1) & (boxes[:, :2] < side).all(1) & (scene.labels != EMPTY))
    rows = rows[
        np.lexsort((-(boxes[rows, 2:] - boxes[rows, :2]).prod(1), scene.labels[rows] == IGNORED, rows != first))
    ]
    listed, labels = np.tile(np.array([0, 0, 1, 1], np.float32), (BOXES, 1)), np.full(BOXES, EMPTY)
    listed[: len(rows)], labels[: len(rows)] = boxes[rows[:BOXES]], scene.labels[rows[:BOXES]]
    if len(rows) > BOXES:
        rest = boxes[rows[BOXES - 1 :]]
        listed[-1], labels[-1] = [*rest[:, :2].min(0), *rest[:, 2:].max(0)], IGNORED
    return listed, labels
