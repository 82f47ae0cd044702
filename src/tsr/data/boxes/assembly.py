"""From annotations to sets of scenes: every box is checked and placed, and near-copies are joined."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from tsr.data.boxes import placing
from tsr.data.boxes.annotations import (
    FRACTIONS,
    MAX_BOXES,
    MAX_BOXES_IN_SCENE,
    MAX_CLASSES,
    Annotations,
    Labelled,
    refuse_faults,
)
from tsr.data.boxes.crops import cut_out
from tsr.data.boxes.thumbnails import Facts, read_thumbnails
from tsr.data.boxes.tracks import scene_tracks
from tsr.data.cache import cached_scenes, cached_splits
from tsr.data.lazy import select
from tsr.data.names import SPLIT_NAMES, class_identity
from tsr.data.readers.leftovers import left_out
from tsr.data.readers.tree import Tree
from tsr.data.scenes import IGNORED, Scene, SceneSet
from tsr.data.signset import Reading, Splits, origins_of
from tsr.errors import InputError, counted, listed


def load(tree: Tree, key: object, annotate: Callable[[], Annotations], scenes: bool, size: int, crop: bool) -> Splits:
    """The scenes, or else their signs, cut out. `key` holds all that the annotations depend on, beside the tree."""
    whole = "scenes", tree.state, key

    def read() -> Splits:
        return cached_scenes(whole, lambda: _assemble(tree, annotate()), {file.name: file for file in tree.files})

    return read() if scenes else cached_splits((whole, size, crop), lambda: cut_out(read(), size, crop))


def _assemble(tree: Tree, found: Annotations) -> Splits:
    images = sorted(found.images, key=lambda image: (list(SPLIT_NAMES).index(image.split), _in_order(image.image.name)))
    _require_few(images)
    refuse_faults(fault for image in images for fault in placing.faults(image, image.size))
    names, ids = _classes(found.classes, images)
    thumbnails, facts = read_thumbnails([image.image for image in images])
    refuse_faults(fault for image, known in zip(images, facts, strict=True) for fault in _misfits(image, known))
    scenes = [_scene(image, known, ids) for image, known in zip(images, facts, strict=True)]
    origins = origins_of(thumbnails, [image.image.name for image in images], [known.hash for known in facts])
    tracks = scene_tracks(origins, scenes, [known.size for known in facts], thumbnails)
    counts = Counter(image.split for image in images)
    ends = np.cumsum([counts[split] for split in SPLIT_NAMES]).tolist()
    train, val, test = (
        SceneSet.of(scenes[rows], select(thumbnails, rows), tracks[rows], names, origins[rows])
        for rows in map(slice, [0, *ends], ends, strict=False)
    )
    used = [*found.used, *(file for image in images for file in (image.image, image.source) if file)]
    reading = Reading(
        {split: listed(found.places[split], 3) for split in counts}, found.left_out | left_out(tree, used)
    )
    return Splits(train, val or None, test or None, (*found.notes, *_resized(images, facts)), reading)


def _in_order(name: str) -> tuple[str, str]:
    """frame9 comes before frame10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _require_few(images: list[Labelled]) -> None:
    for image in images:
        if len(image.marks) > MAX_BOXES_IN_SCENE:
            raise InputError(f"{image.source} gives {image.image.name} over {MAX_BOXES_IN_SCENE:,} boxes, the limit.")
    if sum(len(image.marks) for image in images) > MAX_BOXES:
        raise InputError(f"the data has over {MAX_BOXES:,} boxes, the limit. Choose a part with 'data.splits'.")


def _classes(declared: list[str], images: list[Labelled]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The names, and the id of each spelling. Without declared classes, each goes by its most frequent spelling."""
    spellings = Counter(mark.label for image in images for mark in image.marks if not mark.ignored)
    names: dict[object, str] = {}
    for name in declared or sorted((name for name, _ in spellings.most_common()), key=class_identity):
        names.setdefault(class_identity(name), " ".join(name.split()))
    if len(names) > MAX_CLASSES:
        raise InputError(f"the data has {len(names):,} classes, and the limit is {MAX_CLASSES:,}.")
    ids = {identity: index for index, identity in enumerate(names)}
    return tuple(names.values()), {name: ids[class_identity(name)] for name in spellings}


def _misfits(image: Labelled, facts: Facts) -> Iterator[tuple[Labelled, int, str]]:
    """What only the image's own size shows."""
    frame, turn = placing.frame_of(image, facts.size, facts.turn)
    if not image.size:
        yield from placing.faults(image, frame)
    elif image.marks and turn == 1 and frame != FRACTIONS and placing.is_sideways(frame, facts.size):
        sizes = f"{frame[0]:g}×{frame[1]:g}, and {image.image.name} is {facts.size[0]}×{facts.size[1]}"
        yield image, image.marks[0].place, f"the box is for an image of {sizes}, as if it had been turned since"


def _scene(image: Labelled, facts: Facts, ids: dict[str, int]) -> Scene:
    """A repeated box counts once. An ignored region may be empty, or outside the image, and then it is dropped."""
    marks = list({(mark.box, mark.label, mark.ignored): mark for mark in image.marks}.values())
    boxes = placing.placed(marks, *placing.frame_of(image, facts.size, facts.turn), facts.size)
    labels = np.array([IGNORED if mark.ignored else ids[mark.label] for mark in marks], np.int64)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return Scene(image.image, boxes[kept], labels[kept])


def _resized(images: list[Labelled], facts: list[Facts]) -> list[str]:
    names = [
        image.image.name
        for image, known in zip(images, facts, strict=True)
        if image.marks and image.size not in (None, FRACTIONS, known.size, known.size[::-1])
    ]
    note = f"the boxes of {counted(len(names), 'image')} were scaled, as their labels give another size"
    return [f"{note}: {listed(names, 3)}."] if names else []
