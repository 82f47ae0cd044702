"""From a photo to its main sign: find it, cut it out, and classify it."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from PIL import Image

from tsr.data.images import Box
from tsr.data.photos import Photo, Picture, read_photo
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.inference.detection import FOUND, Candidate, extent, find_signs, look_closer
from tsr.models.finder import Finder
from tsr.processes import usable_cores

SHIPPED = Path(__file__).with_name("shipped") / "photos.safetensors"
WHOLE = Candidate(Box(0, 0, 1, 1, 1, 1), 1.0)
CLOSE_UP = 0.5  # the share of a photo's sides, above which the sign is framed well as it is
SURE = 0.9  # the probability with which a whole photo overrules the detector
LOOKALIKE = 0.45  # score times probability, below which a detail of a photo, such as an eye, only resembles a sign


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


class Recogniser:
    """A classifier without a detector of its own gets the shipped one. With `whole`, each photo is taken as it is."""

    def __init__(self, classifier: Classifier, whole: bool = False) -> None:
        self.classifier, self.class_names = classifier.eval(), classifier.class_names
        self.detector: Finder | None = None if whole else classifier.finder or Classifier.from_file(SHIPPED).finder

    @overload
    def predict(self, pictures: Picture, top: int = 5) -> Recognition: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, pictures: Iterable[Picture], top: int = 5) -> list[Recognition]: ...
    def predict(self, pictures: Any, top: int = 5) -> Recognition | list[Recognition]:
        """For a path, a Pillow image, an RGB array or an encoded file's bytes, or for many of them."""
        single = isinstance(pictures, str | os.PathLike | bytes | Image.Image) or getattr(pictures, "ndim", 4) < 4
        if single:
            return self._recognise(self._read(pictures), top)
        results = []
        for outcome in self.each(pictures, top):
            if isinstance(outcome, InputError):
                raise outcome
            results.append(outcome[1])
        return results

    def each(self, pictures: Iterable[Picture], top: int = 5) -> Iterator[tuple[Photo, Recognition] | InputError]:
        """In order, with a photo on each core: the networks are too small to share one well."""

        def attempt(picture: Picture) -> tuple[Photo, Recognition] | InputError:
            try:
                photo = self._read(picture)
            except InputError as error:
                return error
            return photo, self._recognise(photo, top)

        cores, threads = min(usable_cores(), 8), torch.get_num_threads()
        waiting: deque[Future[tuple[Photo, Recognition] | InputError]] = deque()
        try:
            with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
                for picture in pictures:
                    if isinstance(picture, Image.Image):  # it may be given twice, and two threads must not load it
                        picture.load()
                    waiting.append(pool.submit(attempt, picture))
                    if len(waiting) > 2 * cores:
                        yield waiting.popleft().result()
                yield from (future.result() for future in waiting)
        finally:
            torch.set_num_threads(threads)

    def _read(self, picture: Picture) -> Photo:
        """With enough pixels for a sign of a sixth of the side."""
        return read_photo(picture, at_least=6 * max(self.classifier.blueprint.size, 48))

    def _recognise(self, photo: Photo, top: int) -> Recognition:
        if top < 1:
            raise InputError(f"top is {top}, but should be at least 1.")
        if self.detector is None:
            return self._classify(photo, [WHOLE], top)
        found = [candidate for candidate in find_signs(self.detector, photo.image) if candidate.score >= FOUND]
        candidates = [Candidate(look_closer(self.detector, photo.image, box), score) for box, score in found]
        result = self._classify(photo, candidates or [WHOLE], top)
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
        # The main sign is large, clearly a sign, and rather one that the model knows than the plate below it.
        merits = [c.score * extent(c.box) * (0.4 + p.max()) for c, p in zip(candidates, known, strict=True)]
        main = int(np.argmax(merits))
        probabilities, (box, score) = known[main], candidates[main]
        best, other = probabilities.max(), outputs[main, -1] if self.classifier.finder else 0.5
        order = np.argsort(-probabilities, kind="stable")[:top].tolist()
        return Recognition(
            top=[Guess(label, self.class_names[label], float(probabilities[label])) for label in order],
            box=None if candidates[main] is WHOLE else _pixels(box, photo),
            unknown=bool(best < other or (extent(box) < CLOSE_UP and score * best < LOOKALIKE)),
            probabilities=probabilities,
            seen=views[main],
        )

    def _view(self, image: Image.Image, box: Box) -> np.ndarray:
        """The box, with the room around it that the classifier is used to."""
        blueprint = self.classifier.blueprint
        if blueprint.margin and min(box.x2 - box.x1, box.y2 - box.y1) > CLOSE_UP:
            box = WHOLE.box
        across, down = blueprint.margin * (box.x2 - box.x1), blueprint.margin * (box.y2 - box.y1)
        grown = np.clip([box.x1 - across, box.y1 - down, box.x2 + across, box.y2 + down], 0, 1)
        x1, y1, x2, y2 = grown * (2 * image.size)
        return np.asarray(image.resize((blueprint.size,) * 2, Image.Resampling.BILINEAR, (x1, y1, x2, y2)))
