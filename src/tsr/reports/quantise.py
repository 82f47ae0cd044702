"""`tsr export --int8`: quantising a graph on training data, and comparing it with the original on held-out data."""

import logging
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from tsr.analysis.detections import Answers, Detections
from tsr.config.compose import Composer
from tsr.config.schema import RunConfig
from tsr.data.drawn.roads import draw_scene
from tsr.data.names import model_ids
from tsr.data.scenes import Scene, SceneSet
from tsr.data.signset import SignSet
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.inference.detection import Found
from tsr.inference.int8 import quantised
from tsr.inference.onnx_export import graph_inputs, open_session
from tsr.reports.model_data import data_config, scored_classes
from tsr.runs.datasets import load_splits
from tsr.signs import CLASS_NAMES
from tsr.tracking.artifacts import CONFIG
from tsr.tracking.run import Run

log = logging.getLogger(__name__)
RANGE_IMAGES, SCORED_IMAGES, BATCH = 512, 5000, 32
RANGE_SCENES, SCORED_SCENES = 24, 200
TIMINGS = 15
PLACED = 48  # pixels of an image that is placed in a drawn scene


class Trial(NamedTuple):
    """What a graph is calibrated, timed and scored on."""

    ranges: Sequence[np.ndarray]
    timed: np.ndarray
    score: Callable[[Any], dict[str, str]]
    method: str


def trial_for(
    classifier: Classifier, detector: bool, run: Run | None, overrides: Sequence[str], composer: Composer
) -> Trial:
    saved = RunConfig.from_yaml(run.read(CONFIG), CONFIG) if run else None
    if not (saved or overrides):
        if not set(classifier.class_names) <= set(CLASS_NAMES):
            raise InputError("--int8 needs images of the model's classes. Add data=folder data.root=FOLDER.")
        log.warning("--int8 is calibrated and scored on drawn signs. For real ones, add data= and data.root=.")
        overrides = ["data=synthetic", f"data.scenes={detector}"]
    config = data_config(classifier, saved, overrides, composer)
    data = config.data if detector else config.changed("data", scenes=False).data
    if config.data.scenes and not detector:
        data = data.model_copy(update={"crop": not classifier.blueprint.margin, "fingerprint": None})
    splits = load_splits(data)
    name = "validation" if splits.val else "test" if splits.test else "training"
    held = splits.val or splits.test or splits.train
    if detector:
        return _on_scenes(classifier, splits.train, held, name)
    return _on_images(classifier, splits.train, held, name)


def quantise(content: bytes, trial: Trial) -> tuple[bytes, list[dict[str, str]]]:
    """The new graph, and a row of figures for each of the two."""
    graphs = {"float32": content, "int8": quantised(content, trial.ranges)}
    return graphs["int8"], [{"graph": name, **_figures(graph, trial)} for name, graph in graphs.items()]


def _figures(graph: bytes, trial: Trial) -> dict[str, str]:
    session, seconds = open_session(graph), []
    for _ in range(TIMINGS):
        start = time.perf_counter()
        session.run(None, {session.get_inputs()[0].name: trial.timed})
        seconds.append(time.perf_counter() - start)
    latency = f"{1000 * statistics.median(seconds):.2f} ms"
    return {"size": f"{len(graph) / 1e6:.2f} MB", "latency": latency, **trial.score(session)}


def _some[Set: SignSet](signs: Set, count: int) -> Set:
    return signs[np.sort(np.random.default_rng(0).permutation(len(signs))[:count])]  # type: ignore[return-value]


def _known(signs: SignSet, classifier: Classifier, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some images of the model's classes, and their ids there."""
    ids = np.array(model_ids(signs.class_names, classifier.class_names, others=-1))
    if not len(signs := _some(signs[ids[signs.labels] >= 0], count)):
        raise InputError("--int8 needs images of the model's classes, and this data has none.")
    return signs.images[:], ids[signs.labels]


def _on_images(classifier: Classifier, train: SignSet, held: SignSet, split: str) -> Trial:
    ranges = graph_inputs(classifier, _some(train, RANGE_IMAGES).images[:])
    images, labels = _known(held, classifier, SCORED_IMAGES)
    inputs = graph_inputs(classifier, images)

    def score(session: Any) -> dict[str, str]:
        answers = np.concatenate([session.run(None, {"images": batch})[0] for batch in _batches(inputs)])
        return {"accuracy": f"{np.mean(answers[:, : len(classifier.class_names)].argmax(1) == labels):.2%}"}

    method = f"Latency is for one image, and accuracy for {len(labels):,} {split} images."
    return Trial(_batches(ranges), inputs[:1], score, method)


def _batches(images: np.ndarray) -> list[np.ndarray]:
    return np.split(images, range(BATCH, len(images), BATCH))


def _on_scenes(classifier: Classifier, train: SignSet, held: SignSet, split: str) -> Trial:
    """Data without scenes gets drawn ones, with its images in them."""
    if isinstance(train, SceneSet) and isinstance(held, SceneSet):
        held, labels = scored_classes(_some(held, SCORED_SCENES), classifier.class_names)
        ranges, scenes, what = _some(train, RANGE_SCENES).scenes, held.scenes, f"{split} scenes"
    else:
        ranges, scenes = _placed(train, classifier, RANGE_SCENES), _placed(held, classifier, SCORED_SCENES)
        labels, what = np.arange(len(classifier.class_names)), f"drawn scenes, each with one of the {split} images"

    def score(session: Any) -> dict[str, str]:
        outputs = (map(torch.from_numpy, session.run(None, {"frame": scene.pixels()})) for scene in scenes)
        found = (Found(boxes, ids, scores, scores) for boxes, ids, scores in outputs)
        answers = [Answers.of(signs, scene, labels) for signs, scene in zip(found, scenes, strict=True)]
        signs, right, false = Detections(scenes, answers, len(labels)).counts(0)
        return {"accuracy": f"{right / max(signs, 1):.2%}", "false boxes": str(false)}

    height, width, _ = (timed := scenes[0].pixels()).shape
    method = (
        f"Latency is for a frame of {width}×{height}. "
        f"Accuracy is the share of signs that are found and named in {len(scenes):,} {what}."
    )
    return Trial([scene.pixels() for scene in ranges], timed, score, method)


def _placed(signs: SignSet, classifier: Classifier, count: int) -> tuple[Scene, ...]:
    margin = classifier.blueprint.margin
    box = np.array([[PLACED] * 4], np.float32) * (2 + (np.array([0, 0, 1, 1], np.float32) + margin) / (1 + 2 * margin))
    pairs = enumerate(zip(*_known(signs, classifier, count), strict=True))
    return tuple(Scene(partial(_paint, seed, image), box, np.array([label])) for seed, (image, label) in pairs)


def _paint(seed: int, image: np.ndarray) -> np.ndarray:
    scene = Image.fromarray(draw_scene(seed=seed, labels=[]).pixels())
    scene.paste(Image.fromarray(image).resize((PLACED, PLACED), Image.Resampling.BILINEAR), (2 * PLACED, 2 * PLACED))
    return np.asarray(scene)
