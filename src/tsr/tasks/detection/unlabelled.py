"""The signs that a data set leaves unlabelled. A trained model points them out, lest they be learnt as background."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from tsr.data.scenes import IGNORED, OUT_OF_CLASS, Scene
from tsr.inference.detection import OTHER, Found
from tsr.transforms.boxes import areas, intersections

FOREIGN, ENOUGH = 0.1, 5  # a kind of sign is none of the classes if less than this share is labelled, of so many


def with_unlabelled(scenes: Sequence[Scene], detections: Sequence[Found]) -> list[Scene]:
    """Each unlabelled sign is added as an ignored box, since its label may just have been forgotten.

    But if the set hardly ever labels that kind of sign, it is added as out of class, and the classifier learns so.
    """
    labelled = [_is_labelled(found.boxes, scene) for scene, found in zip(scenes, detections, strict=True)]
    kinds = [found.class_ids.numpy() for found in detections]
    seen, used = (
        Counter(np.concatenate(kinds).tolist()),
        Counter(np.concatenate(kinds)[np.concatenate(labelled)].tolist()),
    )
    foreign = [
        kind for kind, count in seen.items() if kind != OTHER and count >= ENOUGH and used[kind] < FOREIGN * count
    ]
    return [
        scene._replace(
            boxes=np.concatenate([scene.boxes, found.boxes.numpy()[~known]]),
            labels=np.concatenate([scene.labels, np.where(np.isin(kind[~known], foreign), OUT_OF_CLASS, IGNORED)]),
        )
        for scene, found, kind, known in zip(scenes, detections, kinds, labelled, strict=True)
    ]


def _is_labelled(boxes: torch.Tensor, scene: Scene) -> np.ndarray:
    return (intersections(boxes[:, None], torch.from_numpy(scene.boxes)) > 0.5 * areas(boxes)[:, None]).any(1).numpy()
