"""The signs that a detector misses, and the boxes that it makes up."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch

from tsr.analysis.detections import Detections
from tsr.analysis.tables import to_csv
from tsr.inference.signs import MIN_SCORE
from tsr.transforms.boxes import overlaps

COLUMNS = ("file", "kind", "x1", "y1", "x2", "y2", "class", "score", "note")


class Mistake(NamedTuple):
    kind: Literal["missed", "false box"]
    scene: int
    box: np.ndarray
    label: int
    score: float | None
    note: str


def mistakes_of(detections: Detections, names: Sequence[str]) -> list[Mistake]:
    """At the default score. The largest missed signs come first, and then the surest false boxes."""
    missed, false = [], []
    for row, (scene, answers) in enumerate(zip(detections.scenes, detections.answers, strict=True)):
        fits = overlaps(torch.from_numpy(answers.boxes)[:, None], torch.from_numpy(scene.boxes)).numpy()
        near, sure = (fits >= 0.3) & (scene.labels >= 0), answers.scores >= MIN_SCORE
        for sign in np.setdiff1d(np.flatnonzero(scene.labels >= 0), answers.matches[sure]):
            note, score = "not found, or called unknown", None
            for answer in np.flatnonzero(near[:, sign])[:1]:
                score, label = float(answers.scores[answer]), answers.labels[answer]
                note = "found, with a low score" if answers.matches[answer] == sign else "its box is off"
                note = note if label == scene.labels[sign] else f"taken for {names[label]}"
            missed.append(Mistake("missed", row, scene.boxes[sign], int(scene.labels[sign]), score, note))
        for answer in np.flatnonzero(sure & (answers.matches < 0)):
            there = scene.labels[near[answer]]
            note = f"the label there is {names[there[0]]}" if len(there) else "nothing is labelled there"
            label, score = int(answers.labels[answer]), float(answers.scores[answer])
            false.append(Mistake("false box", row, answers.boxes[answer], label, score, note))
    return sorted(missed, key=lambda m: -(m.box[2:] - m.box[:2]).prod()) + sorted(false, key=lambda m: -(m.score or 0))


def mistakes_csv(mistakes: Sequence[Mistake], files: Sequence[str], names: Sequence[str]) -> str:
    rows = [
        (
            files[m.scene],
            m.kind,
            *np.rint(m.box).astype(int).tolist(),
            names[m.label],
            m.score and round(m.score, 4),
            m.note,
        )
        for m in mistakes
    ]
    return to_csv([dict(zip(COLUMNS, row, strict=True)) for row in rows]) if rows else ",".join(COLUMNS) + "\n"
