"""albumentations pipelines, built from config sections. Images are uint8 arrays (N, H, W, C) on both sides."""

import inspect
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any

import cv2
import numpy as np
import torch

from tsr.components import Kind, Spec, build, locate
from tsr.errors import InputError, one_line, suggest

cv2.setNumThreads(1)  # on images this small, OpenCV's threads cost more than they give
CHUNK = 128  # images that stay in the processor's cache


@cache
def _kind() -> Kind:
    import albumentations as A  # takes a second, and many models need none of it

    return Kind("an albumentations transform", ("albumentations", "tsr.transforms"), (A.BasicTransform, A.BaseCompose))


class Preprocessing:
    """Transforms that always give the same result, so that it can be cached and repeated on new photos."""

    def __init__(self, section: Spec) -> None:
        self.section = section
        self.transforms = _build_section(section, "preprocessing", always=True)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        for transform in self.transforms:
            images = _apply(transform, images)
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


class Augmentation:
    """Random transforms of RGB images, one image at a time, ahead of the preprocessing."""

    def __init__(self, section: Spec) -> None:
        self.transforms = _build_section(section, "augmentation", always=False)
        if self.transforms:
            from albumentations import Compose

            self.pipeline = Compose(self.transforms)

    def __bool__(self) -> bool:
        return bool(self.transforms)

    def __call__(self, images: np.ndarray, seed: int) -> np.ndarray:
        if all(hasattr(transform, "on_batch") and transform.p == 1 for transform in self.transforms):
            random = np.random.default_rng(seed)
            return reduce(lambda images, transform: transform.on_batch(images, random), self.transforms, images)
        self.pipeline.set_random_seed(seed)  # global seeds do not reach Compose
        return _stack((self.pipeline(image=image)["image"] for image in images), len(images), "augmentation")

    def check(self, size: int) -> None:
        shape = self(np.repeat(_probe(size), 24, axis=0), seed=0).shape[1:]
        if shape != (size, size, 3):
            raise InputError(f"'augmentation' must keep images {size}×{size}×3, but gives {'×'.join(map(str, shape))}.")


def _apply(transform: Any, images: np.ndarray) -> np.ndarray:
    from tsr.transforms.whole import for_whole_arrays

    if images.shape[3] == 3 and (whole := for_whole_arrays(transform)):
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # as many as the run was given
            return np.concatenate(list(pool.map(whole, np.split(images, range(CHUNK, len(images), CHUNK)))))
    return _stack((transform(image=image)["image"] for image in images), len(images), "preprocessing")


def _build_section(section: Spec, key: str, always: bool) -> list[Any]:
    """A section lists its `transforms`, or is itself one transform, such as a Compose."""
    if "_target_" in section:
        return [_build(section, key, always)]
    for name in section.keys() - {"transforms"}:
        raise InputError(f"unknown key '{key}.{name}'. {suggest(str(name), ['transforms'], prefix=f'{key}.')}")
    return _build_list(section.get("transforms", []), f"{key}.transforms", always)


def _build_list(specs: Any, key: str, always: bool) -> list[Any]:
    if not isinstance(specs, list):
        raise InputError(f"'{key}' should be a list of transforms, each with a _target_.")
    return [_build(spec, f"{key}.{index}", always) for index, spec in enumerate(specs)]


def _build(spec: Spec, key: str, always: bool) -> Any:
    parameters = inspect.signature(locate(spec, _kind(), key)).parameters
    if always and "p" in parameters:
        spec = {"p": 1.0, **spec}  # albumentations would apply most transforms to half of the images
    if "transforms" in spec:
        spec = {**spec, "transforms": _build_list(spec["transforms"], f"{key}.transforms", always)}
    with warnings.catch_warnings(action="ignore"):
        return build(spec, _kind(), key)


def _stack(results: Iterable[np.ndarray], count: int, key: str) -> np.ndarray:
    stacked = np.empty(0, np.uint8)
    try:
        for index, image in enumerate(results):
            if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
                raise InputError(f"'{key}' must give uint8 images. Remove Normalize and the like: 'scaling' does that.")
            if index == 0:
                stacked = np.empty((count, *np.atleast_3d(image).shape), np.uint8)
            stacked[index] = np.atleast_3d(image)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"'{key}' fails on an image: {one_line(error)}") from error
    return stacked


def _probe(size: int) -> np.ndarray:
    return np.random.default_rng(0).binomial(255, (0.4, 0.3, 0.2), (1, size, size, 3)).astype(np.uint8)
