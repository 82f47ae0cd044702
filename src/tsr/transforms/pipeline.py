"""albumentations pipelines, built from config sections. Images are uint8 arrays (N, H, W, C) on both sides."""

import random
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any

import cv2
import numpy as np
import torch
from torch import nn

from tsr.components import Spec, build, parameters_of
from tsr.errors import InputError, blame, suggest
from tsr.targets import Kind, locate
from tsr.transforms.mix import Mixed
from tsr.transforms.scaling import to_images, to_pixels

cv2.setNumThreads(1)  # on images this small, OpenCV's threads cost more than they give
CHUNK = 128  # images of 32 px that stay in the processor's cache


@cache
def _kind() -> Kind:
    import albumentations as A  # takes a second, and many models need none of it

    return Kind("an albumentations transform", ("albumentations", "tsr.transforms"), (A.BasicTransform, A.BaseCompose))


class Preprocessing:
    """Transforms that always give the same result, so that it can be cached and repeated on new photos."""

    def __init__(self, section: Spec) -> None:
        self.section = section
        self._by_key = _build_section(section, "preprocessing", always=True)
        self.transforms = list(self._by_key.values())

    def __call__(self, images: np.ndarray) -> np.ndarray:
        for key, transform in self._by_key.items():
            with blame(key, "fails on an image"):
                images = _apply(transform, images, key)
        return images

    def check(self, size: int) -> tuple[int, ...]:
        """Refuse a pipeline that is random, and return the shape of its images."""
        first, *others = self(np.repeat(_probe(size), 64, axis=0))
        if any(not np.array_equal(first, other) for other in others):
            raise InputError(
                "'preprocessing' gives random results. Set p: 1 and equal bounds, such as clip_limit: [2, 2], "
                "or move the transform to 'augmentation'."
            )
        return first.shape

    def keeps_colours(self, size: int) -> bool:
        """Whether its images are still RGB or gray, judged by what it makes of white, red, green and blue ones."""
        shades = np.random.default_rng(0).integers(96, 256, (size, size, 1))
        colours = np.array([[1, 1, 1], *np.eye(3)])[:, None, None]
        results = self((shades * colours).astype(np.uint8)).astype(float)
        if (results == results[..., :1]).all():
            return bool(results[0].any())  # white has no hue and no saturation
        white, *primaries = results.mean((1, 2))
        return bool(len(white) == 3 and np.ptp(white) < 8 and np.argmax(primaries, 1).tolist() == [0, 1, 2])


def takes_labels(transform: nn.Module) -> bool:
    """Whether it maps pixels and labels to both: it needs a second argument, or has one that is named for them."""
    others = list(parameters_of(transform.forward).values())[1:2]
    return any(second.default is second.empty or second.name in ("labels", "targets", "y") for second in others)


class BatchTransforms(nn.Sequential):
    """Torch modules for whole batches, and the config key of each."""

    def __init__(self, by_key: dict[str, nn.Module]) -> None:
        super().__init__(*by_key.values())
        self.by_key = by_key
        self.labelled = {key for key, transform in by_key.items() if takes_labels(transform)}

    def with_labels(self, pixels: torch.Tensor, labels: Any) -> tuple[torch.Tensor, Any]:
        for key, transform in self.by_key.items():
            pixels, labels = transform(pixels, labels) if key in self.labelled else (transform(pixels), labels)
        return pixels, labels

    def check(self, pixels: torch.Tensor, labels: Any = None) -> tuple[str | None, Any]:
        """Refuse one that fails. Returns the key of the last that changes the pixels' shape or type, and the labels."""
        reshaping = None
        for key, transform in self.by_key.items():
            before, labelled = (pixels.shape, pixels.dtype), key in self.labelled
            with blame(key, f"fails on a batch of {'×'.join(map(str, pixels.shape))}"):
                result = transform(pixels, labels) if labelled else (transform(pixels), labels)
            if labelled and not (isinstance(result, tuple | list) and len(result) == 2 and _are_labelled(*result)):
                raise InputError(f"'{key}' takes labels, so it should return pixels, and a label for each image.")
            pixels, labels = result
            if not isinstance(pixels, torch.Tensor) or not pixels.isfinite().all():
                raise InputError(f"'{key}' should return a tensor of pixels from 0 to 255.")
            reshaping = reshaping if (pixels.shape, pixels.dtype) == before else key
        return reshaping, labels


def _are_labelled(pixels: Any, labels: Any) -> bool:
    first = labels.first if isinstance(labels, Mixed) else labels
    return all(isinstance(part, torch.Tensor) for part in (pixels, first)) and first.shape[:1] == pixels.shape[:1]


