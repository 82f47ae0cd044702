"""Naming the main sign of a photo, as `predict` does."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from tsr.data.images import Box
from tsr.data.photos import Photo, Picture, read_photo
from tsr.inference.classifier import Classifier
from tsr.inference.close_up import FOUND, MOST, Candidate, extent, find_signs, look_closer
from tsr.inference.detection import SEARCHED, as_tensor, locate, require_finite
from tsr.models.finder import Finder
from tsr.models.precision import full_precision
from tsr.transforms.scaling import to_pixels

WHOLE = Candidate(Box(0, 0, 1, 1, 1, 1), 1.0)
CLOSE_UP = 0.5  # the share of a photo's sides, above which the sign is framed well as it is
SURE = 0.9  # the probability with which a whole photo overrules the detector
LOOKALIKE = 0.45  # score times probability, below which a detail of a photo, such as an eye, only resembles a sign
CLEARLY = 0.7  # the score from which something that has no name is surely a sign


class Guess(NamedTuple):
    class_id: int
    name: str
    probability: float


@dataclass(frozen=True, eq=False)
class Recognition:
    """`box` is x1, y1, x2, y2 in the upright photo, and `seen` the pixels that were classified."""

    top: list[Guess]
    box: tuple[int, int, int, int] | None
    unknown: bool
    probabilities: np.ndarray = field(repr=False)
    seen: np.ndarray = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        top = [guess._replace(probability=round(guess.probability, 6))._asdict() for guess in self.top]
        return {"top": top, "box": self.box and list(self.box), "unknown": self.unknown}


def predictor_for(classifier: Classifier, finder: Finder | None) -> Predictor:
    if finder is None:
        return Predictor(classifier)
    return (_InScenes if finder.road_scenes else _InCloseUps)(classifier, finder)


class Predictor:
    """Takes each photo as it is. Its subclasses look for the sign first."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier, self.margin = classifier, classifier.blueprint.margin

    def predict(self, picture: Picture, top: int) -> tuple[Photo, Recognition]:
        photo = read_photo(picture, at_least=6 * max(self.classifier.blueprint.size, 48))
        return photo, self._recognise(photo, top)

    def _recognise(self, photo: Photo, top: int) -> Recognition:
        return self._classify(photo, [WHOLE], top)

    def _classify(self, photo: Photo, candidates: list[Candidate], top: int) -> Recognition:
        classifier = self.classifier
        views = np.stack([self._view(photo.image, candidate.box) for candidate in candidates])
        outputs = classifier.probabilities(classifier.preprocessing(views), with_unknown=True)
        outputs = classifier.with_other(torch.from_numpy(outputs)).numpy()
        known, other = outputs[:, :-1], outputs[:, -1]
        best = known.max(1)
        scores, extents = np.array([[c.score, extent(c.box)] for c in candidates]).T
        unknown = (best < other) | ((extents < CLOSE_UP) & (scores * best < LOOKALIKE))
        # The main sign is large, clearly a sign, and rather one that the model knows than the plate below it.
        main = int(np.argmax(scores * extents * (0.4 + best) * self._may_be_main(scores, unknown)))
        order = np.argsort(-known[main], kind="stable")[:top].tolist()
        return Recognition(
            top=[Guess(label, classifier.class_names[label], float(known[main, label])) for label in order],
            box=None if candidates[main] is WHOLE else _pixels(candidates[main].box, photo),
            unknown=bool(unknown[main]),
            probabilities=known[main],
            seen=views[main],
        )

    def _may_be_main(self, scores: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        return np.ones_like(unknown)

    def _view(self, image: Image.Image, box: Box) -> np.ndarray:
        """The box, with the room around it that the classifier is used to."""
        blueprint = self.classifier.blueprint
        if blueprint.margin and min(box.x2 - box.x1, box.y2 - box.y1) > CLOSE_UP:
            box = WHOLE.box
        across, down = self.margin * (box.x2 - box.x1), self.margin * (box.y2 - box.y1)
        grown = np.clip([box.x1 - across, box.y1 - down, box.x2 + across, box.y2 + down], 0, 1)
        x1, y1, x2, y2 = grown * (2 * image.size)
        return np.asarray(image.resize((blueprint.size,) * 2, Image.Resampling.BILINEAR, (x1, y1, x2, y2)))


class _InCloseUps(Predictor):
    """With a detector of `photos=scenes`."""

    def __init__(self, classifier: Classifier, finder: Finder) -> None:
        super().__init__(classifier)
        self.finder = finder

    def _candidates(self, image: Image.Image) -> list[Candidate]:
        """The few boxes that may hold the main sign."""
        found = [candidate for candidate in find_signs(self.finder, image) if candidate.score >= FOUND]
        return [Candidate(look_closer(self.finder, image, box), score) for box, score in found]

    def _recognise(self, photo: Photo, top: int) -> Recognition:
        found = self._candidates(photo.image)
        result = self._classify(photo, found or [WHOLE], top)
        if not self.classifier.finder:
            return replace(result, unknown=result.unknown or not found)
        if found and not result.unknown:
            return result
        # This classifier knows what no sign looks like, so it may overrule a detector that missed a close-up.
        whole = self._classify(photo, [WHOLE], top) if found else result
        return whole if whole.top[0].probability >= SURE else replace(result, unknown=True)


class _InScenes(_InCloseUps):
    """With a detector for road scenes, which searches as it does for `detect`."""

    def __init__(self, classifier: Classifier, finder: Finder) -> None:
        super().__init__(classifier, finder)
        require_finite(finder)
        self.margin = classifier.box_margin

    def predict(self, picture: Picture, top: int) -> tuple[Photo, Recognition]:
        """Most photos show their sign large, so all the pixels are read only if a few of them show none."""
        photo, result = super().predict(picture, top)
        is_reduced = photo.image.width < photo.width and min(photo.image.size) < SEARCHED
        if is_reduced and not _is_settled(result, photo):
            return photo, self._recognise(read_photo(picture, SEARCHED), top)
        return photo, result

    def _candidates(self, image: Image.Image) -> list[Candidate]:
        device = next(self.finder.parameters()).device
        with torch.no_grad(), full_precision(device.type):
            boxes, scores = locate(self.finder, to_pixels(as_tensor(np.asarray(image))[None].to(device)), FOUND)
        shares = (boxes.cpu().numpy() / (2 * image.size)).tolist()
        found = [Candidate(Box._make([*box, 1, 1]), score) for box, score in zip(shares, scores.tolist(), strict=True)]
        return sorted((c for c in found if c.score >= FOUND), key=lambda c: -c.score * extent(c.box))[:MOST]

    def _may_be_main(self, scores: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """A tree is larger than a distant sign, so a doubtful box without a name gives way to one that has a name."""
        return ~unknown | (scores >= CLEARLY) | unknown.all()


def _pixels(box: Box, photo: Photo) -> tuple[int, int, int, int]:
    """Rounded outwards, so that no box is empty."""
    x1, y1, x2, y2 = box.x1 * photo.width, box.y1 * photo.height, box.x2 * photo.width, box.y2 * photo.height
    return math.floor(x1), math.floor(y1), min(math.ceil(x2), photo.width), min(math.ceil(y2), photo.height)


def _is_settled(result: Recognition, photo: Photo) -> bool:
    """Whether a sign was named, from as many pixels as the classifier takes."""
    width = result.box[2] - result.box[0] if result.box else photo.width
    return not result.unknown and width * photo.image.width / photo.width >= result.seen.shape[0]
