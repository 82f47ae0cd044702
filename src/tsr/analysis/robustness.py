"""How accuracy falls as images get more like casual photos."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from tsr.analysis.intervals import Estimate, proportion
from tsr.data.lazy import changed
from tsr.data.signset import SignSet
from tsr.inference.classifier import Classifier

MIN_IMAGES, MAX_IMAGES = 100, 2000
MULTIPLY_ADDS = 2 * 10**11  # for each level. A large network gets fewer images


@dataclass(frozen=True)
class Distortion:
    """`apply` takes an image, a level, and a direction: 1 or -1."""

    unit: str
    levels: tuple[float, ...]
    apply: Callable[[np.ndarray, float, int], np.ndarray]


@dataclass(frozen=True)
class Robustness:
    name: str
    unit: str
    accuracies: dict[float, Estimate]
    examples: list[np.ndarray]
    images: int


def _warp(image: np.ndarray, degrees: float = 0, across: float = 1, down: float = 1) -> np.ndarray:
    centre = (np.array(image.shape[1::-1]) - 1) / 2
    linear = np.diag([across, down]) @ cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    matrix = np.column_stack([linear, centre - linear @ centre])
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def _margin(image: np.ndarray, level: float, direction: int) -> np.ndarray:
    pad = round(len(image) * level / 100)
    padded = cv2.copyMakeBorder(image, pad, pad, pad, pad, cv2.BORDER_REPLICATE)
    return cv2.resize(padded, image.shape[1::-1], interpolation=cv2.INTER_AREA)


def _aspect(image: np.ndarray, level: float, direction: int) -> np.ndarray:
    return _warp(image, across=1 / level) if direction > 0 else _warp(image, down=1 / level)


def _blur(image: np.ndarray, level: float, direction: int) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), len(image) * level / 100) if level else image


DISTORTIONS = {
    "margin": Distortion("% added on each side", (0, 6, 12, 25, 50), _margin),
    "tilt": Distortion("degrees", (0, 5, 10, 20, 30), lambda image, level, direction: _warp(image, level * direction)),
    "aspect": Distortion("long side over short", (1, 1.15, 1.3, 1.6, 2), _aspect),
    "blur": Distortion("σ, in % of the side", (0, 1.5, 3, 4.5, 6), _blur),
    "darkness": Distortion(
        "halvings of the light", (0, 1, 2, 3, 4), lambda image, n, _: np.rint(image / 2**n).astype(np.uint8)
    ),
}


def robustness(classifier: Classifier, signs: SignSet) -> list[Robustness]:
    """On a sample of the raw images, the same one at every level."""
    cost = max(1, sum(layer.multiply_adds for layer in classifier.layers()))
    count = np.clip(MULTIPLY_ADDS // cost, MIN_IMAGES, MAX_IMAGES)
    sample = signs[np.random.default_rng(0).permutation(len(signs))[:count]]
    shown = int(sample.images[:50].std((1, 2, 3)).argmax())
    results = []
    for name, distortion in DISTORTIONS.items():
        accuracies, examples = {}, []
        for level in distortion.levels:
            images = changed(sample.images, partial(_distorted, distortion, level))
            prepared = changed(images, lambda some, rows: classifier.preprocessing(some))
            predictions = classifier.score(sample.with_images(prepared))
            accuracies[level] = proportion(int(predictions.correct.sum()), len(sample))
            examples.append(images[shown].copy())  # a view would keep all the images alive
        results.append(Robustness(name, distortion.unit, accuracies, examples, len(sample)))
    return results


def _distorted(distortion: Distortion, level: float, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.stack(
        [distortion.apply(image, level, (-1) ** row) for row, image in zip(rows.tolist(), images, strict=True)]
    )