class Augmentation:
    """Random transforms of RGB images, ahead of the preprocessing: those of the section, and then those of `batch`."""

    def __init__(self, section: Spec, batch: BatchTransforms | None = None) -> None:
        self.section, self.batch = section, batch
        self.transforms = list(_build_section(section, "augmentation", always=False).values())
        if self.transforms:
            from albumentations import Compose

            self.pipeline = Compose(self.transforms)

    def __bool__(self) -> bool:
        return bool(self.transforms or self.batch)

    def __call__(self, images: np.ndarray, seed: int) -> np.ndarray:
        """`batch` draws from torch's generator, and the others from the seed."""
        images = self._each_image(images, seed)
        if self.batch:
            chunks = torch.from_numpy(images).split(CHUNK)
            images = torch.cat([to_images(self.batch(to_pixels(chunk))) for chunk in chunks]).numpy()
        return images

    def _each_image(self, images: np.ndarray, seed: int) -> np.ndarray:
        generator = np.random.default_rng(seed)
        if all(hasattr(transform, "on_batch") and transform.p == 1 for transform in self.transforms):
            return reduce(lambda images, transform: transform.on_batch(images, generator), self.transforms, images)
        # All draw from one stream. `set_random_seed` would give each a copy of it, and so the same draws.
        self.pipeline.set_random_state(generator, random.Random(seed))
        with blame("augmentation", "fails on an image"):
            results = (self.pipeline(image=image, force_apply=True)["image"] for image in images)
            return _stack(results, len(images), "augmentation")

    def check(self, size: int) -> None:
        """Try each transform, however rare it is, and then the pipeline as it draws."""
        image = _probe(size)[0]
        for key, transform in _build_section(_certain(self.section), "augmentation", always=True).items():
            transform.set_random_seed(0)
            with blame(key, "fails on an image"):
                image = transform(image=image)["image"]
        with blame("augmentation", "fails on an image"):
            drawn = self._each_image(np.repeat(_probe(size), 24, axis=0), seed=0)
        for shape in {drawn.shape[1:], _stack([image], 1, "augmentation").shape[1:]} - {(size, size, 3)}:
            raise InputError(f"'augmentation' must keep images {size}×{size}×3, but gives {'×'.join(map(str, shape))}.")
        if self.batch:
            self.batch.check(to_pixels(torch.from_numpy(drawn)))


def _certain(spec: Spec) -> Spec:
    """The same transforms, but each that may apply does."""
    nested = {"transforms": [_certain(item) for item in spec["transforms"]]} if "transforms" in spec else {}
    return spec | nested | ({"p": 1.0} if spec.get("p") else {})


def _apply(transform: Any, images: np.ndarray, key: str) -> np.ndarray:
    from tsr.transforms.whole import for_whole_arrays

    if images.shape[3] == 3 and (whole := for_whole_arrays(transform)):
        count = max(1, CHUNK * 32 * 32 // (images.shape[1] * images.shape[2]))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # as many as the run was given
            return np.concatenate(list(pool.map(whole, np.split(images, range(count, len(images), count)))))
    return _stack((transform(image=image)["image"] for image in images), len(images), key)


def _build_section(section: Spec, key: str, always: bool) -> dict[str, Any]:
    """A section lists its `transforms`, or is itself one transform, such as a Compose. Each is under its config key."""
    if "_target_" in section:
        return {key: _build(section, key, always)}
    for name in section.keys() - {"transforms"}:
        raise InputError(f"unknown key '{key}.{name}'. {suggest(str(name), ['transforms'], prefix=f'{key}.')}")
    return _build_list(section.get("transforms", []), f"{key}.transforms", always)


def _build_list(specs: Any, key: str, always: bool) -> dict[str, Any]:
    if not isinstance(specs, list):
        raise InputError(f"'{key}' should be a list of transforms, each with a _target_.")
    return {f"{key}.{index}": _build(spec, f"{key}.{index}", always) for index, spec in enumerate(specs)}


def _build(spec: Spec, key: str, always: bool) -> Any:
    parameters = parameters_of(locate(spec, _kind(), key))
    if always and "p" in parameters:
        spec = {"p": 1.0, **spec}  # albumentations would apply most transforms to half of the images
    if "transforms" in spec:
        spec = {**spec, "transforms": list(_build_list(spec["transforms"], f"{key}.transforms", always).values())}
    with warnings.catch_warnings(action="ignore"):
        return build(spec, _kind(), key)


def _stack(results: Iterable[np.ndarray], count: int, key: str) -> np.ndarray:
    stacked = np.empty(0, np.uint8)
    for index, image in enumerate(results):
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
            raise InputError(f"'{key}' must give uint8 images. Remove Normalize and the like: 'scaling' does that.")
        if index == 0:
            stacked = np.empty((count, *np.atleast_3d(image).shape), np.uint8)
        stacked[index] = np.atleast_3d(image)
    return stacked


def _probe(size: int) -> np.ndarray:
    return np.random.default_rng(0).binomial(255, (0.4, 0.3, 0.2), (1, size, size, 3)).astype(np.uint8)
