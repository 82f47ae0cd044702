"""Weights, preprocessing and class names in one object and one file."""

import hashlib
import io
import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.components import build
from tsr.data.lazy import Images, LazyImages
from tsr.data.signset import SignSet
from tsr.errors import InputError, KernelError, one_line
from tsr.inference.budget import MAX_PARAMETERS, Extent, check_transforms, is_builtin, measure, parameter_budget
from tsr.inference.calibration import best_temperature
from tsr.inference.close_up import LONGEST
from tsr.inference.detection import AFFORDABLE, Detector
from tsr.inference.model_file import Blueprint, Header, format_for, read_header
from tsr.inference.predictions import Predictions
from tsr.models.backbone import Backbone
from tsr.models.finder import Finder
from tsr.models.layers import plain_layers, use_plain_layers
from tsr.models.precision import full_precision
from tsr.models.signnet import SignNet
from tsr.models.summary import Layer, summarise
from tsr.models.zoo import is_backbone
from tsr.targets import Kind
from tsr.transforms.pipeline import Preprocessing
from tsr.transforms.scaling import scale, to_images, to_pixels

__all__ = ["Blueprint", "Classifier"]

log = logging.getLogger(__name__)
MODEL = Kind("a model", ("tsr.models",), nn.Module)
DETECTOR = Kind("a detector", ("tsr.models.finder",), Finder)
CPU_BATCH, GPU_BATCH = 128, 1024
BATCH_VALUES = 2**27  # in one layer of a backbone or of a model from a file, for a whole batch
SLACK = 0.05  # a box that is a little off must not cut the sign
REBUILT = 4  # timm builds a pruned model in full, and then replaces its layers
MIN_TEMPERATURE, MAX_TEMPERATURE = 0.001, 1000
VIEW_FAULT = "view size is not compatible"  # torch's words when `view` meets a tensor with its channels last


def scoring_batch(device: str) -> int:
    return GPU_BATCH if device.startswith(("cuda", "mps")) else CPU_BATCH


