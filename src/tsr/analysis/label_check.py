"""Finding wrong labels, with a small classifier that is cross-validated by track.

The network under test has no say: it may have memorised a wrong label, or be too weak to judge one. The classifier is
kernel ridge regression on edge directions and colours. benchmarks/label_noise.py measures it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tsr.analysis.intervals import proportion
from tsr.data.cache_entries import cached
from tsr.data.lazy import Images, chunks, per_chunk, select
from tsr.data.signset import UNKNOWN_TRACK, SignSet, short_hash

SIDE, CELL, DIRECTIONS = 32, 4, 12
FOCUS = 0.3  # of the side: features fade with their distance from the middle, since the border is background
FOLDS, MAX_FITTED, LANDMARKS, BATCH = 10, 8000, 1024, 256
GAMMA, RIDGE = 0.2, 0.02  # the RBF kernel's, in units of the features' variance; and the regularisation
RIVAL, MOST_DOUBTED = 0.4, 0.1  # the second fit omits images with this score in another class, up to this share
LIKELY = 0.5  # the margin above which a label is likely wrong
LEAST_PRECISION = 2 / 3  # unless surely more of its clear answers match the labels, the classifier accuses none


@dataclass(frozen=True, eq=False)
class LabelCheck:
    """A score is near 1 for the class that an image looks like, and near 0 for the others."""

    signs: SignSet
    splits: np.ndarray  # the name of each image's split
    suggested: np.ndarray  # the best class apart from the label
    margins: np.ndarray  # its score less the label's; NaN if the class has no other track to compare with

    @property
    def ranked(self) -> np.ndarray:
        """All rows, the most suspect first."""
        return np.argsort(-self.margins, kind="stable")

    @property
    def unchecked(self) -> int:
        return int(np.isnan(self.margins).sum())

    @property
    def agreement(self) -> float:
        """The share of the checked images whose label is the classifier's first choice."""
        return float((self.margins < 0).sum() / max(1, len(self.signs) - self.unchecked))

    @property
    def reliable(self) -> bool:
        matching, clear = int((self.margins < -LIKELY).sum()), int((np.abs(self.margins) > LIKELY).sum())
        return clear > 0 and (proportion(matching, clear).low or 0) > LEAST_PRECISION

    @cached_property
    def likely_wrong(self) -> np.ndarray:
        """The first rows of `ranked`."""
        return self.ranked[: (self.margins > LIKELY).sum() if self.reliable else 0]


def check_labels(checked: dict[str, SignSet], others: Sequence[SignSet] = ()) -> LabelCheck:
    """Judge each image of these splits by images of other tracks, in them and in `others`."""
    sets = list(checked.values())
    signs, random = sum(sets[1:], sets[0]), np.random.default_rng(0)
    pool = sum((other[_spread(other.labels, random)[:MAX_FITTED]] for other in others), signs)
    # No model is involved, so all the runs of a study share the result.
    key = (Path(__file__).read_bytes(), pool.fingerprint, short_hash(pool.tracks.tobytes()), len(signs))
    found = cached(key, lambda: _judge(pool, len(signs), random))
    return LabelCheck(signs, np.repeat(list(checked), list(map(len, sets))), found["suggested"], found["margins"])


