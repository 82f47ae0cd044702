"""Examining a model on its run's held-out data, on other data, or on a folder of photos."""

import csv
import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tsr.analysis.evaluation import FORMAT, Evaluation
from tsr.analysis.label_check import LabelCheck, check_labels
from tsr.analysis.mistakes import MISTAKES, SUSPECTS, mistakes_csv, photo_mistakes_csv, select, suspects_csv
from tsr.analysis.photos import PhotoScores, score_photos
from tsr.analysis.robustness import robustness
from tsr.analysis.scores import per_class_csv
from tsr.config.compose import Composer
from tsr.config.overrides import key_of
from tsr.config.schema import RunConfig
from tsr.data.cache import preprocessed
from tsr.data.checks import describe_left_out
from tsr.data.lazy import Images
from tsr.data.names import class_identity, model_ids
from tsr.data.readers.examples import Example
from tsr.data.readers.folder import class_names, named_tracks, names_every_track, not_used
from tsr.data.readers.listing import list_signs, named_labels
from tsr.data.readers.split_setting import named_splits
from tsr.data.readers.tree import survey
from tsr.data.scenes import SceneSet
from tsr.data.signset import SignSet, Splits, origins_of
from tsr.data.subset import Classes, class_ids, only_classes
from tsr.errors import InputError, listed
from tsr.figures.evaluation import add_evaluation, add_scores
from tsr.figures.looks import Looks
from tsr.figures.mistakes import add_feature_maps, add_label_check, add_mistakes
from tsr.figures.page import Page
from tsr.figures.photos import add_photos
from tsr.inference.classifier import Classifier
from tsr.inference.recogniser import Recogniser
from tsr.inference.saliency import first_feature_maps, saliency
from tsr.reports.evaluate_scenes import ExaminedScenes, examine_scenes
from tsr.reports.model_data import data_config
from tsr.runs.datasets import history_of, load_source
from tsr.runs.held_out import ALL_IMAGES, History, choose
from tsr.tracking.artifacts import CLASS_COUNTS, CONFIG
from tsr.tracking.client import store_call
from tsr.tracking.run import Run
from tsr.training.hardware import set_up_process

log = logging.getLogger(__name__)
METRICS = ("accuracy", "macro_f1", "top5_accuracy", "calibration_error")
FOLDER_SOURCE = "tsr.data.sources.folder"
# The files that one evaluation of a set may have, and the next may lack.
OPTIONAL = re.compile(r"(mistakes|missed_signs|false_boxes|feature_maps|recall_by_size|photos_\d\d)\.png|photos\.csv")
NOT_CHOSEN = -2
SPLIT_KEYS = ("data.val_share", "data.fold", "data.folds", "data.split_seed", "data.fraction", "data.seen_by")


