"""Everything that `tsr evaluate` finds out about a classifier on one set."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from tsr.analysis.intervals import Estimate, proportion
from tsr.analysis.robustness import Robustness
from tsr.analysis.scores import ClassScore, macro_f1, per_class
from tsr.data.lazy import Images
from tsr.inference.predictions import Predictions

FORMAT = 1
BINS = 10


class Bin(NamedTuple):
    confidence: float
    accuracy: float
    images: int


@dataclass(frozen=True)
class Evaluation:
    predictions: Predictions
    images: Images
    training_counts: np.ndarray | None
    robustness: list[Robustness]
    unknown: np.ndarray | None = None  # for photos: those answered so, which are mistakes whatever their first choice

    @cached_property
    def answers(self) -> np.ndarray:
        """The first choices, with -1 for unknown."""
        predicted = self.predictions.predicted
        return predicted if self.unknown is None else np.where(self.unknown, -1, predicted)

    @property
    def accuracy(self) -> Estimate:
        return proportion(int((self.answers == self.predictions.labels).sum()), len(self.predictions))

    @property
    def macro_f1(self) -> float:
        return macro_f1(self.predictions.labels, self.answers)

    @property
    def top5(self) -> float:
        return float((self.predictions.top(5) == self.predictions.labels[:, None]).any(1).mean())

    @property
    def classes(self) -> list[ClassScore]:
        return per_class(self.predictions, self.answers)

    @property
    def weakest(self) -> list[ClassScore]:
        """The classes that have mistakes, by recall. Of equals, the larger comes first."""
        imperfect = [score for score in self.classes if score.recall is not None and score.recall < 1]
        return sorted(imperfect, key=lambda score: (score.recall, -score.images))

    @property
    def mistakes(self) -> np.ndarray:
        """The rows that were wrong, the most confident first."""
        wrong = np.flatnonzero(self.answers != self.predictions.labels)
        return wrong[np.argsort(-self.predictions.confidence[wrong], kind="stable")]

    def behind_unknown(self, label: int) -> list[tuple[int, int]]:
        """The likeliest classes of this class's images that were answered unknown, with counts, the usual one first."""
        rows = (self.predictions.labels == label) & (self.answers < 0)
        return Counter(self.predictions.predicted[rows].tolist()).most_common()

    @property
    def calibration(self) -> list[Bin]:
        confidence, correct = self.predictions.confidence, self.predictions.correct
        bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
        members = [bins == number for number in np.unique(bins)]
        return [Bin(float(confidence[rows].mean()), float(correct[rows].mean()), int(rows.sum())) for rows in members]

    @property
    def calibration_error(self) -> float:
        return sum(abs(b.confidence - b.accuracy) * b.images for b in self.calibration) / len(self.predictions)

    @property
    def recall_by_size(self) -> list[tuple[int, float, ClassScore]]:
        """Training images and recall, for the classes that have both."""
        if self.training_counts is None:
            return []
        sizes = self.training_counts.tolist()
        return [(sizes[c.class_id], c.recall, c) for c in self.classes if c.recall is not None and sizes[c.class_id]]

    @property
    def size_correlation(self) -> tuple[float, float] | None:
        """Spearman's ρ between class size and recall, and its p-value."""
        sizes, recalls = [row[0] for row in self.recall_by_size], [row[1] for row in self.recall_by_size]
        if len(sizes) < 5 or len(set(sizes)) < 2 or len(set(recalls)) < 2:
            return None
        result = stats.spearmanr(sizes, recalls)
        return float(result.statistic), float(result.pvalue)

    def summary(self) -> dict[str, Any]:
        accuracy = self.accuracy
        return {
            "format": FORMAT,
            "images": len(self.predictions),
            "accuracy": accuracy.value,
            "accuracy_interval": [accuracy.low, accuracy.high],
            "macro_f1": self.macro_f1,
            "top5_accuracy": self.top5,
            "calibration_error": self.calibration_error,
            "size_recall_correlation": (found := self.size_correlation) and {"rho": found[0], "p": found[1]},
            "per_class": [asdict(score) for score in self.classes],
            "robustness": {
                result.name: [{"level": level, "accuracy": e.value} for level, e in result.accuracies.items()]
                for result in self.robustness
            },
        }
