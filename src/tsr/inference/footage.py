"""The signs of a video: those of each frame, and those that were passed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsr.data.video import DamagedError, Still, check_video, read_video
from tsr.inference.signs import Sign, name_of
from tsr.inference.threads import in_threads
from tsr.inference.tracker import SIGHTINGS, SPAN, Track, Tracker

DELAY = 20  # seconds of footage that a frame may wait for its signs' tracks to end
WEAK = 0.5  # the share of `min_score` with which a sign may continue a track
Search = Callable[[np.ndarray, float], list[Sign]]


@dataclass(frozen=True)
class Frame:
    """`frame` counts from 0, and `time` is in seconds. Each sign has its own box, and its track's class and score."""

    frame: int
    time: float
    signs: list[Sign]

    def to_dict(self) -> dict[str, Any]:
        return {"frame": self.frame, "time": self.time, "signs": [sign.to_dict() for sign in self.signs]}


@dataclass(frozen=True)
class PassedSign:
    """One physical sign, which was seen in so many `frames` from the time `start` to the time `end`."""

    track: int
    class_id: int
    name: str
    score: float
    start: float
    end: float
    frames: int


class Footage:
    """A video's frames, which are searched as one iterates. A damaged file raises after the last that can be read."""

    def __init__(self, path: str, search: Search, class_names: Sequence[str], min_score: float) -> None:
        check_video(path)
        self.path, self._search, self._class_names, self._min_score = path, search, class_names, min_score
        self._passed: list[PassedSign] | None = None

    def __repr__(self) -> str:
        return f"Footage({self.path!r})"

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    @property
    def passed(self) -> list[PassedSign]:
        """In the order in which they came into view. This searches the video, unless a loop has reached its end."""
        if self._passed is None:
            deque(self, maxlen=0)
        return self._passed or []

    def frames(self, on_progress: Callable[[float], object] = lambda share: None) -> Iterator[Frame]:
        """`on_progress` hears what share of the file has been searched, which runs ahead of the frames."""
        damage: list[DamagedError] = []

        def stills() -> Iterator[Still]:
            try:
                for still in read_video(self.path):
                    on_progress(still.progress)
                    yield still
            except DamagedError as error:  # it waits for the frames that are on their way
                damage.append(error)

        def search(still: Still) -> tuple[float, list[Sign]]:
            return still.time, self._search(still.pixels, WEAK * self._min_score)

        drive = Drive(self._class_names, self._min_score)
        yield from drive.follow(in_threads(search, stills()))
        self._passed = drive.passed
        if damage:
            raise damage[0]


class Drive:
    """Holds back each frame's boxes until their tracks have ended, so that a sign has one class in all its frames."""

    def __init__(self, class_names: Sequence[str], min_score: float) -> None:
        self.class_names, self.tracker = class_names, Tracker(min_score)
        self.passed: list[PassedSign] = []

    def follow(self, sightings: Iterable[tuple[float, list[Sign]]]) -> Iterator[Frame]:
        """From each frame's time and signs."""
        waiting: deque[tuple[int, float, list[tuple[Sign, Track]]]] = deque()
        is_brief = True  # too brief to confirm a track, so that every sign counts
        for number, (time, signs) in enumerate(sightings):
            waiting.append((number, time, self.tracker.update(time, signs)))
            is_brief = number < SIGHTINGS + 1 or time < 1.5 * SPAN
            while waiting and not is_brief:
                _, then, tracked = waiting[0]
                is_overdue = time - then > DELAY and len(waiting) > 3 * SIGHTINGS
                if not is_overdue and not all(track.is_over for _, track in tracked):
                    break
                yield self._frame(*waiting.popleft(), is_brief)
        for held in waiting:
            yield self._frame(*held, is_brief)

    def _frame(self, number: int, time: float, tracked: list[tuple[Sign, Track]], is_brief: bool) -> Frame:
        signs = [self._decided(sign, track) for sign, track in tracked if track.is_confirmed or is_brief]
        return Frame(number, time, sorted(signs, key=lambda sign: -sign.score))

    def _decided(self, sign: Sign, track: Track) -> Sign:
        """Also brings the track's line in `passed` up to date."""
        number = track.number = track.number or len(self.passed) + 1
        class_id, score = track.class_id, track.score
        name = name_of(class_id, self.class_names)
        self.passed[number - 1 : number] = [
            PassedSign(number, class_id, name, score, track.start, track.end, track.frames)
        ]
        return Sign(sign.box, class_id, name, score, track.probabilities, number)
