"""How a model did on labelled photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tsr.analysis.tables import to_csv
from tsr.data.lazy import Images
from tsr.data.mapped import stacked
from tsr.data.names import model_ids
from tsr.data.photos import Photo
from tsr.data.readers.examples import Example
from tsr.errors import InputError
from tsr.inference.main_sign import Recognition
from tsr.inference.recogniser import Recogniser

MOST_PICTURED = 240


class PhotoResult(NamedTuple):
    file: str
    truth: int  # -1 outside the model's classes
    recognition: Recognition
    photo: Photo | None  # a thumbnail, for those that may be pictured. The others' `seen` is dropped too

    @property
    def first_right(self) -> bool:
        return self.recognition.top[0].class_id == self.truth

    @property
    def answer(self) -> int:
        return -1 if self.recognition.unknown else self.recognition.top[0].class_id

    @property
    def right(self) -> bool:
        """By the answer that a user gets: `unknown` is wrong for a known sign, whatever the first choice."""
        return self.answer == self.truth


@dataclass(frozen=True)
class PhotoScores:
    results: list[PhotoResult]

    def summary(self) -> dict[str, int]:
        known, others = [r for r in self.results if r.truth >= 0], [r for r in self.results if r.truth < 0]
        return {
            "known": len(known),
            "named_right": sum(result.right for result in known),
            "named_wrong": sum(not (result.right or result.recognition.unknown) for result in known),
            "first_choice_right": sum(result.first_right for result in known),
            "wrongly_unknown": sum(result.recognition.unknown for result in known),
            "others": len(others),
            "others_unknown": sum(result.recognition.unknown for result in others),
        }

    def headline(self) -> dict[str, str]:
        counts = self.summary()

        def share(part: str, whole: str) -> str:
            return f"{counts[part]} of {counts[whole]}" if counts[whole] else "–"

        return {
            "named right": share("named_right", "known"),
            "named wrong": share("named_wrong", "known"),
            "wrongly called unknown": share("wrongly_unknown", "known"),
            "other signs called unknown": share("others_unknown", "others"),
        }

    def pictured(self) -> list[PhotoResult]:
        return sorted((r for r in self.results if r.photo), key=lambda result: result.right)[:MOST_PICTURED]

    def to_csv(self) -> str:
        def row(result: PhotoResult) -> dict[str, Any]:
            first, unknown = result.recognition.top[0], result.recognition.unknown
            answer = {**first._asdict(), "unknown": unknown}
            return {"file": result.file, "truth": result.truth, **answer, "right": result.right}

        return to_csv(list(map(row, self.results)))


def score_photos(recogniser: Recogniser, examples: Sequence[Example]) -> tuple[PhotoScores, Images]:
    """And the pixels that were classified of each photo."""
    truths = model_ids([example.label for example in examples], recogniser.class_names)
    results, pictured = [], {True: 0, False: 0}

    def seen() -> Iterator[np.ndarray]:
        for example, truth, outcome in zip(examples, truths, recogniser.each(e.file for e in examples), strict=True):
            if isinstance(outcome, InputError):
                raise InputError(f"{outcome} Replace or remove it.")
            photo, recognition = outcome
            result = PhotoResult(example.file.name, truth, recognition, photo)
            if pictured[result.right] < MOST_PICTURED:
                pictured[result.right] += 1
                photo.image.thumbnail((256, 256))
            else:
                result = result._replace(recognition=replace(recognition, seen=np.empty(0, np.uint8)), photo=None)
            results.append(result)
            yield recognition.seen[None]

    return PhotoScores(results), stacked(seen(), len(examples))
