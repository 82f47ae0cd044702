"""Examining a run's model on its own held-out data, or on any other."""

import csv
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tsr.analysis.evaluation import Evaluation
from tsr.analysis.robustness import robustness
from tsr.analysis.scores import per_class_csv
from tsr.data.cache import preprocessed
from tsr.data.folder import class_identity
from tsr.data.signset import SignSet
from tsr.errors import InputError, suggest
from tsr.figures.evaluation import evaluation_page
from tsr.inference.classifier import Classifier
from tsr.runs.artifacts import CLASS_COUNTS, CONFIG, MODEL
from tsr.runs.compose import Composer
from tsr.runs.config import RunConfig
from tsr.runs.datasets import load_source, load_splits
from tsr.runs.overrides import key_of
from tsr.runs.reproduce import with_overrides
from tsr.tracking.run import Run
from tsr.training.hardware import set_up_process

log = logging.getLogger(__name__)
NO_CLASS = "-1"


@dataclass(frozen=True)
class Examined:
    name: str  # its folder among the run's artifacts, and the prefix of its metrics
    evaluation: Evaluation
    files: dict[str, str | bytes]

    def attach(self, run: Run) -> None:
        for file, content in self.files.items():
            run.save(f"{self.name}/{file}", content)
        summary = self.evaluation.summary()
        run.log_once({f"{self.name}/{key}": summary[key] for key in ("accuracy", "top5_accuracy", "calibration_error")})


def evaluate(run: Run, overrides: Sequence[str], composer: Composer, split: str | None = None) -> Examined:
    for key in map(key_of, overrides):
        if key.partition(".")[0] != "data" or key == "data.size":
            raise InputError(f"'{key}' belongs to the trained model. evaluate takes data= and data.* overrides only.")
    classifier = Classifier.from_bytes(run.read(MODEL), f"the model of run {run.record.short_id}")
    saved = RunConfig.from_yaml(run.read(CONFIG), CONFIG)
    config = with_overrides(saved, overrides, composer)
    set_up_process("cpu", int(saved.trainer.threads))
    if split is None and not overrides and not saved.trainer.test and "test_acc" not in run.record.metrics:
        log.info("the run left its test set unscored, so this is the validation set. --split test scores it.")
        split = "val"
    split, signs = (split, _named(config, split)) if split else _held_out(config, saved)
    signs = _in_classes(signs, classifier.class_names)
    counts = np.array([int(row["images"]) for row in csv.DictReader(run.read(CLASS_COUNTS).decode().splitlines(True))])
    predictions = classifier.score(preprocessed(signs, classifier.preprocessing))
    evaluation = Evaluation(predictions, signs.images, counts, robustness(classifier, signs))
    source = Path(config.data.root).stem if config.data.root else str(config.choices.get("data"))
    name = f"{re.sub('[^A-Za-z0-9]+', '-', source)[:40]}-{signs.fingerprint[:8]}".strip("-") if overrides else split
    page = evaluation_page(f"Run {run.record.short_id}, {run.record.name}, on {source}: {split}", evaluation)
    tables = {"per_class.csv": per_class_csv(predictions), "scores.json": json.dumps(evaluation.summary(), indent=2)}
    return Examined(f"evaluation/{name}", evaluation, {**page.files("index.html"), **tables})


def _named(config: RunConfig, split: str) -> SignSet:
    if (signs := getattr(load_source(config.data) if split == "test" else load_splits(config.data), split)) is None:
        raise InputError(f"this data has no {split} split. Choose another with --split.")
    return signs


def _held_out(config: RunConfig, saved: RunConfig) -> tuple[str, SignSet]:
    """The test set. Without one: the validation set of the run's own data, and all of any other."""
    source = load_source(config.data)
    if source.test:
        return "test", source.test
    if config.data.root != saved.data.root and not _is_own(config, saved):
        return "all images", source.train + source.val if source.val else source.train
    if (val := load_splits(config.data).val) is None:
        raise InputError("the run trained on all its data. Name other data with data=folder data.root=.")
    log.warning("the data has no test set, so this is the validation set, on which the run chose its weights.")
    return "val", val


def _is_own(config: RunConfig, saved: RunConfig) -> bool:
    try:
        return load_splits(config.data).fingerprint == saved.data.fingerprint
    except InputError:  # too small to split, so nothing was trained on it
        return False


def _in_classes(signs: SignSet, names: tuple[str, ...]) -> SignSet:
    """Relabel with the model's ids. Classes match by name, or else a number is taken for an id."""
    ids = {class_identity(name): index for index, name in enumerate(names)}
    if not any(map(str.isdecimal, names)):
        ids |= {class_identity(str(index)): index for index in range(len(names))}
    for name in (signs.class_names[label] for label in np.unique(signs.labels)):
        if class_identity(name) not in ids and name != NO_CLASS:
            raise InputError(f"the data has a class '{name}', and the model does not. {suggest(name, names)}")
    mapping = np.array([ids.get(class_identity(name), -1) for name in signs.class_names])
    labels = mapping[signs.labels]
    if outside := int((labels < 0).sum()):
        if outside == len(labels):
            raise InputError(f"every image is labelled {NO_CLASS}, outside the model's classes, so none can be scored.")
        log.warning("left out %d images labelled %s, outside the model's classes.", outside, NO_CLASS)
    return SignSet(signs.images, labels, signs.tracks, names)[labels >= 0]
