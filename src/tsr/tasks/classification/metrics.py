"""A classifier's scores: accuracy, macro-F1, the loss, and the torchmetrics metrics of the `metrics` section."""

import re
import warnings
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from tsr.analysis.jackknife import standard_error
from tsr.analysis.scores import macro_f1
from tsr.components import Spec, build_all
from tsr.errors import InputError, blame
from tsr.inference.predictions import Predictions
from tsr.targets import Kind

METRIC = Kind("a torchmetrics metric", ("torchmetrics.classification",), Metric, strict=True)
HIGHER_IS_BETTER = {"acc": True, "f1": True, "loss": False}


def build_metrics(section: Spec, classes: int) -> dict[str, Metric]:
    """By their names."""
    if "_target_" in section:
        raise InputError("'metrics' should give each metric a name, as in +metrics.NAME._target_=...")
    for name in section:
        if name in (*HIGHER_IS_BETTER, "images") or not re.fullmatch(r"\w+(?<!_se)", name, re.ASCII):
            raise InputError(f"'metrics.{name}' needs another name: of letters, digits and _, and none that tsr logs.")
    usual = {"task": "multiclass", "num_classes": classes}
    built = build_all(section, METRIC, "metrics", usual, classes=classes)
    return {key.removeprefix("metrics."): metric for key, metric in built.items()}


def feed(metrics: Mapping[str, Metric], probabilities: Tensor, labels: Tensor) -> None:
    for name, metric in metrics.items():
        with blame(f"metrics.{name}", "fails on probabilities and labels"):
            metric.update(probabilities.cpu(), labels.cpu())


def read(metrics: Mapping[str, Metric]) -> dict[str, float]:
    """The value of each over all that it was fed, which it then forgets."""
    values = {}
    for name, metric in metrics.items():
        with blame(f"metrics.{name}", "should compute one number"), warnings.catch_warnings(action="ignore"):
            values[name] = float(metric.compute())
        metric.reset()
    return values


def final_scores(predictions: Predictions, metrics: Mapping[str, Metric], with_error: str | None) -> dict[str, float]:
    """`with_error` names the score that also gets its standard error, on which verdicts rest."""
    predicted, everything = predictions.predicted, np.arange(len(predictions))
    # An image of a class that the model lacks is a mistake in accuracy and F1. Other metrics have no place for it.
    known = predictions.labels < predictions.probabilities.shape[1]

    def score(name: str, rows: np.ndarray) -> float:
        if name == "f1":
            return macro_f1(predictions.labels[rows], predicted[rows])
        rows = rows[known[rows]]
        probabilities, labels = predictions.probabilities[rows], predictions.labels[rows]
        if name == "loss":
            return Predictions(probabilities, labels, predictions.class_names).loss
        feed({name: metrics[name]}, torch.from_numpy(probabilities), torch.from_numpy(labels))
        return read({name: metrics[name]})[name]

    scores = {"acc": predictions.accuracy, "loss": predictions.loss}
    scores |= {name: score(name, everything) for name in ("f1", *metrics)}
    if with_error:
        scores[f"{with_error}_se"] = standard_error(lambda rows: score(with_error, rows), predictions.labels)
    return scores
