"""Examining a model on its run's held-out data, on other data, or on a folder of photos."""

import csv
import hashlib
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tsr.analysis.evaluation import FORMAT, Evaluation
from tsr.analysis.photos import PhotoScores, score_photos
from tsr.analysis.robustness import robustness
from tsr.analysis.scores import per_class_csv
from tsr.data.cache import preprocessed
from tsr.data.folder import list_examples, model_ids
from tsr.data.signset import SignSet
from tsr.errors import InputError
from tsr.figures.evaluation import add_evaluation
from tsr.figures.page import Page
from tsr.figures.photos import add_photos
from tsr.inference.classifier import Classifier
from tsr.inference.recogniser import Recogniser
from tsr.runs.artifacts import CLASS_COUNTS, CONFIG
from tsr.runs.compose import Composer
from tsr.runs.config import RunConfig
from tsr.runs.datasets import load_source, load_splits
from tsr.runs.overrides import key_of
from tsr.runs.reproduce import with_overrides
from tsr.tracking.run import Run
from tsr.training.hardware import set_up_process

log = logging.getLogger(__name__)
METRICS = ("accuracy", "top5_accuracy", "calibration_error")


@dataclass(frozen=True)
class Examined:
    name: str  # its folder among the run's artifacts, and the prefix of its metrics
    title: str
    class_names: tuple[str, ...]
    evaluation: Evaluation | None  # of the images that are in the model's classes
    photos: PhotoScores | None

    def summary(self) -> dict[str, Any]:
        photos = {"photos": self.photos.summary()} if self.photos else {}
        return {"format": FORMAT, **(self.evaluation.summary() if self.evaluation else {}), **photos}

    def files(self) -> dict[str, str | bytes]:
        page, tables = Page(self.title), {"scores.json": json.dumps(self.summary(), indent=2)}
        if self.photos:
            add_photos(page, self.photos, self.class_names)
            tables["photos.csv"] = self.photos.to_csv()
        if self.evaluation:
            add_evaluation(page, self.evaluation)
            tables["per_class.csv"] = per_class_csv(self.evaluation.predictions)
        return {**page.files("index.html"), **tables}

    def attach(self, run: Run, files: dict[str, str | bytes]) -> None:
        for file, content in files.items():
            run.save(f"{self.name}/{file}", content)
        summary = self.summary()
        metrics = {key: summary[key] for key in METRICS if key in summary} | summary.get("photos", {})
        run.log_once({f"{self.name}/{key}": value for key, value in metrics.items()})


def evaluate(
    classifier: Classifier, model_name: str, run: Run | None, overrides: Sequence[str], composer: Composer,
    split: str | None = None, whole: bool = False,
) -> Examined:  # fmt: skip
    for key in map(key_of, overrides):
        if key.partition(".")[0] != "data" or key == "data.size":
            raise InputError(f"'{key}' belongs to the trained model. evaluate takes data= and data.* overrides only.")
    saved = RunConfig.from_yaml(run.read(CONFIG), CONFIG) if run else None
    keys = set(map(key_of, overrides))
    if saved and "data.root" in keys and "data" not in keys and "root" not in saved.data.source:
        raise InputError("the run's data has no root. Say what kind the other is too, such as data=folder.")
    config = _data_config(classifier, saved, overrides, composer)
    set_up_process("cpu", int(saved.trainer.threads) if saved else 1)
    if run and saved and not (split or overrides or saved.trainer.test or "test_acc" in run.record.metrics):
        log.info("the run left its test set unscored, so this is the validation set. --split test scores it.")
        split = "val"
    photos = None
    if split is None and _holds_photos(config, saved):
        examples = list_examples(Path(str(config.data.root)), config.data.source.get("labels"))
        tests = [example for example in examples if example.split == "test"]
        split = "test" if tests else "all images"
        photos = score_photos(Recogniser(classifier, whole), tests or examples)
        images, labels = np.stack([r.recognition.seen for r in photos.results]), [r.truth for r in photos.results]
        signs = SignSet(images, np.array(labels), np.arange(len(labels)), classifier.class_names)
        fingerprint = hashlib.sha256(f"{signs.fingerprint}{whole}".encode()).hexdigest()
    else:
        split, signs = (split, _named(config, split)) if split else _held_out(config, saved)
        labels = model_ids([signs.class_names[label] for label in signs.labels], classifier.class_names)
        signs = SignSet(signs.images, np.array(labels), signs.tracks, classifier.class_names)
        fingerprint = signs.fingerprint
        if outside := labels.count(-1):
            log.warning("left out %d images labelled -1, outside the model's classes.", outside)
    evaluation = None
    if len(signs := signs[signs.labels >= 0]):
        predictions = classifier.score(preprocessed(signs, classifier.preprocessing))
        evaluation = Evaluation(predictions, signs.images, _class_counts(run), robustness(classifier, signs))
    elif not photos:
        raise InputError("every image is labelled -1, outside the model's classes, so none can be scored.")
    source = Path(config.data.root).stem if config.data.root else str(config.choices.get("data"))
    name = f"{re.sub('[^A-Za-z0-9]+', '-', source)[:40]}-{fingerprint[:8]}".strip("-") if overrides else split
    return Examined(f"evaluation/{name}", f"{model_name}, on {source}: {split}", signs.class_names, evaluation, photos)


def _data_config(
    classifier: Classifier, saved: RunConfig | None, lines: Sequence[str], composer: Composer
) -> RunConfig:
    if saved:
        return with_overrides(saved, lines, composer)
    blueprint, config = classifier.blueprint, composer.config(lines)
    boxed = not blueprint.margin and config.choices["data"] != "folder" and "data.crop" not in map(key_of, lines)
    return config.changed("data", size=blueprint.size, **({"crop": True} if boxed else {}))


def _holds_photos(config: RunConfig, saved: RunConfig | None) -> bool:
    """A folder that the model did not learn from is treated as `tsr predict` would treat it, unless it has boxes."""
    source = config.data.source
    if source["_target_"] != "tsr.data.sources.folder" or source.get("crop") or not config.data.root:
        return False
    return not (saved and saved.data.source["_target_"] == source["_target_"] and _is_own(config, saved))


def _class_counts(run: Run | None) -> np.ndarray | None:
    """How many training images each class had. A model file does not say."""
    if run is None:
        return None
    return np.array([int(row["images"]) for row in csv.DictReader(run.read(CLASS_COUNTS).decode().splitlines(True))])


def _named(config: RunConfig, split: str) -> SignSet:
    if (signs := getattr(load_source(config.data) if split == "test" else load_splits(config.data), split)) is None:
        raise InputError(f"this data has no {split} split. Choose another with --split.")
    return signs


def _held_out(config: RunConfig, saved: RunConfig | None) -> tuple[str, SignSet]:
    """The test set. Without one: the validation set of the run's own data, and all of any other."""
    source = load_source(config.data)
    if source.test:
        return "test", source.test
    if not (saved and _is_own(config, saved)):
        return "all images", source.train + source.val if source.val else source.train
    if (val := load_splits(config.data).val) is None:
        raise InputError("the run trained on all its data. Name other data with data=folder data.root=.")
    log.warning("the data has no test set, so this is the validation set, on which the run chose its weights.")
    return "val", val


def _is_own(config: RunConfig, saved: RunConfig) -> bool:
    try:
        return config.data.root == saved.data.root or load_splits(config.data).fingerprint == saved.data.fingerprint
    except InputError:  # too small to split, so nothing was trained on it
        return False
