"""Weights, preprocessing and class names in one object and one file."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from tsr.components import Kind, Spec, build
from tsr.data.signset import SignSet
from tsr.errors import InputError, one_line, require_format
from tsr.inference.calibration import best_temperature
from tsr.inference.predictions import Predictions
from tsr.models.finder import Finder
from tsr.models.summary import Layer, summarise
from tsr.transforms.pipeline import Preprocessing
from tsr.transforms.scaling import scale, to_pixels

FORMAT = 1
MODEL = Kind("a model", ("tsr.models",), nn.Module)
FINDER = Kind("a finder", ("tsr.models.finder",), Finder)
USUAL_MARGIN = 0.13  # around a sign in GTSRB, as a share of its side
MAX_BYTES = 2**31
CPU_BATCH, GPU_BATCH = 128, 1024


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a classifier, but its weights.

    `choices` names the config options behind it, and `margin` is the room around the signs that it learnt from. One
    with a `finder` has a last output more, for all that is none of its classes.
    """

    model: Spec
    preprocessing: Spec
    scaling: str
    size: int
    class_names: tuple[str, ...]
    choices: dict[str, str | None] = field(default_factory=dict)
    margin: float = USUAL_MARGIN
    finder: Spec | None = None


class Classifier(nn.Module):
    temperature: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.class_names = blueprint.class_names
        self.preprocessing = Preprocessing(blueprint.preprocessing)
        self.shape = height, _, channels = self.preprocessing.check(blueprint.size)
        given = {"channels": channels, "classes": len(self.class_names) + bool(blueprint.finder), "size": height}
        self.network: nn.Module = build(blueprint.model, MODEL, "model", **given)
        if not isinstance(self.network, nn.Module):
            raise InputError(f"'model' should be a torch.nn.Module, and is a {type(self.network).__name__}.")
        self.finder: Finder | None = build(blueprint.finder, FINDER, "photos.finder") if blueprint.finder else None
        self.register_buffer("temperature", torch.ones(()))
        self.arrange(torch.channels_last)

    def arrange(self, memory_format: torch.memory_format) -> None:
        self.memory_format = memory_format
        self.to(memory_format=memory_format)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor, with_unknown: bool = False) -> Tensor:
        """Logits for preprocessed pixels (N, C, H, W), from 0 to 255."""
        logits = self.network(scale(pixels, self.blueprint.scaling).contiguous(memory_format=self.memory_format))
        return logits if with_unknown or not self.finder else logits[:, :-1]

    @torch.no_grad()
    def logits(self, prepared: Tensor, with_unknown: bool = False) -> Tensor:
        """For any number of uint8 images that have been through `preprocessing`."""
        device = next(self.parameters()).device
        batches = prepared.split(CPU_BATCH if device.type == "cpu" else GPU_BATCH)
        return torch.cat([self(to_pixels(batch.to(device)), with_unknown) for batch in batches])

    def probabilities(self, prepared: np.ndarray, with_unknown: bool = False) -> np.ndarray:
        logits = self.eval().logits(torch.from_numpy(np.ascontiguousarray(prepared)), with_unknown)
        return (logits / self.temperature).softmax(1).cpu().numpy()

    def calibrate(self, prepared: SignSet) -> None:
        logits = self.eval().logits(torch.from_numpy(prepared.images), with_unknown=True)
        self.temperature.fill_(best_temperature(logits, torch.from_numpy(prepared.labels)))

    def score(self, prepared: SignSet) -> Predictions:
        return Predictions(self.probabilities(prepared.images), prepared.labels, self.class_names)

    def layers(self) -> list[Layer]:
        return summarise(self.network, self.shape[2], *self.shape[:2])

    def start_from(self, source: "Classifier") -> None:
        """Take another classifier's weights. With other classes, the last dense layer stays as it is."""
        ours, theirs = self.network.state_dict(), source.network.state_dict()
        if source.class_names != self.class_names or bool(source.finder) != bool(self.finder):
            heads = [name for name, module in self.network.named_modules() if isinstance(module, nn.Linear)][-1:]
            theirs |= {key: ours[key] for key in ours if key.rpartition(".")[0] in heads}
        if {key: value.shape for key, value in ours.items()} != {key: value.shape for key, value in theirs.items()}:
            raise InputError("'init_from' is a different network. Leave 'model' and its shape as the source has them.")
        self.network.load_state_dict(theirs)
        if self.finder and source.finder and self.blueprint.finder == source.blueprint.finder:
            self.finder.load_state_dict(source.finder.state_dict())

    @property
    def fingerprint(self) -> str:
        """A hash of the weights."""
        return hashlib.sha256(safetensors.torch.save(self._tensors())).hexdigest()[:16]

    def to_bytes(self) -> bytes:
        description = json.dumps({"format": FORMAT, **asdict(self.blueprint)})
        return safetensors.torch.save(self._tensors(), {"tsr": description})

    @classmethod
    def from_file(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(
                f"there is no model file {path}. To get one from a run: tsr export RUN --out FILE.safetensors"
            )
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**30} GB, the limit for a model file.")
        return cls.from_bytes(path.read_bytes(), str(path))

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the model file") -> Self:
        try:
            tensors = safetensors.torch.load(content)
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            description = json.loads(header["__metadata__"]["tsr"])
            require_format(description.pop("format", None), FORMAT, what)
            classifier = cls(Blueprint(**description | {"class_names": tuple(description["class_names"])}))
            classifier.load_state_dict(tensors)
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{what} is damaged, or is not a tsr model ({one_line(error)[:120]}).") from error
        return classifier.eval()

    def _tensors(self) -> dict[str, Tensor]:
        weights = self.state_dict().items()
        return {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in weights}
