"""A classifier as an ONNX graph, from uint8 images to probabilities."""

import contextlib
import io
import json
import logging
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tsr.errors import TsrError, one_line
from tsr.extras import require_extra
from tsr.inference.classifier import Classifier
from tsr.transforms.arithmetic import as_arithmetic
from tsr.transforms.scaling import to_pixels

FORMAT = 1
TOLERANCE = 1e-3


class Exported(NamedTuple):
    content: bytes
    first: str  # what a program must do to an image before the graph takes it
    difference: float  # the largest between its probabilities and the classifier's


class _Graph(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier
        transforms = classifier.preprocessing.transforms
        self.outside = max((i + 1 for i, t in enumerate(transforms) if not as_arithmetic(t)), default=0)
        self.inside: list[Any] = [as_arithmetic(transform) for transform in transforms[self.outside :]]

    def forward(self, images: Tensor) -> Tensor:
        pixels = to_pixels(images)
        for step in self.inside:
            pixels = step(pixels)
        return (self.classifier(pixels, with_unknown=True) / self.classifier.temperature).softmax(1)


def to_onnx(classifier: Classifier) -> Exported:
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    import onnxruntime

    graph, size = _Graph(classifier).eval(), classifier.blueprint.size
    coarse = np.random.default_rng(0).integers(0, 256, (7, size // 4 + 1, size // 4 + 1, 3), np.uint8)
    images = coarse.repeat(4, 1).repeat(4, 2)[:, :size, :size].copy()
    inputs = images
    for transform in classifier.preprocessing.transforms[: graph.outside]:
        inputs = np.stack([np.atleast_3d(transform(image=image)["image"]) for image in inputs])
    model, first = _trace(graph, torch.from_numpy(inputs[:2])), _instructions(classifier, graph.outside, inputs.shape)
    names = [*classifier.class_names, *(["unknown"] if classifier.finder else [])]
    for key, value in {"tsr_format": str(FORMAT), "class_names": json.dumps(names), "first": first}.items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    expected = classifier.probabilities(classifier.preprocessing(images), with_unknown=True)
    difference = max(np.abs(session.run(None, {"images": inputs[:n]})[0] - expected[:n]).max() for n in (1, 7))
    if not difference < TOLERANCE:
        raise TsrError(
            f"the ONNX graph differs from the model by {difference:.2g} in a probability, so none is written."
        )
    return Exported(content, first, float(difference))


def _trace(graph: _Graph, example: Tensor) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program: Any = torch.onnx.export(
                graph, (example,), input_names=["images"], output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},), dynamo=True, verbose=False,
            )  # fmt: skip
    except Exception as error:
        raise TsrError(f"PyTorch cannot export this model: {one_line(error.__cause__ or error)[:200]}") from error
    model = program.model_proto
    for node in model.graph.node:  # these hold stack traces, with this machine's paths
        del node.metadata_props[:]
    return model


def _instructions(classifier: Classifier, outside: int, shape: tuple[int, ...]) -> str:
    blueprint = classifier.blueprint
    margin = f"with {blueprint.margin:.0%} of its side to spare all round" if blueprint.margin else "with no margin"
    steps = [
        f"Cut out the sign {margin}",
        f"resize it to {blueprint.size}×{blueprint.size} RGB with Pillow's bilinear filter",
    ]
    steps += [
        f"apply {type(t).__module__.partition('.')[0]}'s {t!r}" for t in classifier.preprocessing.transforms[:outside]
    ]
    return f"{'; '.join(steps)}; pass it as 'images', uint8, batch × {' × '.join(map(str, shape[1:]))}, unscaled."