@dataclass(frozen=True)
class Examined:
    name: str  # its folder among the run's artifacts, and the prefix of its metrics
    title: str
    classifier: Classifier
    signs: SignSet  # the images that are in the model's classes
    evaluation: Evaluation | None  # of those
    photos: PhotoScores | None
    label_check: LabelCheck | None
    guessed_tracks: bool
    warnings: Sequence[str] = ()

    def summary(self) -> dict[str, Any]:
        photos = {"photos": self.photos.summary()} if self.photos else {}
        labels = {"likely_wrong_labels": len(self.label_check.likely_wrong)} if self.label_check else {}
        return {"format": FORMAT, **(self.evaluation.summary() if self.evaluation else {}), **labels, **photos}

    def files(self) -> dict[str, str | bytes]:
        files = self._page().files("index.html") | {"scores.json": json.dumps(self.summary(), indent=2)}
        if self.evaluation:
            files["per_class.csv"] = per_class_csv(self.evaluation.predictions, self.evaluation.answers)
        if self.photos:
            files["photos.csv"] = self.photos.to_csv()
            files[MISTAKES] = photo_mistakes_csv(self.photos, self.signs.class_names)
        elif self.evaluation:
            files[MISTAKES] = mistakes_csv(self.evaluation, self.signs)
        if self.label_check:
            files[SUSPECTS] = suspects_csv(self.label_check)
        return files

    def _page(self) -> Page:
        page, evaluation, signs, rows = Page(self.title), self.evaluation, self.signs, []
        for warning in self.warnings:
            page.text(f"Note: {warning}")
        if self.photos:
            page.table([self.photos.headline()])
        if evaluation:
            add_scores(page, evaluation)
            if rows := (selection := select(evaluation, signs, self.guessed_tracks)).rows:
                add_mistakes(page, evaluation, signs, selection, self._looks(signs.images[rows]))
            else:
                page.text("No image of the model's classes is mistaken.")
        if self.label_check:
            add_label_check(page, self.label_check)
        if self.photos:
            wrong = [result.recognition.seen for result in self.photos.pictured() if not result.right]
            add_photos(page, self.photos, signs.class_names, self._looks(np.stack(wrong)) if wrong else None)
        if evaluation:
            add_evaluation(page, evaluation)
            row = rows[0] if rows else 0
            maps = first_feature_maps(self.classifier, self.classifier.preprocessing(signs.images[[row]])[0])
            add_feature_maps(page, signs, row, maps)
        return page

    def _looks(self, images: np.ndarray) -> Looks:
        prepared = self.classifier.preprocessing(images)
        choices = self.classifier.probabilities(prepared, with_unknown=bool(self.photos)).argmax(1)
        return Looks(prepared, saliency(self.classifier, prepared, choices))

    def metrics(self) -> dict[str, float]:
        summary = self.summary()
        return {key: summary[key] for key in METRICS if key in summary} | summary.get("photos", {})


def attach(examined: Examined | ExaminedScenes, run: Run, files: dict[str, str | bytes]) -> None:
    for file, content in files.items():
        run.save(f"{examined.name}/{file}", content)
    with store_call():
        for artifact in run.client.list_artifacts(run.id, examined.name):
            if OPTIONAL.fullmatch(file := artifact.path.rpartition("/")[2]) and file not in files:
                run.remove(artifact.path)
    run.log_once({f"{examined.name}/{key}": value for key, value in examined.metrics().items()})


def evaluate(
    classifier: Classifier, model_name: str, run: Run | None, overrides: Sequence[str], composer: Composer,
    split: str | None = None, whole: bool = False,
) -> Examined | ExaminedScenes:  # fmt: skip
    with _noting_warnings() as warnings:
        examined = _examine(classifier, model_name, run, overrides, composer, split, whole)
    return replace(examined, warnings=list(dict.fromkeys(warnings)))


@contextmanager
def _noting_warnings() -> Iterator[list[str]]:
    """Whoever reads the page has not seen the terminal."""
    warnings: list[str] = []

    class Noting(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage())

    logging.getLogger("tsr").addHandler(handler := Noting(logging.WARNING))
    try:
        yield warnings
    finally:
        logging.getLogger("tsr").removeHandler(handler)


