"""Whole scenes, with a box around each sign."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tsr.data.lazy import Images
from tsr.data.photos import read_photo
from tsr.data.readers.tree import File
from tsr.data.signset import SignSet
from tsr.signs import OUT_OF_CLASS

IGNORED = -2  # the label of a region that is neither learnt nor scored, such as COCO's crowds
THUMBNAIL = 32
NO_SIGN, RARE_SIGNS = -1, -2  # the strata that are no class
# A share of each stratum is held out, rounded up. Many small strata would send far more than that to validation.
LEAST_TRACKS = 10
Picture = File | Callable[[], np.ndarray]


class Scene(NamedTuple):
    """Its pixels are read or drawn when they are needed. `boxes` (N, 4) are x1, y1, x2, y2 in the upright image."""

    picture: Picture
    boxes: np.ndarray
    labels: np.ndarray

    def pixels(self) -> np.ndarray:
        """uint8 RGB, at full size."""
        return self.picture() if callable(self.picture) else np.asarray(read_photo(self.picture, at_least=2**30).image)


@dataclass(frozen=True, eq=False)
class SceneSet(SignSet):
    """One split, with a row for each scene. `images` are thumbnails, and a track joins the near-copies of a scene.

    `labels` serve only to stratify a split: they hold the track's rarest class, RARE_SIGNS or NO_SIGN.
    """

    scenes: tuple[Scene, ...] = ()

    @classmethod
    def of(
        cls, scenes: Sequence[Scene], thumbnails: Images, tracks: np.ndarray, class_names: tuple[str, ...],
        origins: np.ndarray,
    ) -> SceneSet:  # fmt: skip
        return cls(thumbnails, _strata(scenes, tracks), tracks, class_names, origins, tuple(scenes))

    def __getitem__(self, rows: np.ndarray | slice) -> SceneSet:
        return with_scenes(super().__getitem__(rows), [self.scenes[row] for row in np.arange(len(self))[rows].tolist()])

    def __add__(self, other: SignSet) -> SceneSet:
        if not isinstance(other, SceneSet):
            return NotImplemented
        return with_scenes(super().__add__(other), self.scenes + other.scenes)

    def with_classes(self, kept: np.ndarray) -> SceneSet:
        """Every scene stays, and the signs of other classes become OUT_OF_CLASS."""
        ids = np.where(kept, np.cumsum(kept) - 1, OUT_OF_CLASS)
        of_boxes = np.append(ids, [IGNORED, OUT_OF_CLASS])  # negative labels count from the end, and so stay
        of_rows = np.append(np.where(kept, ids, RARE_SIGNS), [RARE_SIGNS, NO_SIGN])
        scenes = tuple(scene._replace(labels=of_boxes[scene.labels]) for scene in self.scenes)
        return replace(self, labels=of_rows[self.labels], class_names=self._names(kept), scenes=scenes)

    @cached_property
    def box_labels(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(scene.labels for scene in self.scenes)])

    @property
    def class_counts(self) -> np.ndarray:
        """Of boxes."""
        return np.bincount(self.box_labels[self.box_labels >= 0], minlength=len(self.class_names))

    @cached_property
    def fingerprint(self) -> str:
        """Without the strata, which change when other scenes are added to the data."""
        content = self.class_names, self._rows(), self.origins["pixels"].tolist()
        return hashlib.sha256(repr(content).encode()).hexdigest()[:16]

    @property
    def source_fingerprint(self) -> str:
        return hashlib.sha256(repr(sorted(self._rows())).encode()).hexdigest()[:16]

    def _rows(self) -> list[tuple[int, str]]:
        marks = (scene.boxes.astype("<f4").tobytes() + scene.labels.astype("<i8").tobytes() for scene in self.scenes)
        hashes = (hashlib.sha256(content).hexdigest()[:16] for content in marks)
        return list(zip(self.origins["source"].tolist(), hashes, strict=True))


def with_scenes(rows: SignSet, scenes: Sequence[Scene]) -> SceneSet:
    return SceneSet(rows.images, rows.labels, rows.tracks, rows.class_names, rows.origins, tuple(scenes))


def _strata(scenes: Sequence[Scene], tracks: np.ndarray) -> np.ndarray:
    shown: dict[int, set[int]] = defaultdict(set)
    for scene, track in zip(scenes, tracks.tolist(), strict=True):
        shown[track].update(label for label in scene.labels.tolist() if label >= 0)
    counts = Counter(label for labels in shown.values() for label in labels)
    rarest = {track: min(sorted(labels), key=counts.__getitem__, default=NO_SIGN) for track, labels in shown.items()}
    small = {label for label, size in Counter(rarest.values()).items() if size < LEAST_TRACKS} - {NO_SIGN}
    return np.array([RARE_SIGNS if rarest[track] in small else rarest[track] for track in tracks.tolist()], np.int64)
