"""A detector's answers beside the true boxes: which match, and COCO's average precision."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster

from tsr.analysis.tables import to_csv
from tsr.data.scenes import IGNORED, Scene
from tsr.inference.detection import MOST, Detector, Found
from tsr.inference.signs import MIN_SCORE
from tsr.inference.threads import in_threads
from tsr.progress import Bar
from tsr.signs import CATEGORIES, CLASS_NAMES
from tsr.transforms.boxes import areas, intersections, overlaps

LOWEST = 0.01  # the score down to which detections count towards average precision
SIZES = (0, 24, 48, 96, math.inf)  # pixels: the square root of a box's area
OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)


class Answers(NamedTuple):
    """The signs that were found and named in one scene, the likeliest first."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    matches: np.ndarray  # the row of the true box that each one is, or -1

    @classmethod
    def of(cls, found: Found, scene: Scene, labels: np.ndarray | None = None) -> Self:
        """`labels` has the data's label for each of the model's class ids, and -1 for a class that is not scored.

        As in COCO, an answer matches the best free box of its class that it overlaps by half. One that matches none
        and lies in an ignored region is dropped.
        """
        boxes, ids, true = found.boxes.cpu(), found.class_ids.cpu().numpy(), torch.from_numpy(scene.boxes)
        ids = ids if labels is None else np.where(ids >= 0, labels[ids], -1)
        fits = overlaps(boxes[:, None], true).numpy() * (ids[:, None] == scene.labels)
        matches = np.full(len(ids), -1)
        for row in np.flatnonzero(ids >= 0):
            if fits[row].max(initial=0) >= 0.5:
                matches[row] = fits[row].argmax()
                fits[:, matches[row]] = 0
        within = (intersections(boxes[:, None], true) >= 0.5 * areas(boxes)[:, None]).numpy()
        kept = (ids >= 0) & ((matches >= 0) | ~within[:, scene.labels == IGNORED].any(1))
        return cls(boxes.numpy()[kept], ids[kept], found.scores.cpu().numpy()[kept], matches[kept])


def answers_for(
    detector: Detector, scenes: Sequence[Scene], labels: np.ndarray | None = None, progress: str = ""
) -> list[Answers]:
    """With every score that counts towards average precision."""
    answers: list[Answers] = []
    with Bar(progress, len(scenes)) if progress else nullcontext() as bar:
        for some in in_threads(
            lambda scene: Answers.of(detector.search(scene.pixels(), LOWEST), scene, labels), scenes
        ):
            answers.append(some)
            if bar:
                bar.update(len(answers))
    return answers


class Counts(NamedTuple):
    signs: int
    found: int  # and named right
    false_boxes: int


