"""A model as an ONNX graph: a classifier from uint8 images to probabilities, or a detector from a frame to signs."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tsr.data.drawn.roads import draw_scene
from tsr.errors import InputError, TsrError, one_line
from tsr.extras import require_extra
from tsr.inference.classifier import Classifier
from tsr.inference.detection import Detector
from tsr.inference.recogniser import Recogniser
from tsr.inference.signs import MIN_SCORE, UNKNOWN
from tsr.models.folding import folded
from tsr.processes import usable_cores
from tsr.transforms.arithmetic import as_arithmetic
from tsr.transforms.scaling import to_pixels

log = logging.getLogger(__name__)
FORMAT = 1
TOLERANCE = 1e-3
OPSET, IR_VERSION = 18, 9  # onnxruntime 1.17 loads these
# A detector's cut-outs are rounded to whole levels, so the least difference in a box may change some of their pixels.
SCORE_TOLERANCE, BOX_TOLERANCE = 0.02, 0.5
CHECKED_FRAMES = ((1000, 600, (16, 96)), (384, 256, (24, 96)), (151, 207, (90, 110)))  # width, height, sizes of signs


class Exported(NamedTuple):
    content: bytes
    first: str  # what a program must do to an image before the graph takes it
    difference: float  # the largest between its probabilities or scores and the model's
    signs: int = 0  # that a detector was checked on


class _Probabilities(nn.Module):
    """From pixels that have been through the first `outside` steps of the preprocessing."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier, self.outside = classifier, _steps_outside(classifier)
        self.inside: list[Any] = [as_arithmetic(step) for step in classifier.preprocessing.transforms[self.outside :]]

    def forward(self, pixels: Tensor) -> Tensor:
        for step in self.inside:
            pixels = step(pixels)
        return (self.classifier(pixels, with_unknown=True) / self.classifier.temperature).softmax(1)


class _Classifying(_Probabilities):
    def forward(self, images: Tensor) -> Tensor:
        return super().forward(to_pixels(images.float()))


class _Naming(_Probabilities):
    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier.with_other(super().forward(pixels.round()))


class _Detecting(Detector):
    def forward(self, frame: Tensor) -> Any:  # type: ignore[override]
        return super().forward(frame, MIN_SCORE)[:3]


