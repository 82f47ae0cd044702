"""Following each sign from frame to frame.

Trackers that match boxes by their overlap lose a small sign that moves further than its width. This one matches by
the distance from a forecast, with the size and the class as further cues.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from tsr.inference.detection import decide
from tsr.inference.motion import JITTER, Motion, Place
from tsr.inference.signs import Sign

GAP, FIRST_GAP = 1.0, 0.25  # seconds that a track may go unseen, once it is confirmed and before
MISSES = 2  # frames that it may go unseen, however slow the video
SIGHTINGS, SPAN = 3, 0.1  # to be confirmed, it is seen in so many frames, over so many seconds
LEGIBLE = 96  # pixels, beyond which a larger sign is no easier to name
# The costs of a match are negative log-likelihoods, roughly.
MOST_COST, OTHER_CLASS, WEAK, UNCONFIRMED = 9.0, 3.0, 1.5, 1.0


class Track:
    """One physical sign. Its memory does not grow with its length."""

    def __init__(self, sign: Sign, time: float) -> None:
        self.motion, self.start, self.end = Motion(), time, time
        self.frames = self.strong_frames = self.misses = 0
        self.votes = np.zeros(len(sign.probabilities))
        self.weight = self.scores = self.strong_weight = 0.0
        self.is_over = False
        self.number: int | None = None  # given when it is first shown
        self.add(sign, time, is_strong=True)

    def add(self, sign: Sign, time: float, is_strong: bool) -> None:
        self.motion.add(place := Place.of(sign.box, time))
        self.end, self.frames, self.misses = time, self.frames + 1, 0
        weight = (sign.score * min(place.size, LEGIBLE)) ** 2 + 1e-9
        self.votes += weight * sign.probabilities
        self.weight += weight
        if is_strong:
            self.strong_frames += 1
            self.scores += weight * sign.score
            self.strong_weight += weight

    @property
    def is_confirmed(self) -> bool:
        return self.frames >= SIGHTINGS and self.strong_frames >= 2 and self.end - self.start >= SPAN - 1e-3

    @property
    def probabilities(self) -> np.ndarray:
        return (self.votes / self.weight).astype(np.float32)

    @property
    def class_id(self) -> int:
        return int(decide(torch.from_numpy(self.probabilities)[None])[0])

    @property
    def score(self) -> float:
        return self.scores / self.strong_weight


class Tracker:
    """A sign whose score is below `min_score` is weak: it may continue a track, but starts none."""

    def __init__(self, min_score: float) -> None:
        self.min_score = min_score
        self.tracks: list[Track] = []

    def update(self, time: float, signs: Sequence[Sign]) -> list[tuple[Sign, Track]]:
        """Takes a frame's signs, and gives those that have a track."""
        for track in self.tracks:
            track.is_over = track.misses > MISSES and time - track.end > (GAP if track.is_confirmed else FIRST_GAP)
            track.misses += 1
        self.tracks = [track for track in self.tracks if not track.is_over]
        matches, tracked = self._match(time, signs), []
        for index, sign in enumerate(signs):
            if index in matches:
                matches[index].add(sign, time, sign.score >= self.min_score)
                tracked.append((sign, matches[index]))
            elif sign.score >= self.min_score:
                self.tracks.append(Track(sign, time))
                tracked.append((sign, self.tracks[-1]))
        return tracked

    def _match(self, time: float, signs: Sequence[Sign]) -> dict[int, Track]:
        if not self.tracks or not signs:
            return {}
        costs = np.minimum(self._costs(time, signs), MOST_COST)
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        return {int(column): self.tracks[row] for row, column in pairs if costs[row, column] < MOST_COST}

    def _costs(self, time: float, signs: Sequence[Sign]) -> np.ndarray:
        """Tracks × signs. Distances are squared, so signs on one pole keep their order when a bump shifts them all."""
        forecasts = np.array([track.motion.forecast(time) for track in self.tracks])
        x, y, size, x_spread, y_spread, size_spread = forecasts.T[..., None]
        _, seen_x, seen_y, seen_size = np.array([Place.of(sign.box, time) for sign in signs]).T
        distances = np.hypot((seen_x - x) / x_spread, (seen_y - y) / y_spread) / np.sqrt(size * seen_size)
        # The logarithm makes a vague forecast give way to an exact one.
        costs = distances**2 / 2 + np.log(x_spread * y_spread / JITTER**2)
        costs += (np.log(seen_size / size) / size_spread) ** 2 / 2
        ours, theirs = _roots([track.votes for track in self.tracks]), _roots([sign.probabilities for sign in signs])
        costs += OTHER_CLASS * (1 - ours @ theirs.T)
        costs += WEAK * np.array([sign.score < self.min_score for sign in signs])
        return costs + UNCONFIRMED * np.array([[not track.is_confirmed] for track in self.tracks])


def _roots(rows: list[np.ndarray]) -> np.ndarray:
    """The product of two such rows is 1 for equal probabilities, and 0 for those that share no class."""
    return np.sqrt(rows / np.sum(rows, axis=1, keepdims=True))
