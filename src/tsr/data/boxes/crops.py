"""The signs of a set of scenes, cut out for a classifier."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from PIL import Image

from tsr.data.images import Box, fit
from tsr.data.mapped import stacked
from tsr.data.scenes import Scene, SceneSet
from tsr.data.signset import SignSet, Splits, origins_of, short_hash
from tsr.errors import InputError
from tsr.processes import map_on_cores
from tsr.progress import Bar
from tsr.signs import USUAL_MARGIN

CHUNK = 16


def cut_out(splits: Splits, size: int, crop: bool) -> Splits:
    """Each sign keeps its scene's track, so all the signs of a scene and of its near-copies stay in one split."""
    whole = cast(SceneSet, splits.everything())
    if not whole.class_counts.any():
        raise InputError("the data has no box to cut out. Check that its label files are there, and are not empty.")
    rows = np.repeat(np.arange(len(whole)), [len(scene.labels) for scene in whole.scenes])
    boxes = np.concatenate([scene.boxes for scene in whole.scenes])
    rows, boxes, labels = (values[whole.box_labels >= 0] for values in (rows, boxes, whole.box_labels))
    places = [" [{:g} {:g} {:g} {:g}]".format(*box) for box in boxes.tolist()]
    files = [name + place for name, place in zip(whole.origins["file"][rows], places, strict=True)]
    sources = [
        short_hash(f"{h}{place}".encode()) for h, place in zip(whole.origins["source"][rows], places, strict=True)
    ]
    with Bar("cutting out signs", len(whole)) as bar:
        images = stacked(_pieces(whole.scenes, size, 0 if crop else USUAL_MARGIN, bar), len(labels))
    signs = SignSet(images, labels, whole.tracks[rows], whole.class_names, origins_of(images, files, sources))
    # A split is stratified by each track's first sign, which is to be its rarest.
    order = np.lexsort((whole.class_counts[labels], signs.tracks))
    split_of = np.repeat(list(splits.present()), list(map(len, splits.present().values())))[rows]
    train, val, test = (signs[order[split_of[order] == name]] for name in ("train", "val", "test"))
    blank = np.delete(whole.origins["file"], rows).tolist()
    left_out = splits.reading.left_out | ({"scenes without a sign": blank} if blank else {})
    hint = "the boxes of {} (experiment=detection learns from the whole scenes)"
    origin = {name: hint.format(at) if name == "train" else at for name, at in splits.reading.places.items()}
    reading = replace(splits.reading, places=origin, left_out=left_out)
    return Splits(train, val or None, test or None, splits.notes, reading)


def _pieces(scenes: tuple[Scene, ...], size: int, margin: float, bar: Bar) -> Iterator[np.ndarray]:
    for done, signs in enumerate(map_on_cores(partial(_cut, size=size, margin=margin), scenes, CHUNK)):
        bar.update(done)
        yield from (sign[None] for sign in signs)


def _cut(scene: Scene, size: int, margin: float) -> list[np.ndarray]:
    if not (boxes := scene.boxes[scene.labels >= 0].tolist()):
        return []
    image = Image.fromarray(scene.pixels())
    return [fit(image, size, _whole_pixels(Box(*box).widened(margin), *image.size)) for box in boxes]


def _whole_pixels(box: Box, width: int, height: int) -> Box:
    """At least one, however thin the box is."""
    left, top = min(max(round(box.x1), 0), width - 1), min(max(round(box.y1), 0), height - 1)
    return Box(left, top, max(round(box.x2), left + 1), max(round(box.y2), top + 1))
