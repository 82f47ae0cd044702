"""What a classifier made of a labelled set. Every score and figure is computed from this."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from tsr.errors import require_format

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Predictions:
    probabilities: np.ndarray  # (images, the model's classes)
    labels: np.ndarray
    class_names: tuple[str, ...]  # the model's, and then any that only the images have

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(1)

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.labels

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def loss(self) -> float:
        """Over the images whose class the model has."""
        rows = np.flatnonzero(self.labels < self.probabilities.shape[1])
        truth = self.probabilities[rows, self.labels[rows]].astype(float)
        return float(-np.log(truth.clip(1e-30)).mean())

    def top(self, count: int) -> np.ndarray:
        """Class ids for each image, the most likely first."""
        return np.argsort(-self.probabilities, axis=1, kind="stable")[:, :count]

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, format=FORMAT, probabilities=self.probabilities, labels=self.labels, names=self.class_names)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as stored:
            require_format(stored["format"].item(), FORMAT, "the predictions file")
            return cls(stored["probabilities"], stored["labels"], tuple(stored["names"].tolist()))