def classifier_to_onnx(classifier: Classifier) -> Exported:
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    size = classifier.blueprint.size
    coarse = np.random.default_rng(0).integers(0, 256, (7, size // 4 + 1, size // 4 + 1, 3), np.uint8)
    images = coarse.repeat(4, 1).repeat(4, 2)[:, :size, :size].copy()
    inputs = graph_inputs(classifier, images)
    model = _trace(_Classifying(classifier), "images", inputs[:2], {0: "batch"}, ["probabilities"])
    first = _instructions(classifier, inputs.shape)
    content = _described(model, [*classifier.class_names, *([UNKNOWN] if classifier.finder else [])], first)
    session = open_session(content)
    expected = classifier.probabilities(classifier.preprocessing(images), with_unknown=True)
    difference = max(np.abs(session.run(None, {"images": inputs[:n]})[0] - expected[:n]).max() for n in (1, 7))
    if not difference < TOLERANCE:
        raise TsrError(
            f"the ONNX graph differs from the model by {difference:.2g} in a probability, so none is written."
        )
    return Exported(content, first, float(difference))


def detector_to_onnx(recogniser: Recogniser) -> Exported:
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    classifier, own = recogniser.classifier, recogniser.pipeline
    if outside := _steps_outside(classifier):
        step = type(classifier.preprocessing.transforms[outside - 1]).__name__
        raise InputError(
            f"this model's preprocessing has {step}, which ONNX cannot do between the detector and the classifier. "
            "Export without --detector, or train with preprocessing=rgb, gray or hsv."
        )
    log.info("tracing the detector, which takes about a minute.")
    frames = [draw_scene(width, height, 0, sides=sides).pixels() for width, height, sides in CHECKED_FRAMES]
    graph = _Detecting(own.finder, _Naming(folded(classifier)), own.size, own.margin)
    model = _trace(graph, "frame", frames[0], {0: "height", 1: "width"}, ["boxes", "class_ids", "scores"])
    first = "Pass it whole and upright as 'frame', uint8, height × width × RGB, unscaled."
    content = _described(model, classifier.class_names, first)
    session = open_session(content)
    differences = [d for frame in frames for d in _differences(session.run(None, {"frame": frame}), own, frame)]
    return Exported(content, first, max(differences, default=0), len(differences))


def graph_inputs(classifier: Classifier, images: np.ndarray) -> np.ndarray:
    """After the preprocessing that a classifier's graph leaves to its caller."""
    for transform in classifier.preprocessing.transforms[: _steps_outside(classifier)]:
        images = np.stack([np.atleast_3d(transform(image=image)["image"]) for image in images])
    return images


def open_session(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.intra_op_num_threads = usable_cores()  # it would count those of the host
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _steps_outside(classifier: Classifier) -> int:
    return max((i + 1 for i, t in enumerate(classifier.preprocessing.transforms) if not as_arithmetic(t)), default=0)


def _differences(answer: Sequence[np.ndarray], detector: Detector, frame: np.ndarray) -> list[float]:
    """Of the scores, for each sign that either finds. One at the very threshold may be found by only one of them."""
    own = [part.numpy() for part in detector.search(frame, MIN_SCORE)[:3]]
    differences: list[float] = []
    for (boxes, ids, scores), (other_boxes, other_ids, other_scores) in ((answer, own), (own, answer)):
        differences.clear()
        for box, id, score in zip(boxes, ids, scores, strict=True):
            same = (np.abs(other_boxes - box).max(1, initial=0) <= BOX_TOLERANCE) & (other_ids == id)
            differences.append(float(np.abs(other_scores[same] - score).min(initial=score - MIN_SCORE)))
        if not max(differences, default=0) < SCORE_TOLERANCE:
            raise TsrError("the ONNX graph finds other signs than the model does, so none is written.")
    return differences


def _trace(graph: nn.Module, name: str, example: np.ndarray, axes: dict[int, str], outputs: list[str]) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program: Any = torch.onnx.export(
                graph.eval(), (torch.tensor(example),), input_names=[name], output_names=outputs,
                dynamic_shapes=(axes,), opset_version=OPSET, dynamo=True, verbose=False,
            )  # fmt: skip
    except Exception as error:
        raise TsrError(f"PyTorch cannot export this model: {one_line(error.__cause__ or error)[:200]}") from error
    model = program.model_proto
    # IR version 10 added these. Those of the nodes hold stack traces, with this machine's paths.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del part.metadata_props[:]
    model.ir_version = IR_VERSION
    _cast_first(model.graph)
    return model


def _cast_first(graph: Any) -> None:
    """Few runtimes can do more with bytes than cast them, and the exporter takes even the sizes from the input."""
    name = graph.input[0].name
    (cast,) = (node for node in graph.node if node.op_type == "Cast" and node.input[0] == name)
    graph.node.remove(cast)
    for node in graph.node:
        node.input[:] = [cast.output[0] if source == name else source for source in node.input]
    graph.node.insert(0, cast)


def _described(model: Any, class_names: Sequence[str], first: str) -> bytes:
    for key, value in {"tsr_format": str(FORMAT), "class_names": json.dumps(class_names), "first": first}.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def _instructions(classifier: Classifier, shape: tuple[int, ...]) -> str:
    blueprint, outside = classifier.blueprint, classifier.preprocessing.transforms[: _steps_outside(classifier)]
    margin = f"with {blueprint.margin:.0%} of its side to spare all round" if blueprint.margin else "with no margin"
    steps = [
        f"Cut out the sign {margin}",
        f"resize it to {blueprint.size}×{blueprint.size} RGB with Pillow's bilinear filter",
        *(f"apply {type(t).__module__.partition('.')[0]}'s {t!r}" for t in outside),
    ]
    return f"{'; '.join(steps)}; pass it as 'images', uint8, batch × {' × '.join(map(str, shape[1:]))}, unscaled."