class Classifier(nn.Module):
    temperature: Tensor

    def __init__(
        self, blueprint: Blueprint, most_parameters: int = MAX_PARAMETERS, pretrained_file: Path | None = None
    ) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.class_names = blueprint.class_names
        self.outputs = len(self.class_names) + bool(blueprint.finder)  # with a detector, the last is `unknown`
        self.origin: str | None = None  # the file that it was read from
        check_transforms(blueprint.preprocessing, "preprocessing", blueprint.size)
        self.preprocessing = Preprocessing(blueprint.preprocessing)
        self.shape = height, width, channels = self.preprocessing.check(blueprint.size)
        given: dict[str, object] = {"channels": channels, "classes": self.outputs, "size": height}
        if is_backbone(blueprint.model):
            given["pretrained_file"] = pretrained_file
            most_parameters = min(REBUILT * most_parameters, MAX_PARAMETERS)
        elif blueprint.scaling == "model":
            raise InputError("'scaling' is model, but only model=timm has a scaling of its own. Set scaling=symmetric.")
        # The user's network may build parts that it then drops.
        with parameter_budget("model", most_parameters if is_builtin(blueprint.model) else MAX_PARAMETERS):
            self.network: nn.Module = build(blueprint.model, MODEL, "model", **given)
        if not isinstance(self.network, nn.Module):
            raise InputError(f"'model' should be a torch.nn.Module, and is a {type(self.network).__name__}.")
        if any(map(nn.parameter.is_lazy, [*self.network.parameters(), *self.network.buffers()])):
            with torch.no_grad():  # a lazy layer takes its shape from its first input
                self.network.eval()(torch.zeros(1, channels, height, width))
            self.network.train()
        builtin = is_builtin(blueprint.model)
        self.extent = measure(self.network, "model", channels, height, width) if builtin else Extent()
        self.finder: Finder | None = None
        if blueprint.finder:
            with parameter_budget("photos.finder", most_parameters if is_builtin(blueprint.finder) else MAX_PARAMETERS):
                self.finder = finder = build(blueprint.finder, DETECTOR, "photos.finder")
            if is_builtin(blueprint.finder):
                side = max(finder.side, AFFORDABLE) if finder.road_scenes else finder.side
                measure(finder, "photos.finder", 3, side, LONGEST * side)
        self.register_buffer("temperature", torch.ones(()))
        self.arrange(torch.channels_last)

    def arrange(self, memory_format: torch.memory_format) -> None:
        self.memory_format = memory_format
        self.to(memory_format=memory_format)

    def forward(self, pixels: Tensor, with_unknown: bool = False) -> Tensor:
        """Logits for preprocessed pixels (N, C, H, W), from 0 to 255."""
        logits = self.network(self.network_input(pixels))
        return logits if with_unknown or not self.finder else logits[:, :-1]

    def network_input(self, pixels: Tensor) -> Tensor:
        if isinstance(self.network, Backbone) and self.blueprint.scaling == "model":
            scaled = self.network.normalise(pixels)
        else:
            scaled = scale(pixels, self.blueprint.scaling)
        return scaled.contiguous(memory_format=self.memory_format)

    @torch.no_grad()
    def logits(self, prepared: Tensor | Images, with_unknown: bool = False) -> Tensor:
        """For any number of uint8 images that have been through `preprocessing`."""
        device = next(self.parameters()).device
        count = scoring_batch(device.type)
        if self.origin or isinstance(self.network, Backbone):
            count = min(count, BATCH_VALUES // self.extent.widest)
        logits = torch.empty(0)
        try:
            with full_precision(device.type):
                for start in range(0, len(prepared) or 1, count):
                    some = self(to_pixels(torch.as_tensor(prepared[start : start + count]).to(device)), with_unknown)
                    if not start:  # small tensors that outlive their batch would keep its memory from being reused
                        logits = some.new_empty((len(prepared), *some.shape[1:]))
                    logits[start : start + count] = some
        except KernelError as error:
            if not self.origin:  # a run must keep to the layers that its config names
                raise
            log.warning("tsr's fast layers cannot be compiled here (%s), so it uses torch's own.", error.cause)
            use_plain_layers(self)
            return self.logits(prepared, with_unknown)
        if self.origin and not (logits / self.temperature).isfinite().all():
            raise InputError(f"{self.origin} is damaged: its answers are not finite.")
        return logits

    def probabilities(self, prepared: Images, with_unknown: bool = False) -> np.ndarray:
        prepared = prepared if isinstance(prepared, LazyImages) else np.ascontiguousarray(prepared)
        logits = self.eval().logits(prepared, with_unknown)
        return (logits / self.temperature).softmax(1).cpu().numpy()

    def name_cutouts(self, pixels: Tensor) -> Tensor:
        """Probabilities for RGB pixels, with a last column for all that is none of the classes.

        A model that has not learnt that class gets one half there, so that a class needs as much to be chosen.
        """
        images = to_images(pixels)
        prepared = self.preprocessing(images.cpu().numpy()) if self.preprocessing.transforms else images
        return self.with_other((self.logits(prepared, with_unknown=True) / self.temperature).softmax(1))

    @property
    def box_margin(self) -> float:
        """The room to leave around a detector's box, as a share of its side."""
        return max(self.blueprint.margin, SLACK)

    def detector(self, finder: Finder) -> Detector:
        return Detector(finder, self.name_cutouts, self.blueprint.size, self.box_margin)

    def with_other(self, probabilities: Tensor) -> Tensor:
        return probabilities if self.finder else F.pad(probabilities, (0, 1), value=0.5)

    def calibrate(self, prepared: Images, labels: np.ndarray) -> None:
        logits = self.eval().logits(prepared, with_unknown=True)
        self.temperature.fill_(best_temperature(logits, torch.from_numpy(labels)))

    def score(self, prepared: SignSet) -> Predictions:
        return Predictions(self.probabilities(prepared.images), prepared.labels, prepared.class_names)

    def layers(self) -> list[Layer]:
        return summarise(self.network, self.shape[2], *self.shape[:2])

    def start_from(self, source: Classifier, with_detector: bool = True) -> None:
        """Take another classifier's weights. With other classes, the last dense layer stays as it is."""
        ours, theirs = self.network.state_dict(), source.network.state_dict()
        if source.class_names != self.class_names or bool(source.finder) != bool(self.finder):
            heads = [name for name, module in self.network.named_modules() if isinstance(module, nn.Linear)][-1:]
            heads = self.network.classifiers if isinstance(self.network, Backbone) else heads
            theirs |= {key: ours[key] for key in ours if key.rpartition(".")[0] in heads}
        if {key: value.shape for key, value in ours.items()} != {key: value.shape for key, value in theirs.items()}:
            raise InputError(
                "'init_from' is a different network. Leave 'model' and its shape as the source has them, "
                "or set init_from=null to start from random weights."
            )
        self.network.load_state_dict(theirs)
        if isinstance(self.network, SignNet):
            self.network.freeze_stages()
        if with_detector and self.finder and source.finder and self.blueprint.finder == source.blueprint.finder:
            self.finder.load_state_dict(source.finder.state_dict())

    @property
    def fingerprint(self) -> str:
        """A hash of the weights."""
        return hashlib.sha256(safetensors.torch.save(self._tensors())).hexdigest()[:16]

    def to_bytes(self) -> bytes:
        description = json.dumps({"format": format_for(self.blueprint), **asdict(self.blueprint)})
        return safetensors.torch.save(self._tensors(), {"tsr": description})

    @classmethod
    def from_file(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(
                f"there is no model file {path}. To get one from a run: tsr export RUN --out FILE.safetensors"
            )
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is a graph for other runtimes. tsr loads what --out FILE.safetensors exports.")
        with path.open("rb") as file:
            return cls._read(file, path.stat().st_size, str(path))

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the model file") -> Self:
        return cls._read(io.BytesIO(content), len(content), what)

    @classmethod
    def _read(cls, file: BinaryIO, size: int, what: str) -> Self:
        """The weights are read only once the header's network is known to have their shapes."""
        try:
            classifier = cls._described(read_header(file, size, what), what)
            file.seek(0)
            tensors = safetensors.torch.load(file.read())
            if any(tensor.is_complex() for tensor in tensors.values()):
                raise ValueError("a weight is not a real number")
            classifier.load_state_dict(tensors)
            if not all(tensor.isfinite().all() for tensor in classifier.parameters()):
                raise ValueError("a weight is not finite")
            if not MIN_TEMPERATURE <= classifier.temperature <= MAX_TEMPERATURE:
                raise ValueError(f"its temperature is not from {MIN_TEMPERATURE} to {MAX_TEMPERATURE}")
        except (safetensors.SafetensorError, AttributeError, LookupError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{what} is damaged, or is not a tsr model ({one_line(error)[:120]}).") from error
        classifier.origin = what
        model = classifier.eval().blueprint.model
        if (is_backbone(model) or not is_builtin(model)) and classifier._needs_contiguous():
            classifier.arrange(torch.contiguous_format)
        return classifier

    def _needs_contiguous(self) -> bool:
        """A model file does not say which memory format it was trained in."""
        height, width, channels = self.shape
        try:
            with torch.no_grad(), torch.random.fork_rng([]), plain_layers(self.network):
                self(torch.zeros(2, channels, height, width))
        except Exception as error:  # any other fault shows when the model is used
            return VIEW_FAULT in str(error)
        return False

    @classmethod
    def _described(cls, header: Header, what: str) -> Self:
        try:
            classifier = cls(header.blueprint, min(header.weights, MAX_PARAMETERS))
        except InputError as error:
            raise InputError(f"{what} cannot be used: {error}") from error
        if is_builtin(header.blueprint.model):  # the user's network is trusted, and is not measured
            if {name: tuple(value.shape) for name, value in classifier.state_dict().items()} != header.shapes:
                raise ValueError("its weights are not those of the network that it describes")
            if classifier.extent.outputs != (classifier.outputs,):
                raise ValueError("its network does not give one output for each class")
        return classifier

    def _tensors(self) -> dict[str, Tensor]:
        weights = self.state_dict().items()
        return {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in weights}