def _examine(
    classifier: Classifier, model_name: str, run: Run | None, overrides: Sequence[str], composer: Composer,
    split: str | None, whole: bool,
) -> Examined | ExaminedScenes:  # fmt: skip
    saved = RunConfig.from_yaml(run.read(CONFIG), CONFIG) if run else None
    keys = set(map(key_of, overrides))
    if ignored := sorted(keys & set(SPLIT_KEYS)):
        log.warning("tsr evaluate draws no split, so it ignores %s.", ", ".join(ignored))
    overrides = [line for line in overrides if key_of(line) not in SPLIT_KEYS]
    config = data_config(classifier, saved, overrides, composer)
    history = history_of(run) if run else None
    set_up_process("cpu", int(saved.trainer.threads) if saved else 1)
    if run and saved and not (split or overrides or saved.trainer.test or run.record.is_tested):
        log.info("the run left its test set unscored, so this is the validation set. --split test scores it.")
        split = "val"
    untraceable = saved and not history and config.data.root and config.data.root == saved.data.root
    if untraceable and (split not in (None, "test") or not load_source(config.data).test):
        raise InputError("there is no telling which of these images the run learnt from. Evaluate it on other data.")
    photos, as_in_run = None, False
    wanted = partial(_wanted_classes, config.data.classes, "data.classes" in keys, classifier.class_names)
    if split is None and _holds_photos(config, saved, history):
        split, examples = _photos(config, history, wanted)
        photos, seen = score_photos(Recogniser(classifier, whole), examples)
        signs = _as_seen(photos, seen, examples, classifier.class_names)
        _explain_unknown(photos, split)
        checked, others = {split: signs[signs.labels >= 0]}, list[SignSet]()
        fingerprint = hashlib.sha256(f"{signs.fingerprint}{whole}".encode()).hexdigest()
    else:
        data = load_source(config.data)
        for line in describe_left_out(data.reading.left_out):
            log.info("%s", line)
        if (ids := wanted(data.train.class_names)) is not None:
            history = history and _within(history, data, ids) if "data.classes" in keys else history
            data = only_classes(data, ids)
        split, signs = choose(data, split, history)
        if split == "val" and saved and saved.trainer.keep == "best" and history and history.is_own(data):
            log.warning("the run chose its weights on the validation set, so the score may be too high.")
        as_in_run = bool(history and history.lists(split, signs) and not overrides)
        if isinstance(signs, SceneSet):
            if whole:
                raise InputError("--whole looks for no sign, and this data has whole scenes. Add data.scenes=false.")
            names = _names(config, model_name, split, as_in_run, signs.fingerprint)
            return examine_scenes(Recogniser(classifier), signs, *names)
        checked, others = _labels_to_check(data, split, history)
        signs = _in_model_classes(signs, data, classifier.class_names)
        fingerprint = signs.fingerprint
    evaluation, label_check = None, None
    if len(signs := signs[signs.labels >= 0]):
        predictions = classifier.score(preprocessed(signs, classifier.preprocessing))
        counts = _class_counts(run, len(signs.class_names))
        unknown = np.array([r.recognition.unknown for r in photos.results if r.truth >= 0]) if photos else None
        evaluation = Evaluation(predictions, signs.images, counts, robustness(classifier, signs), unknown)
        label_check = check_labels(checked, others)
    elif not photos:
        raise InputError("every image is labelled -1, outside the model's classes, so none can be scored.")
    guessed = config.data.source["_target_"] == FOLDER_SOURCE and not names_every_track(signs.origins)
    name, title = _names(config, model_name, split, as_in_run, fingerprint)
    return Examined(name, title, classifier, signs, evaluation, photos, label_check, guessed)


def _names(config: RunConfig, model_name: str, split: str, as_in_run: bool, fingerprint: str) -> tuple[str, str]:
    """The folder among the run's artifacts, and the page's title."""
    source = Path(config.data.root).stem if config.data.root else str(config.choices.get("data"))
    name = split if as_in_run else f"{re.sub('[^A-Za-z0-9]+', '-', source)[:40]}-{fingerprint[:8]}".strip("-")
    return f"evaluation/{name}", f"{model_name}, on {source}: {split}"


def _wanted_classes(
    classes: Classes | None, typed: bool, model: tuple[str, ...], names: tuple[str, ...]
) -> list[int] | None:
    """Those of the data's `names` to score, if not all.

    A run's own `data.classes` may hold ids, which other data does not share, so the model's names stand for them.
    """
    if classes is None or typed:
        return None if classes is None else class_ids(classes, names)
    ids = model_ids(names, model, others=NOT_CHOSEN)
    if max(ids) < 0:
        raise InputError(f"the data has none of the model's classes, which are {listed(model, 20)}.")
    if others := [name for name, found in zip(names, ids, strict=True) if found == NOT_CHOSEN]:
        log.info("left out, classes that are not in the run's data.classes: %d (%s)", len(others), listed(others, 3))
    return [id for id, found in enumerate(ids) if found != NOT_CHOSEN]


def _within(history: History, data: Splits, ids: list[int]) -> History:
    """Without the listed images of other classes, which would seem to be gone."""
    signs = data.everything()
    others = signs.origins["source"][~np.isin(signs.labels, ids)]
    return history._replace(listed={s: rows[~np.isin(rows["source"], others)] for s, rows in history.listed.items()})


