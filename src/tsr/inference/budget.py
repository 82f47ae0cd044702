"""What a network and a list of transforms may cost. Training keeps to the same limits, so its models always open."""

import json
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook as on_new_layer
from torch.nn.modules.module import register_module_parameter_registration_hook as on_new_parameter
from torch.overrides import TorchFunctionMode

from tsr.components import Spec
from tsr.errors import InputError, blame
from tsr.limits import is_out_of_memory, stays_within
from tsr.models.backbone import Backbone
from tsr.transforms.pipeline import Preprocessing
from tsr.trust import trusted

MAX_LAYERS, MAX_PARAMETERS = 10_000, 2**28
MAX_ACTIVATIONS, MAX_MULTIPLY_ADDS = 2**25, 10**11  # for one image: in any one layer, and in all
MAX_TRANSFORMS, MAX_IMAGE_VALUES = 100, 3 * 1024**2
TRIAL_BYTES, TRIAL_SECONDS = 2**30, 3
TRIAL_IMAGES = {"preprocessing": 16, "augmentation": 2}  # opening a model file runs the first on many images
# With small settings, these need no trial.
CHEAP = ("albumentations.CLAHE", "albumentations.Equalize", "albumentations.ToGray", "tsr.transforms.colour.")
BATCHED = ("tsr.transforms.batch.", "tsr.transforms.jitter.")  # their cost does not depend on their settings
PATH_SETTINGS = ("reference_images", "font_path")  # all that albumentations opens


def is_builtin(spec: Spec) -> bool:
    """The user's own code is trusted, and may do what a trial would not survive."""
    return isinstance(target := spec.get("_target_"), str) and target.startswith(("tsr.", "albumentations."))


@contextmanager
def parameter_budget(key: str, limit: int = MAX_PARAMETERS) -> Iterator[None]:
    """Stop building a network as it outgrows the limits. A layer registers its weights before it touches them."""
    thread, layers, parameters = threading.get_ident(), 0, 0

    def count(owner: nn.Module, name: str, new: nn.Module | Tensor | None) -> None:
        nonlocal layers, parameters
        if threading.get_ident() != thread:
            return
        layers += isinstance(new, nn.Module)
        parameters += new.numel() if isinstance(new, Tensor) and not nn.parameter.is_lazy(new) else 0
        if layers > MAX_LAYERS:
            raise InputError(f"'{key}' has more than {MAX_LAYERS:,} layers, the limit.")
        if parameters > limit:
            reason = "the limit" if limit == MAX_PARAMETERS else "all that the file has weights for"
            raise InputError(f"'{key}' has more than {limit:,} parameters, {reason}.")

    with on_new_layer(count), on_new_parameter(count):
        yield


class Extent(NamedTuple):
    widest: int = 1  # the most values that a layer gives for one image
    outputs: tuple[int, ...] | None = None  # the shape of the result for one image, if it gives one


