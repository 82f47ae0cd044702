"""The signs that a data set leaves unlabelled. A trained model points them out, lest they be learnt as background."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from tsr.data.scenes import IGNORED, Scene, SceneSet, with_scenes
from tsr.inference.detection import Found
from tsr.signs import OUT_OF_CLASS
from tsr.tasks.detection.tiles import EMPTY
from tsr.transforms.boxes import areas, intersections

GTSDB_OTHERS = Path(__file__).with_name("gtsdb_others.csv")
DECOY = 0.25  # the score from which a false box is worth learning from
FOREIGN, ENOUGH = 0.1, 5  # a kind of sign is none of the classes if less than this share is labelled, of so many


def with_unlabelled(scenes: Sequence[Scene], detections: Sequence[Found], sure: float) -> list[Scene]:
    """A detection with a score of `sure` is added as an ignored box, since its label may just have been forgotten.

    But if the set hardly ever labels that kind of sign, it is added as out of class, and the classifier learns so.
    A detection with a lower score is added as background, which is then shown more often.
    """
    kinds = np.concatenate([found.class_ids.numpy() for found in detections])
    is_sign = np.concatenate([found.scores.numpy() for found in detections]) >= sure
    labelled = np.concatenate([_is_labelled(f.boxes, scene) for scene, f in zip(scenes, detections, strict=True)])
    seen, used = Counter(kinds[is_sign].tolist()), Counter(kinds[is_sign & labelled].tolist())
    foreign = [kind for kind, n in seen.items() if kind != OUT_OF_CLASS and n >= ENOUGH and used[kind] < FOREIGN * n]
    labels = np.select([~is_sign, np.isin(kinds, foreign)], [EMPTY, OUT_OF_CLASS], IGNORED)
    ends = np.cumsum([len(found.boxes) for found in detections])[:-1]
    return [
        scene._replace(
            boxes=np.concatenate([scene.boxes, found.boxes.numpy()[new]]), labels=np.append(scene.labels, own[new])
        )
        for scene, found, own, new in zip(
            scenes, detections, np.split(labels, ends), np.split(~labelled, ends), strict=True
        )
    ]


def with_gtsdb_others(signs: SceneSet) -> SceneSet:
    """GTSDB's scenes, with those of their unlabelled signs that are known."""
    rows = np.loadtxt(GTSDB_OTHERS, np.int64, delimiter=",")
    scenes = []
    for scene, file in zip(signs.scenes, signs.origins["file"].tolist(), strict=True):
        own = rows[rows[:, 0] == int(Path(file).stem)]
        boxes = np.concatenate([scene.boxes, own[:, 1:5]], dtype=np.float32)
        scenes.append(scene._replace(boxes=boxes, labels=np.append(scene.labels, own[:, 5])))
    return with_scenes(signs, scenes)


def _is_labelled(boxes: torch.Tensor, scene: Scene) -> np.ndarray:
    return (intersections(boxes[:, None], torch.from_numpy(scene.boxes)) > 0.5 * areas(boxes)[:, None]).any(1).numpy()