@dataclass(frozen=True)
class Detections:
    scenes: Sequence[Scene]
    answers: Sequence[Answers]
    classes: int

    def __getitem__(self, rows: np.ndarray) -> Detections:
        return Detections([self.scenes[row] for row in rows], [self.answers[row] for row in rows], self.classes)

    def counts(self, min_score: float) -> Counts:
        matches = np.concatenate([answers.matches[answers.scores >= min_score] for answers in self.answers])
        return Counts(self.signs, int((matches >= 0).sum()), int((matches < 0).sum()))

    @property
    def signs(self) -> int:
        return sum(int((scene.labels >= 0).sum()) for scene in self.scenes)

    @property
    def loss(self) -> float:
        """The cross-entropy of the scores, for each true sign. One that was missed counts with the lowest score."""
        scores = np.concatenate([np.where(a.matches >= 0, a.scores, 1 - a.scores) for a in self.answers])
        missed = self.signs - self.counts(0).found
        return float(-np.log(scores.clip(LOWEST)).sum() - missed * math.log(LOWEST)) / max(self.signs, 1)

    @cached_property
    def precisions(self) -> np.ndarray:
        """By overlap, recall, class and size, where the first size is any. NaN where there is no true box."""
        return self._precisions(OVERLAPS, [(0, math.inf), *pairwise(SIZES)])

    def score(self, name: str) -> float:
        """`map50`, `map` or `loss`, computed with no more than it needs."""
        if name == "loss":
            return self.loss
        return mean(self._precisions(OVERLAPS if name == "map" else OVERLAPS[:1], [(0, math.inf)]))

    def scores(self) -> dict[str, float]:
        any_size = self.precisions[..., 0]
        return {"map50": mean(any_size[0]), "map": mean(any_size), "loss": self.loss}

    def _precisions(self, least_overlaps: np.ndarray, sizes: list[tuple[float, float]]) -> np.ndarray:
        truth = self._as_coco([(s.boxes[s.labels >= 0], s.labels[s.labels >= 0], None) for s in self.scenes])
        found = self._as_coco([(answers.boxes, answers.labels, answers.scores) for answers in self.answers])
        evaluation = COCOeval_faster(truth, found, "bbox", print_function=lambda *_, **__: None)
        settings = evaluation.params
        settings.iouThrs, settings.recThrs, settings.maxDets = least_overlaps, RECALLS, [MOST]
        settings.areaRng = [[low**2, min(high**2, 1e12)] for low, high in sizes]
        settings.areaRngLbl = list(map(str, sizes))
        evaluation.evaluate()
        evaluation.accumulate()
        precisions = np.asarray(evaluation.eval["precision"])[..., 0]
        return np.where(precisions < 0, np.nan, precisions)

    def _as_coco(self, lists: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]) -> Any:
        annotations: list[dict[str, Any]] = []
        for image, (boxes, labels, scores) in enumerate(lists):
            for row, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
                annotations.append({
                    "id": len(annotations) + 1, "image_id": image, "category_id": int(labels[row]), "iscrowd": 0,
                    "bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1),
                    "score": 1.0 if scores is None else float(scores[row]),
                })  # fmt: skip
        images, classes = ([{"id": id} for id in range(count)] for count in (len(lists), self.classes))
        return COCO({"images": images, "categories": classes, "annotations": annotations})


def mean(precisions: np.ndarray) -> float:
    """Over what has true boxes."""
    return math.nan if np.isnan(precisions).all() else float(np.nanmean(precisions))


def per_class(detections: Detections, names: Sequence[str]) -> list[dict[str, Any]]:
    """The counts are at the default score. A class without a true box has no average precision."""
    sure = [(a.labels[a.scores >= MIN_SCORE], a.matches[a.scores >= MIN_SCORE] >= 0) for a in detections.answers]
    labels, right = map(np.concatenate, zip(*sure, strict=True))
    true = np.concatenate([scene.labels for scene in detections.scenes])
    signs, found, false = (
        np.bincount(some, minlength=len(names)) for some in (true[true >= 0], labels[right], labels[~right])
    )
    return [
        {"class_id": id, "name": name, "signs": int(signs[id]), "found": int(found[id]), "false_boxes": int(false[id])}
        | {"ap50": mean(detections.precisions[0, :, id, 0]) if signs[id] else None}
        | {"ap": mean(detections.precisions[:, :, id, 0]) if signs[id] else None}
        for id, name in enumerate(names)
    ]


def by_size(detections: Detections) -> list[dict[str, Any]]:
    boxes = np.concatenate([scene.boxes[scene.labels >= 0] for scene in detections.scenes])
    counts, _ = np.histogram(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)), SIZES)
    return [
        {"from": SIZES[size], "signs": count}
        | {"map50": mean(detections.precisions[0, ..., size + 1]) if count else None}
        | {"map": mean(detections.precisions[..., size + 1]) if count else None}
        for size, count in enumerate(counts.tolist())
    ]


def by_category(detections: Detections) -> dict[str, float]:
    """For GTSRB's classes: AP50 if a sign need only be put in the right one of GTSDB's broad categories."""
    categories = np.full(len(CLASS_NAMES) + 2, -1)  # negative labels count from the end, and have none
    for number, classes in enumerate(CATEGORIES.values()):
        categories[list(classes)] = number
    scenes = [scene._replace(labels=categories[scene.labels]) for scene in detections.scenes]
    answers = [
        Answers(*(part[categories[some.labels] >= 0] for part in some._replace(labels=categories[some.labels])))
        for some in detections.answers
    ]
    precisions = Detections(scenes, answers, len(CATEGORIES)).precisions[0, :, :, 0]
    return {name: ap for number, name in enumerate(CATEGORIES) if not math.isnan(ap := mean(precisions[:, number]))}


def per_class_csv(detections: Detections, names: Sequence[str]) -> str:
    return to_csv(per_class(detections, names))
