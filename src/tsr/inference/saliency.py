"""Where a network looked, and what its first convolution made of an image.

Torch's operations are watched, not the network's modules, so it does not matter how a model is put together.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from tsr.errors import one_line
from tsr.inference.classifier import Classifier
from tsr.models.layers import plain_layers
from tsr.transforms.scaling import to_pixels

log = logging.getLogger(__name__)
GRAD_CAM, OCCLUSION = "Grad-CAM", "occlusion"
BATCH = 8
LEAST_SIDE = 4  # a coarser feature map locates nothing
STEPS = 8  # occlusion moves its patch by this part of the side, and the patch is twice as wide
# These may keep a tensor's shape and yet move its pixels.
MOVING: tuple[str, ...] = (
    "flip",
    "roll",
    "rot90",
    "transpose",
    "permute",
    "swap",
    "movedim",
    "grid_sample",
    "gather",
    "index_select",
)
MOVING += ("matmul", "einsum", "__get__")  # the last is for properties, such as mT


class Saliency(NamedTuple):
    maps: np.ndarray | None  # (images, height, width), each from 0 to 1; None if no method worked
    method: str = GRAD_CAM
    why_not: str = ""  # why it is not Grad-CAM


class Unsuited(Exception):
    """Grad-CAM would say nothing, or mislead, for this network."""


def saliency(classifier: Classifier, prepared: np.ndarray, classes: np.ndarray) -> Saliency:
    """What speaks for each class in its preprocessed image: by Grad-CAM where the network allows, else by occlusion."""
    images, wanted = torch.from_numpy(prepared), torch.from_numpy(classes)
    classifier.eval()
    try:
        batches = zip(images.split(BATCH), wanted.split(BATCH), strict=True)
        return Saliency(_scaled(torch.cat([_grad_cam(classifier, *batch) for batch in batches])))
    except Unsuited as error:
        why_not = str(error)
    except Exception as error:  # a user's network may fail in any way once it is asked for gradients
        why_not = f"its gradients cannot be taken ({one_line(error):.150})"
    try:
        maps = [_occlusion(classifier, image, label) for image, label in zip(images, wanted, strict=True)]
        return Saliency(_scaled(torch.stack(maps)), OCCLUSION, why_not)
    except Exception as error:
        return Saliency(None, OCCLUSION, f"{why_not}, and it fails on partly covered images ({one_line(error):.150})")


def first_feature_maps(classifier: Classifier, prepared: np.ndarray) -> np.ndarray | None:
    """The first convolution's output (filters, height, width) for one preprocessed image, if the network has one."""
    inputs = classifier.network_input(to_pixels(torch.from_numpy(prepared[None])))
    try:
        with torch.no_grad(), plain_layers(classifier.network), _Trace(inputs) as trace:
            classifier.eval().network(inputs)
    except Exception as error:
        log.warning("cannot show the feature maps: %s", one_line(error))
        return None
    return None if trace.first is None else trace.first[0].float().nan_to_num().numpy()


class _Map(NamedTuple):
    """A tensor whose positions are those of the image."""

    values: Tensor
    span: np.ndarray  # the share of the image's height and width that it covers, around the middle
    learnt: bool  # whether a convolution lies between the image and it


