"""A model's mistakes: which to look at, and the lists of them and of suspect labels."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tsr.analysis.distinct import Frame, has_tracks, one_per_sign
from tsr.analysis.evaluation import Evaluation
from tsr.analysis.label_check import LabelCheck
from tsr.analysis.photos import PhotoScores
from tsr.analysis.scores import ClassScore
from tsr.analysis.tables import inert
from tsr.data.signset import SignSet

MISTAKES, SUSPECTS = "mistakes.csv", "suspect_labels.csv"
MISTAKE_COLUMNS = ("file", "label", "prediction", "confidence", "label_id", "prediction_id")
SUSPECT_COLUMNS = ("rank", "file", "split", "label", "suggestion", "margin", "likely_wrong")
UNKNOWN = "unknown"
WORST_CLASSES, SIGNS_PER_CLASS, OTHER_CLASSES = 5, 8, 12


class WorstClass(NamedTuple):
    score: ClassScore
    taken_for: list[tuple[int, int]]  # each wrong answer with its count, the most frequent first
    pictured: list[Frame]
    behind_unknown: list[tuple[int, int]]  # likewise the likeliest classes, where the answer was unknown


class Selection(NamedTuple):
    worst: list[WorstClass]
    others: list[int]  # the most confident mistake in each of some other classes
    tracked: bool  # whether the data says which images show one sign

    @property
    def rows(self) -> list[int]:
        return [frame.row for worst in self.worst for frame in worst.pictured] + self.others


def select(evaluation: Evaluation, signs: SignSet, guessed_tracks: bool = False) -> Selection:
    mistakes = evaluation.mistakes
    labels, scores = signs.labels[mistakes], evaluation.weakest[:WORST_CLASSES]
    worst = []
    for score in scores:
        rows = mistakes[labels == score.class_id]
        answers = Counter(evaluation.answers[rows].tolist()).most_common()
        pictured = one_per_sign(signs, rows, SIGNS_PER_CLASS, guessed_tracks)
        worst.append(WorstClass(score, answers, pictured, evaluation.behind_unknown(score.class_id)))
    firsts = np.sort(np.unique(labels, return_index=True)[1])
    others = firsts[~np.isin(labels[firsts], [score.class_id for score in scores])]
    return Selection(worst, mistakes[others[:OTHER_CLASSES]].tolist(), has_tracks(signs) and not guessed_tracks)


def mistakes_csv(evaluation: Evaluation, signs: SignSet) -> bytes:
    rows, predictions = evaluation.mistakes, evaluation.predictions
    columns = signs.origins["file"], signs.labels, evaluation.answers, predictions.confidence
    return _mistakes(zip(*(column[rows].tolist() for column in columns), strict=True), signs.class_names)


def photo_mistakes_csv(scores: PhotoScores, names: Sequence[str]) -> bytes:
    """Also those of signs outside the model's classes."""
    wrong = [(r.file, r.truth, r.answer, r.recognition.top[0].probability) for r in scores.results if not r.right]
    return _mistakes(sorted(wrong, key=lambda mistake: -mistake[3]), names)


def suspects_csv(check: LabelCheck) -> bytes:
    signs, names, likely = check.signs, check.signs.class_names, len(check.likely_wrong)
    columns = signs.origins["file"], check.splits, signs.labels, check.suggested, check.margins
    ranked = zip(*(column[check.ranked].tolist() for column in columns), strict=True)
    rows = (
        (rank, file, split, names[label], names[other], None if np.isnan(margin) else round(margin, 4), rank <= likely)
        for rank, (file, split, label, other, margin) in enumerate(ranked, 1)
    )
    return _csv(SUSPECT_COLUMNS, rows)


def _mistakes(mistakes: Iterable[tuple[str, int, int, float]], class_names: Sequence[str]) -> bytes:
    names = (*class_names, UNKNOWN)  # the id -1
    rows = (
        (file, names[label], names[answer], round(confidence, 6), label, answer)
        for file, label, answer, confidence in mistakes
    )
    return _csv(MISTAKE_COLUMNS, rows)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """With a header even if there is no row. A file name need not be valid Unicode."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(inert, row) for row in rows)
    return buffer.getvalue().encode(errors="backslashreplace")