def _judge(pool: SignSet, count: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The suggestions and margins of the pool's first `count` images."""
    folds, alone = _folds(pool, random)
    fitted = _spread(pool.labels, random)[:MAX_FITTED]
    kernel = _Kernel(select(pool.images, fitted[:LANDMARKS]))
    similarity, labels = (
        np.concatenate([kernel(select(pool.images, rows)) for rows in _batches(fitted)]),
        pool.labels[fitted],
    )
    probe = _Probe(kernel.among_landmarks, len(pool.class_names))
    probe.add(similarity, labels, folds[fitted])
    # Frames with the same wrong label vouch for each other if their track is not known. So fit again without them.
    _, rivals, _ = _compare(_scores(probe.weights(), similarity, folds[fitted]), labels)
    doubted = (rivals > max(RIVAL, np.quantile(rivals, 1 - MOST_DOUBTED))) & ~alone[fitted]
    probe.add(similarity[doubted], labels[doubted], folds[fitted[doubted]], sign=-1)
    weights = probe.weights()
    found = [
        _compare(_scores(weights, kernel(select(pool.images, rows)), folds[rows]), pool.labels[rows])
        for rows in _batches(np.arange(count))
    ]
    suggested, rivals, own = map(np.concatenate, zip(*found, strict=True))
    return {"suggested": suggested, "margins": np.where(alone[:count], np.nan, rivals - own)}


def _compare(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best class apart from the label, its score, and the label's score."""
    is_label = np.arange(scores.shape[1]) == labels[:, None]
    others = np.where(is_label, -np.inf, scores)
    return others.argmax(1), others.max(1).clip(min=0), scores[is_label]


class _Kernel:
    """Each image's similarity to a fixed few, the landmarks (Nyström's method), so that the cost is linear."""

    def __init__(self, landmarks: Images) -> None:
        features = _all_features(landmarks)
        self.mean = features.mean(0)
        self.landmarks = features - self.mean
        self.gamma = GAMMA / max(float(self.landmarks.square().sum(1).mean()), 1e-6)
        self.among_landmarks = self._similarity(self.landmarks)

    def __call__(self, images: Images) -> np.ndarray:
        return self._similarity(_all_features(images) - self.mean)

    def _similarity(self, features: Tensor) -> np.ndarray:
        return (-self.gamma * torch.cdist(features, self.landmarks).square()).exp().double().numpy()


class _Probe:
    """Ridge regression without each fold in turn. Its normal equations are sums over images, kept for each fold."""

    def __init__(self, among_landmarks: np.ndarray, classes: int) -> None:
        size = len(among_landmarks)
        self.penalty = RIDGE * (among_landmarks + 1e-3 * np.eye(size))  # two landmarks may be the same picture
        self.grams, self.targets = np.zeros((FOLDS, size, size)), np.zeros((FOLDS, classes, size))

    def add(self, similarity: np.ndarray, labels: np.ndarray, folds: np.ndarray, sign: int = 1) -> None:
        for fold in range(FOLDS):
            members = similarity[folds == fold]
            self.grams[fold] += sign * (members.T @ members)
            np.add.at(self.targets[fold], labels[folds == fold], sign * members)

    def weights(self) -> list[np.ndarray]:
        gram, target = self.grams.sum(0) + self.penalty, self.targets.sum(0)
        return [np.linalg.solve(gram - self.grams[fold], (target - self.targets[fold]).T) for fold in range(FOLDS)]


def _scores(weights: list[np.ndarray], similarity: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each image's, by the weights that its fold had no part in."""
    scores = np.zeros((len(folds), weights[0].shape[1]))
    for fold, without_it in enumerate(weights):
        scores[folds == fold] = similarity[folds == fold] @ without_it
    return scores


def _all_features(images: Images) -> Tensor:
    return torch.cat([_features(chunk) for chunk in chunks(images, min(BATCH, per_chunk(images.shape[1:])))])


def _features(images: np.ndarray) -> Tensor:
    """Histograms of oriented gradients and mean colours on a grid. In logarithms, exposure changes neither."""
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).float().contiguous()
    if pixels.shape[2:] != (SIDE, SIDE):
        pixels = F.interpolate(pixels, (SIDE, SIDE), mode="bilinear", antialias=True)
    light = (pixels + 8).log().expand(-1, 3, -1, -1)
    gray = F.pad(light.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")
    across, down = gray[..., 1:-1, 2:] - gray[..., 1:-1, :-2], gray[..., 2:, 1:-1] - gray[..., :-2, 1:-1]
    strength, direction = torch.hypot(across, down), torch.atan2(down, across) * DIRECTIONS / (2 * torch.pi)
    lower, upper_share = direction.floor().long(), direction - direction.floor()
    edges = torch.zeros(len(images), DIRECTIONS, SIDE, SIDE)
    edges.scatter_add_(1, lower % DIRECTIONS, strength * (1 - upper_share))
    edges.scatter_add_(1, (lower + 1) % DIRECTIONS, strength * upper_share)
    middles = torch.arange(CELL / 2, SIDE, CELL)
    cells = F.normalize((CELL - (torch.arange(0.5, SIDE) - middles[:, None]).abs()).relu(), p=1)
    edges = cells @ edges @ cells.T
    edges = (edges / (F.avg_pool2d(edges.sum(1, keepdim=True), 3, 1, 1, count_include_pad=False) + 0.02)).sqrt()
    red, green, blue = light.unbind(1)
    colours = cells @ torch.stack([red - green, blue - (red + green) / 2], 1) @ cells.T
    colours = colours - colours.mean((2, 3), keepdim=True)
    colours = colours / (colours.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.05)
    fade = (-((middles / SIDE - 0.5) / FOCUS).square()).exp()
    window = fade[:, None] * fade
    return torch.cat([F.normalize((edges * window).flatten(1)), (colours * window).flatten(1) / 32], 1)


def _spread(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """All rows, a random one of each class in turn, so that a sample from the start keeps the rare classes."""
    shuffled = random.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(turn, kind="stable")]


def _folds(signs: SignSet, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each image's fold, and whether its track is the only one of its class. Each class's tracks are dealt in turn."""
    tracks = np.where(signs.tracks == UNKNOWN_TRACK, -1 - np.arange(len(signs)), signs.tracks)
    (labels, _), track_of = np.unique([signs.labels, tracks], axis=1, return_inverse=True)
    places = np.argsort(np.lexsort((random.random(len(labels)), labels)))
    return places[track_of] % FOLDS, np.bincount(labels)[signs.labels] == 1


def _batches(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + BATCH] for start in range(0, len(array), BATCH))
