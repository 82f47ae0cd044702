"""A model at work: `predict` names the main sign of a photo, and `detect` every sign."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
import torch
from PIL import Image

from tsr.data.images import Box
from tsr.data.photos import Photo, Picture, UnreadableError, is_video, photos_and_videos, read_photo, read_pixels
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.inference.close_up import DAMAGED, FOUND, MOST, Candidate, extent, find_signs, look_closer
from tsr.inference.detection import OTHER, Detector, as_tensor, locate
from tsr.inference.signs import MIN_SCORE, UNKNOWN, Sign, require_score
from tsr.inference.threads import in_threads
from tsr.models.finder import Finder
from tsr.models.folding import folded
from tsr.models.precision import full_precision
from tsr.transforms.scaling import to_pixels

if TYPE_CHECKING:
    from tsr.inference.footage import Footage

SHIPPED = Path(__file__).with_name("shipped") / "photos.safetensors"
WHOLE = Candidate(Box(0, 0, 1, 1, 1, 1), 1.0)
CLOSE_UP = 0.5  # the share of a photo's sides, above which the sign is framed well as it is
SURE = 0.9  # the probability with which a whole photo overrules the detector
LOOKALIKE = 0.45  # score times probability, below which a detail of a photo, such as an eye, only resembles a sign
CLEARLY = 0.7  # the score from which something that has no name is surely a sign
SEARCHED = 2048  # pixels. A photo is reduced for the search only if its shorter side keeps so many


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


def _pixels(box: Box, photo: Photo) -> tuple[int, int, int, int]:
    """Rounded outwards, so that no box is empty."""
    x1, y1, x2, y2 = box.x1 * photo.width, box.y1 * photo.height, box.x2 * photo.width, box.y2 * photo.height
    return math.floor(x1), math.floor(y1), min(math.ceil(x2), photo.width), min(math.ceil(y2), photo.height)


def _rounded(box: list[float], width: int, height: int) -> tuple[int, int, int, int]:
    x1, y1 = min(round(box[0]), width - 1), min(round(box[1]), height - 1)
    return x1, y1, max(round(box[2]), x1 + 1), max(round(box[3]), y1 + 1)


def _is_single(pictures: Any) -> bool:
    if pictures is None:
        raise InputError("the image is None. cv2.imread gives that for a file that it cannot read.")
    return isinstance(pictures, str | os.PathLike | bytes | Image.Image) or getattr(pictures, "ndim", 4) < 4


def _attempts[Result](
    function: Callable[[Picture], Result], pictures: Iterable[Picture]
) -> Iterator[Result | InputError]:
    def attempt(picture: Picture) -> Result | InputError:
        try:
            return function(picture)
        except UnreadableError as error:
            return error

    def loaded(picture: Picture) -> Picture:
        if isinstance(picture, Image.Image):  # it may be given twice, and two threads must not load it
            picture.load()
        return picture

    return in_threads(attempt, map(loaded, pictures))


def _raised[Result](outcome: Result | InputError) -> Result:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _is_settled(result: Recognition, photo: Photo) -> bool:
    """Whether a sign was named, from as many pixels as the classifier takes."""
    width = result.box[2] - result.box[0] if result.box else photo.width
    return not result.unknown and width * photo.image.width / photo.width >= result.seen.shape[0]


def _require_finite(detector: Finder) -> None:
    """Otherwise a search would find nothing, and say nothing."""
    with torch.no_grad():
        answers = detector(next(detector.parameters()).new_zeros(1, 3, detector.side, detector.side))
    if not all(part.isfinite().all() for part in answers):
        raise InputError(DAMAGED)


def _candidates(detector: Finder, image: Image.Image) -> list[Candidate]:
    """The few boxes that may hold the main sign."""
    if not detector.road_scenes:
        found = [candidate for candidate in find_signs(detector, image) if candidate.score >= FOUND]
        return [Candidate(look_closer(detector, image, box), score) for box, score in found]
    device = next(detector.parameters()).device
    with torch.no_grad(), full_precision(device.type):
        boxes, scores = locate(detector, to_pixels(as_tensor(np.asarray(image))[None].to(device)), FOUND)
    shares = (boxes.cpu().numpy() / (2 * image.size)).tolist()
    found = [Candidate(Box._make([*box, 1, 1]), score) for box, score in zip(shares, scores.tolist(), strict=True)]
    return sorted((c for c in found if c.score >= FOUND), key=lambda c: -c.score * extent(c.box))[:MOST]


class Recogniser:
    """A classifier without a detector of its own gets the shipped one. With `whole`, each photo is taken as it is."""

    def __init__(self, classifier: Classifier, whole: bool = False) -> None:
        self.classifier, self.class_names = classifier.eval(), classifier.class_names
        self.detector: Finder | None = None if whole else classifier.finder or Classifier.from_file(SHIPPED).finder
        if self.detector and self.detector.road_scenes:
            _require_finite(self.detector)

    @overload
    def predict(self, pictures: Picture, top: int = 5) -> Recognition: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, pictures: Iterable[Picture], top: int = 5) -> list[Recognition]: ...
    def predict(self, pictures: Any, top: int = 5) -> Recognition | list[Recognition]:
        """For a path, a Pillow image, an RGB array or an encoded file's bytes, or for many of them."""
        if _is_single(pictures):
            return self._predict(pictures, top)[1]
        return [recognition for _, recognition in map(_raised, self.each(pictures, top))]

    def each(self, pictures: Iterable[Picture], top: int = 5) -> Iterator[tuple[Photo, Recognition] | InputError]:
        """In order, with an error in place of a photo that cannot be read."""
        if top < 1:
            raise InputError(f"top is {top}, but should be at least 1.")
        return _attempts(partial(self._predict, top=top), pictures)

    @overload
    def detect(  # type: ignore[overload-overlap]
        self, pictures: str | os.PathLike[str], min_score: float = ...
    ) -> list[Sign] | Footage | dict[str, list[Sign] | Footage]: ...
    @overload
    def detect(self, pictures: bytes | Image.Image | np.ndarray, min_score: float = ...) -> list[Sign]: ...  # type: ignore[overload-overlap]
    @overload
    def detect(
        self, pictures: Iterable[bytes | Image.Image | np.ndarray], min_score: float = ...
    ) -> list[list[Sign]]: ...
    @overload
    def detect(self, pictures: Iterable[Picture], min_score: float = ...) -> Sequence[list[Sign] | Footage]: ...
    def detect(self, pictures: Any, min_score: float = MIN_SCORE) -> Any:
        """Every sign with at least this score, the likeliest first.

        A photo, in any form that `predict` takes, gives a list of signs. A video's path gives `Footage`: iterate over
        its frames, or ask for the signs that were `passed`. Many of either give a list of these results, and a folder
        gives a dict from each of its photos and videos to its result.
        """
        require_score(min_score)
        if isinstance(pictures, str | os.PathLike) and Path(pictures).is_dir():
            files = list(photos_and_videos([os.fspath(pictures)]))
            return dict(zip(files, self.detect(files, min_score), strict=True))
        if is_video(pictures):
            from tsr.inference.footage import Footage  # PyAV and SciPy take long to import

            return Footage(os.fspath(pictures), self.signs_in, self.class_names, min_score)
        if _is_single(pictures):
            return self.signs_in(pictures, min_score)
        results: list[Any] = []
        for are_videos, group in groupby(pictures, is_video):
            if are_videos:
                results += [self.detect(video, min_score) for video in group]
            else:
                results += map(_raised, self.detect_each(group, min_score))
        return results

    def detect_each(self, pictures: Iterable[Picture], min_score: float) -> Iterator[list[Sign] | InputError]:
        """In order, with an error in place of a photo that cannot be read."""
        return _attempts(partial(self.signs_in, min_score=min_score), pictures)

    def signs_in(self, picture: Picture, min_score: float) -> list[Sign]:
        pixels, width, height = read_pixels(picture, SEARCHED)
        found = self.pipeline.search(pixels, min_score)
        boxes = found.boxes.numpy() * np.tile([width / pixels.shape[1], height / pixels.shape[0]], 2)
        rows = zip(boxes.tolist(), found.class_ids.tolist(), found.scores.tolist(), found.probabilities, strict=True)
        return [
            Sign(_rounded(box, width, height), id, UNKNOWN if id == OTHER else self.class_names[id], score, row.numpy())
            for box, id, score, row in rows
        ]

    @cached_property
    def pipeline(self) -> Detector:
        if self.detector is None:
            raise InputError("whole=True looks for no sign, so this model cannot detect. Load it without that.")
        # Once glibc has freed a block this large, it reuses smaller ones. Otherwise each frame faults its pages in.
        np.empty(31 * 2**20, np.uint8)
        return folded(self.classifier).detector(folded(self.detector))

    def _predict(self, picture: Picture, top: int) -> tuple[Photo, Recognition]:
        """Most photos show their sign large, so all the pixels are read only if a few of them show none."""
        photo = read_photo(picture, at_least=6 * max(self.classifier.blueprint.size, 48))
        result = self._recognise(photo, top)
        is_reduced = photo.image.width < photo.width and min(photo.image.size) < SEARCHED
        if is_reduced and self.detector and self.detector.road_scenes and not _is_settled(result, photo):
            return photo, self._recognise(read_photo(picture, SEARCHED), top)
        return photo, result

    def _recognise(self, photo: Photo, top: int) -> Recognition:
        if top < 1:
            raise InputError(f"top is {top}, but should be at least 1.")
        if self.detector is None:
            return self._classify(photo, [WHOLE], top)
        found = _candidates(self.detector, photo.image)
        result = self._classify(photo, found or [WHOLE], top)
        if not self.classifier.finder:
            return replace(result, unknown=result.unknown or not found)
        if found and not result.unknown:
            return result
        # This classifier knows what no sign looks like, so it may overrule a detector that missed a close-up.
        whole = self._classify(photo, [WHOLE], top) if found else result
        return whole if whole.top[0].probability >= SURE else replace(result, unknown=True)

    def _classify(self, photo: Photo, candidates: list[Candidate], top: int) -> Recognition:
        views = np.stack([self._view(photo.image, candidate.box) for candidate in candidates])
        outputs = self.classifier.probabilities(self.classifier.preprocessing(views), with_unknown=True)
        known = outputs[:, : len(self.class_names)]
        best, other = known.max(1), outputs[:, -1] if self.classifier.finder else 0.5
        scores, extents = np.array([[c.score, extent(c.box)] for c in candidates]).T
        unknown = (best < other) | ((extents < CLOSE_UP) & (scores * best < LOOKALIKE))
        # The main sign is large, clearly a sign, and rather one that the model knows than the plate below it.
        merits = scores * extents * (0.4 + best)
        if self.detector and self.detector.road_scenes and not unknown.all():  # a tree is larger than a distant sign
            merits *= ~unknown | (scores >= CLEARLY)
        main = int(np.argmax(merits))
        probabilities, box = known[main], candidates[main].box
        order = np.argsort(-probabilities, kind="stable")[:top].tolist()
        return Recognition(
            top=[Guess(label, self.class_names[label], float(probabilities[label])) for label in order],
            box=None if candidates[main] is WHOLE else _pixels(box, photo),
            unknown=bool(unknown[main]),
            probabilities=probabilities,
            seen=views[main],
        )

    def _view(self, image: Image.Image, box: Box) -> np.ndarray:
        """The box, with the room around it that the classifier is used to."""
        blueprint = self.classifier.blueprint
        if blueprint.margin and min(box.x2 - box.x1, box.y2 - box.y1) > CLOSE_UP:
            box = WHOLE.box
        margin = self.classifier.box_margin if self.detector and self.detector.road_scenes else blueprint.margin
        across, down = margin * (box.x2 - box.x1), margin * (box.y2 - box.y1)
        grown = np.clip([box.x1 - across, box.y1 - down, box.x2 + across, box.y2 + down], 0, 1)
        x1, y1, x2, y2 = grown * (2 * image.size)
        return np.asarray(image.resize((blueprint.size,) * 2, Image.Resampling.BILINEAR, (x1, y1, x2, y2)))
