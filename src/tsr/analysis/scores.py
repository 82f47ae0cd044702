"""Scores of one set of predictions."""

from dataclasses import dataclass

import numpy as np

from tsr.analysis.tables import to_csv
from tsr.inference.predictions import Predictions


@dataclass(frozen=True)
class ClassScore:
    """Precision is None for a class that was never predicted, and recall for one that has no images."""

    class_id: int
    name: str
    images: int
    precision: float | None
    recall: float | None
    f1: float | None


def confusion_matrix(predictions: Predictions) -> np.ndarray:
    """Counts by true class (rows) and predicted class."""
    classes = len(predictions.class_names)
    return np.bincount(predictions.labels * classes + predictions.predicted, minlength=classes**2).reshape(classes, -1)


def macro_f1(labels: np.ndarray, predicted: np.ndarray) -> float:
    """The mean F1 of the classes that occur in either. A prediction of -1 names no class, and is a miss."""
    occurrences = np.bincount(np.concatenate([labels, predicted[predicted >= 0]]))
    right = np.bincount(labels[labels == predicted], minlength=len(occurrences))
    return float(np.mean(2 * right[occurrences > 0] / occurrences[occurrences > 0]))


def per_class(predictions: Predictions, answers: np.ndarray | None = None) -> list[ClassScore]:
    """`answers` stand in for the first choices, and -1 among them names no class."""
    labels, answers = predictions.labels, predictions.predicted if answers is None else answers
    groups = (labels[labels == answers], labels, answers[answers >= 0])
    right, true, claimed = (np.bincount(group, minlength=len(predictions.class_names)).tolist() for group in groups)
    return [
        ClassScore(
            i,
            name,
            true[i],
            _ratio(right[i], claimed[i]),
            _ratio(right[i], true[i]),
            _ratio(2 * right[i], true[i] + claimed[i]),
        )
        for i, name in enumerate(predictions.class_names)
    ]


def per_class_csv(predictions: Predictions, answers: np.ndarray | None = None) -> str:
    return to_csv([vars(score) for score in per_class(predictions, answers)])


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