def _as_seen(photos: PhotoScores, images: Images, examples: list[Example], names: tuple[str, ...]) -> SignSet:
    labels = np.array([result.truth for result in photos.results])
    origins = origins_of(images, [result.file for result in photos.results])
    tracks, origins["track"] = named_tracks(examples, labels, origins["source"].tolist())
    return SignSet(images, labels, tracks, names, origins)


def _explain_unknown(photos: PhotoScores, split: str) -> None:
    counts = photos.summary()
    unknown, known, right = counts["wrongly_unknown"], counts["known"], counts["first_choice_right"]
    if unknown:
        log.warning(
            "these images are treated as photos, so the model may answer unknown. It did for %s of the %s in its "
            "classes, and those count as mistakes. The likeliest class is right for %.1f%%. To score cut-out signs as "
            "a run does, add --split %s.",
            f"{unknown:,}", f"{known:,}", 100 * right / known, "test" if split == "test" else "train",
        )  # fmt: skip


def _labels_to_check(data: Splits, split: str, history: History | None) -> tuple[dict[str, SignSet], list[SignSet]]:
    """And the sets that only help to judge them. Training and validation go together: one is drawn from the other."""
    sets = data.present()
    if split != "test" and data.train and not data.val and history and "val" in history.listed:
        held = data.train.among(history.listed["val"]) & ~data.train.among(history.listed["train"])
        sets = data.with_sets({**sets, "train": data.train[~held], "val": data.train[held]}).present()
    names = [name for name in sets if split == ALL_IMAGES or (name == "test") == (split == "test")] or list(sets)
    return {name: sets[name] for name in names}, [signs for name, signs in sets.items() if name not in names]


def _holds_photos(config: RunConfig, saved: RunConfig | None, history: History | None) -> bool:
    """A folder that the model did not learn from is treated as `tsr predict` would treat it, unless it has boxes."""
    source = config.data.source
    if source["_target_"] != FOLDER_SOURCE or source.get("crop") or not config.data.root:
        return False
    if saved and config.data.root == saved.data.root and saved.data.source["_target_"] == source["_target_"]:
        return False
    return not (history and history.is_own(load_source(config.data)))


def _photos(
    config: RunConfig, history: History | None, wanted: Callable[[tuple[str, ...]], list[int] | None]
) -> tuple[str, list[Example]]:
    """A model file is spared the reading of each photo that telling a run's images from others takes."""
    source, tree = config.data.source, survey(Path(str(config.data.root)))
    listing = list_signs(tree, named_labels(tree, source.get("labels")), named_splits(source.get("splits")), False)
    for line in describe_left_out(not_used(tree, listing)):
        log.info("%s", line)
    examples, classes = listing.examples, listing.classes or class_names(listing.examples)
    if (ids := wanted(classes)) is not None:
        kept = {class_identity(classes[id]) for id in ids}
        examples = [example for example in examples if class_identity(example.label) in kept]
    if history:
        split, signs = choose(load_source(config.data), None, history)
        names = set(signs.origins["file"])
        examples = [example for example in examples if example.file.name in names]
    else:
        tests = [example for example in examples if example.split == "test"]
        split, examples = ("test", tests) if tests else (ALL_IMAGES, examples)
    if not examples:
        raise InputError("none of the images to score is in 'data.classes'.")
    return split, examples


def _in_model_classes(signs: SignSet, data: Splits, names: tuple[str, ...]) -> SignSet:
    """A class that only the test set has may be one that the model lacks. Its images then count as mistakes."""
    for name in data.train.class_names[len(data.model_classes) :]:
        try:
            model_ids([name], names)
        except InputError:
            log.warning("the model has no class '%s', so its images count as mistakes.", name)
            names = (*names, name)
    labels = model_ids([signs.class_names[label] for label in signs.labels], names)
    if outside := labels.count(-1):
        log.warning("left out %d images labelled -1, outside the model's classes.", outside)
    return replace(signs, labels=np.array(labels), class_names=names)


def _class_counts(run: Run | None, classes: int) -> np.ndarray | None:
    """How many training images each class had. A model file does not say."""
    if run is None:
        return None
    counts = [int(row["images"]) for row in csv.DictReader(run.read(CLASS_COUNTS).decode().splitlines(True))]
    return np.pad(counts, (0, classes - len(counts)))
