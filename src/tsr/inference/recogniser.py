"""A model at work: `predict` names the main sign of a photo, and `detect` every sign."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from PIL import Image

from tsr.data.photos import Photo, Picture, UnreadableError, is_video, photos_and_videos, read_pixels
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.inference.detection import SEARCHED, Detector
from tsr.inference.main_sign import Recognition, predictor_for
from tsr.inference.signs import MIN_SCORE, Sign, name_of, require_score
from tsr.inference.threads import in_threads
from tsr.models.finder import Finder
from tsr.models.folding import folded

if TYPE_CHECKING:
    from tsr.inference.footage import Footage

SHIPPED = Path(__file__).with_name("shipped") / "photos.safetensors"


def _rounded(box: list[float], width: int, height: int) -> tuple[int, int, int, int]:
    x1, y1 = min(round(box[0]), width - 1), min(round(box[1]), height - 1)
    return x1, y1, max(round(box[2]), x1 + 1), max(round(box[3]), y1 + 1)


def _is_single(pictures: Any) -> bool:
    if pictures is None:
        raise InputError("the image is None. cv2.imread gives that for a file that it cannot read.")
    if hasattr(pictures, "read"):  # whose lines would be taken for images
        raise InputError("this is an open file. Pass its path, or the bytes that its read() gives.")
    return isinstance(pictures, str | os.PathLike | bytes | Image.Image) or getattr(pictures, "ndim", 4) < 4


def attempts[Given: Picture, Result](
    function: Callable[[Given], Result], pictures: Iterable[Given]
) -> Iterator[Result | InputError]:
    """On all cores and in order, with an error in place of a photo that cannot be read."""

    def attempt(picture: Given) -> Result | InputError:
        try:
            return function(picture)
        except UnreadableError as error:
            return error

    def loaded(picture: Given) -> Given:
        if isinstance(picture, Image.Image):  # it may be given twice, and two threads must not load it
            picture.load()
        return picture

    return in_threads(attempt, map(loaded, pictures))


def _raised[Result](outcome: Result | InputError) -> Result:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _checked(top: int) -> int:
    if top < 1:
        raise InputError(f"top is {top}, but should be at least 1.")
    return top


class Recogniser:
    """A classifier without a detector of its own gets the shipped one. With `whole`, each photo is taken as it is."""

    def __init__(self, classifier: Classifier, whole: bool = False) -> None:
        self.classifier, self.class_names = classifier.eval(), classifier.class_names
        self.detector: Finder | None = None if whole else classifier.finder or Classifier.from_file(SHIPPED).finder
        self._predictor = predictor_for(self.classifier, self.detector)

    @overload
    def predict(self, pictures: Picture, top: int = 5) -> Recognition: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, pictures: Iterable[Picture], top: int = 5) -> list[Recognition]: ...
    def predict(self, pictures: Any, top: int = 5) -> Recognition | list[Recognition]:
        """For a path, a Pillow image, an RGB array or an encoded file's bytes, or for many of them."""
        if _is_single(pictures):
            return self._predictor.predict(pictures, _checked(top))[1]
        return [recognition for _, recognition in map(_raised, self.each(pictures, top))]

    def each(self, pictures: Iterable[Picture], top: int = 5) -> Iterator[tuple[Photo, Recognition] | InputError]:
        """In order, with an error in place of a photo that cannot be read."""
        return attempts(partial(self._predictor.predict, top=_checked(top)), pictures)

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
                results += map(_raised, attempts(partial(self.signs_in, min_score=min_score), group))
        return results

    def signs_in(self, picture: Picture, min_score: float) -> list[Sign]:
        pixels, width, height = read_pixels(picture, SEARCHED)
        found = self.pipeline.search(pixels, min_score)
        boxes = found.boxes.numpy() * np.tile([width / pixels.shape[1], height / pixels.shape[0]], 2)
        rows = zip(boxes.tolist(), found.class_ids.tolist(), found.scores.tolist(), found.probabilities, strict=True)
        return [
            Sign(_rounded(box, width, height), id, name_of(id, self.class_names), score, row.numpy())
            for box, id, score, row in rows
        ]

    @cached_property
    def pipeline(self) -> Detector:
        if self.detector is None:
            raise InputError("whole=True looks for no sign, so this model cannot detect. Load it without that.")
        # Once glibc has freed a block this large, it reuses smaller ones. Otherwise each frame faults its pages in.
        np.empty(31 * 2**20, np.uint8)
        return folded(self.classifier).detector(folded(self.detector))