def measure(network: nn.Module, key: str, channels: int, height: int, width: int) -> Extent:
    """Refuse a network that needs too much for one image. A batch of no images shows that at no cost."""
    if isinstance(network, Backbone):
        return _measure_on_image(network, key, channels, height, width)
    widest, multiply_adds = channels * height * width, 0

    def count(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        nonlocal widest, multiply_adds
        values = layer.out_channels * math.prod(inputs[0].shape[2:]) // math.prod(layer.stride)
        widest, multiply_adds = max(widest, values), multiply_adds + values * math.prod(layer.weight.shape[1:])

    result = None
    with ExitStack() as undo, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        undo.callback(network.train)
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                undo.enter_context(layer.register_forward_pre_hook(count))
        if widest <= MAX_ACTIVATIONS:
            with suppress(Exception):  # the image does not fit the network, which its first real use will say
                result = network.eval()(torch.zeros(0, channels, height, width))
    _require_small(widest, multiply_adds, key, height, width)
    return Extent(widest, tuple(result.shape[1:]) if isinstance(result, Tensor) else None)


def _measure_on_image(network: nn.Module, key: str, channels: int, height: int, width: int) -> Extent:
    """Attention cannot take a batch of no images. So take one, and stop at the first operation past a limit."""
    with ExitStack() as undo, torch.no_grad(), blame(key, f"fails on {channels}×{height}×{width} images"):
        undo.callback(network.train)
        network.eval()
        with _Meter(partial(_require_small, key=key, height=height, width=width)) as meter:
            result = network(torch.zeros(1, channels, height, width))
    return Extent(meter.widest, tuple(result.shape[1:]))


class _Meter(TorchFunctionMode):
    def __init__(self, check: Callable[[int, int], None]) -> None:
        super().__init__()
        self.check, self.widest, self.multiply_adds = check, 1, 0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if isinstance(result, Tensor):
            self.widest = max(self.widest, result.numel())
            if name in ("conv2d", "linear") and len(args) > 1:
                self.multiply_adds += result.numel() * math.prod(args[1].shape[1:])
            elif name == "matmul":
                self.multiply_adds += result.numel() * args[0].shape[-1]
            elif name == "scaled_dot_product_attention" and len(args) > 1:
                self.multiply_adds += 2 * result.numel() * args[1].shape[-2]
            self.check(self.widest, self.multiply_adds)
        return result


def _require_small(widest: int, multiply_adds: int, key: str, height: int, width: int) -> None:
    if widest > MAX_ACTIVATIONS or multiply_adds > MAX_MULTIPLY_ADDS:
        raise InputError(
            f"'{key}' is too large for {height}×{width} images: the limits are {MAX_ACTIVATIONS:,} values in a layer "
            f"and {MAX_MULTIPLY_ADDS:,} multiply-adds."
        )


def check_transforms(section: Spec, key: str, size: int) -> None:
    """Refuse transforms that read files, or that take too much memory or time."""
    specs = [value for value in _nested(section) if isinstance(value, dict) and "_target_" in value]
    if len(specs) > MAX_TRANSFORMS:
        raise InputError(f"'{key}' has {len(specs):,} transforms, and the limit is {MAX_TRANSFORMS}.")
    for spec in filter(is_builtin, specs):
        for name in PATH_SETTINGS:
            for path in _nested(spec.get(name)):
                if not isinstance(path, list | None) and not _lies_in_trusted_folder(str(path)):
                    raise InputError(f"'{key}' reads {path!r:.200}. To allow that, name its folder with --config-dir.")
    each_image = [spec for spec in specs if is_builtin(spec) and not spec["_target_"].startswith(BATCHED)]
    if len(each_image) <= 4 and all(map(_is_cheap, each_image)):
        return
    if not _passes_trial(json.dumps(section), TRIAL_IMAGES[key], size):
        raise InputError(
            f"'{key}' is too costly: the limits are {TRIAL_BYTES // 2**30} GB and {TRIAL_SECONDS} s for a trial on a "
            f"few images, and {MAX_IMAGE_VALUES:,} values in an image."
        )


def _nested(value: Any) -> Iterator[Any]:
    yield value
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _nested(member)


def _lies_in_trusted_folder(path: str) -> bool:
    return any(Path(path).resolve().is_relative_to(folder) for folder in trusted().folders)


def _is_cheap(spec: Spec) -> bool:
    settings = _nested({name: value for name, value in spec.items() if name not in ("_target_", "method")})
    numbers = [value for value in settings if not isinstance(value, dict | list)]
    return str(spec["_target_"]).startswith(CHEAP) and all(isinstance(n, int | float) and n <= 16 for n in numbers)


@cache
def _passes_trial(section: str, count: int, size: int) -> bool:
    """albumentations bounds few of its settings, so only running a transform shows its cost."""
    import albumentations  # noqa: F401  # or the trial would be charged for it

    return stays_within(partial(_trial, json.loads(section), count, size), TRIAL_BYTES, TRIAL_SECONDS)


def _trial(section: Spec, count: int, size: int) -> None:
    """The transforms as they are written, then with none left to chance, and then each by itself."""
    torch.set_num_threads(1)
    listed = [section] if "_target_" in section else section.get("transforms")
    certain = _builtin(listed, without="p")  # which a preprocessing then sets to 1
    alone = [[spec] for spec in _nested(certain) if isinstance(spec, dict) and "_target_" in spec]
    for specs in {json.dumps(specs): specs for specs in [_builtin(listed), certain, *alone]}.values():
        images = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
        for spec in specs:
            try:
                images = Preprocessing({"transforms": [spec]})(images)
            except Exception as error:  # any other mistake is named when the transforms are built for use
                if is_out_of_memory(error):
                    raise
            if images[0].size > MAX_IMAGE_VALUES:
                raise MemoryError


def _builtin(specs: Any, without: str = "") -> list[Spec]:
    found = [spec for spec in specs if isinstance(spec, dict) and is_builtin(spec)] if isinstance(specs, list) else []
    return [
        {key: _builtin(value, without) if key == "transforms" else value for key, value in s.items() if key != without}
        for s in found
    ]