class _Trace(TorchFunctionMode):
    """Follows the image through a forward pass, for as long as positions keep their meaning."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.maps = {id(inputs): _Map(inputs, np.ones(2), False)}  # in the order of their making
        self.turned: dict[int, _Map] = {}  # those with their channels last, as a layer norm takes them
        self.first: Tensor | None = None
        self.obstacle = "it has no 2-D convolution that tsr can see"

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.ndim == 4 and result.is_floating_point():
            self._follow(getattr(function, "__name__", ""), args, kwargs or {}, result)
        return result

    def _follow(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Tensor) -> None:
        given = [x for arg in (*args, *kwargs.values()) for x in (arg if isinstance(arg, list | tuple) else [arg])]
        if self._follow_turned(name, given, result):
            return
        sources = [self.maps[id(x)] for x in given if id(x) in self.maps]
        source = max(sources, key=lambda found: found.values.shape[2], default=None)
        sides, convolves = np.array(result.shape[2:]), name == "conv2d"
        if convolves and sides.min() > 1:
            self.first = result.detach().clone() if self.first is None else self.first
            self.obstacle = "" if source else "it crops or rearranges the image on the way to its last convolution"
        if source is None or any(word in name for word in MOVING):
            return
        before, span = np.array(source.values.shape[2:]), source.span
        if convolves:
            call = dict(zip(("input", "weight", "bias", "stride"), args, strict=False)) | kwargs
            stride = np.array(call.get("stride", 1))
            span = span * np.minimum(1, sides * stride / before)  # without padding, it loses the border
            if 1 < call["weight"].shape[2] <= stride.min() and not source.learnt:
                self.obstacle = "its only convolution cuts the image into patches"
        elif name == "pad":
            span = span * sides / before
        elif (sides != before).any() and "pool" not in name and name != "interpolate":
            return
        self.maps.pop(id(result), None)  # an operation in place makes it anew
        self.maps[id(result)] = _Map(result, span, convolves or any(found.learnt for found in sources))

    def _follow_turned(self, name: str, given: list[Any], result: Tensor) -> bool:
        """There and back again, as in ConvNeXt, with at most a layer norm between."""
        order = [x for x in given if isinstance(x, int)] if name == "permute" else None
        source = id(given[0]) if given else None
        if order == [0, 2, 3, 1] and source in self.maps:
            self.turned[id(result)] = self.maps[source]._replace(values=result)
        elif name == "layer_norm" and source in self.turned:
            self.turned[id(result)] = self.turned[source]._replace(values=result)
        elif order == [0, 3, 1, 2] and source in self.turned:
            self.maps[id(result)] = self.turned[source]._replace(values=result)
        else:
            return False
        return True


def _grad_cam(classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
    """Activations times gradients in the last feature map.

    The gradients are not averaged over the positions first (HiResCAM). After global average pooling that is the same.
    Before a dense layer, as in LeNet, the average would light up places that the network ignores.
    """
    with torch.enable_grad(), plain_layers(classifier.network):
        inputs = classifier.network_input(to_pixels(images).requires_grad_())  # the weights may all be frozen
        with _Trace(inputs) as trace:
            logits = classifier.network(inputs)
        if trace.obstacle:
            raise Unsuited(trace.obstacle)
        maps = [m for m in trace.maps.values() if m.learnt and min(m.values.shape[2:]) >= LEAST_SIDE]
        if not (maps := [m for m in maps if len(m.values) == len(images)]):
            raise Unsuited(f"it has no feature map of at least {LEAST_SIDE}×{LEAST_SIDE}")
        if (maps := [m for m in maps if m.values.requires_grad]) and logits.requires_grad:
            evidence = _evidence(logits, classes).sum()
            gradients = torch.autograd.grad(evidence, [m.values for m in maps], allow_unused=True)
            for found, gradient in zip(reversed(maps), reversed(gradients), strict=True):
                if gradient is not None:
                    heat = (found.values.detach().float() * gradient).sum(1, keepdim=True).relu()
                    return _over_image(heat, found.span, images.shape[1:3])
    raise Unsuited("no gradient reaches its feature maps")


def _over_image(heat: Tensor, span: np.ndarray, sides: Sequence[int]) -> Tensor:
    zoom = torch.tensor([[1 / span[1], 0, 0], [0, 1 / span[0], 0]], dtype=torch.float32).expand(len(heat), 2, 3)
    grid = F.affine_grid(zoom, [len(heat), 1, *sides], align_corners=False)
    return F.grid_sample(heat, grid, align_corners=False)[:, 0]


def _occlusion(classifier: Classifier, image: Tensor, label: Tensor) -> Tensor:
    """How far the evidence falls, on average, when a pixel lies under a patch of the image's mean colour."""
    starts = torch.arange(STEPS - 1)[:, None]
    steps = (torch.arange(side) * STEPS // side for side in image.shape[:2])
    rows, columns = ((starts <= step) & (step < starts + 2) for step in steps)
    patches = (rows[:, None, :, None] & columns[None, :, None, :]).flatten(0, 1)
    covered = torch.where(patches[..., None], image.float().mean((0, 1)).to(image.dtype), image)
    logits = classifier.logits(torch.cat([image[None], covered]), with_unknown=True)
    evidence = _evidence(logits, label.expand(len(logits)))
    return ((evidence[0] - evidence[1:])[:, None, None] * patches).sum(0).relu() / patches.sum(0)


def _evidence(logits: Tensor, classes: Tensor) -> Tensor:
    """A logit less the mean of all, since what raises every logit alike decides nothing."""
    return logits.float().gather(1, classes[:, None])[:, 0] - logits.float().mean(1)


def _scaled(maps: Tensor) -> np.ndarray:
    maps = maps.nan_to_num(0, 0, 0)
    return (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-30)).numpy()
