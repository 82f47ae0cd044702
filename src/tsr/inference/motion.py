"""Where a sign will be, given where it was.

At a steady speed, a sign's distance falls linearly, and its size and its offset from the point that the camera heads
for grow as one over that. So a sign that has crept for seconds leaves the frame in a few leaps.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

MEMORY = 0.4  # seconds of sightings that a forecast rests on
JITTER = 0.25  # sign widths by which a box strays from one frame to the next: the detector's noise, and shaking
SWERVE = 1.5  # sign widths a second by which a known speed may be off
UNKNOWN_SPEED = 10  # the same for a sign that has been seen once
UPRIGHT = 0.4  # the share of either that holds up and down: a vehicle turns far more than it pitches


class Place(NamedTuple):
    time: float
    x: float
    y: float
    size: float

    @classmethod
    def of(cls, box: tuple[int, int, int, int], time: float) -> Place:
        """The longer side is the size: it stays when the sign is seen aslant, or the frame's edge cuts it."""
        x1, y1, x2, y2 = box
        return cls(time, (x1 + x2) / 2, (y1 + y2) / 2, max(x2 - x1, y2 - y1))


class Forecast(NamedTuple):
    x: float
    y: float
    size: float
    x_spread: float  # standard deviations, in sign widths
    y_spread: float
    size_spread: float  # of the size's logarithm


class Motion:
    def __init__(self) -> None:
        self.places: deque[Place] = deque(maxlen=32)
        self.growth = self.across = self.down = self.span = 0.0

    def add(self, place: Place) -> None:
        self.places.append(place)
        while len(self.places) > 3 and self.places[0].time < place.time - MEMORY:
            self.places.popleft()
        times, xs, ys, sizes = np.array(self.places).T
        times -= place.time
        self.span = -times[0]
        # The damping keeps a box's noise over a few hundredths of a second from passing for motion.
        self.growth = float(np.clip(-_slope(times, place.size / sizes, 0.005), -1, 5))
        steps = times / np.maximum(1 - self.growth * times, 0.4)
        self.across, self.down = _slope(steps, xs, 0.0002), _slope(steps, ys, 0.0002)

    def forecast(self, time: float) -> Forecast:
        last = self.places[-1]
        wait = time - last.time
        scale = 1 / max(1 - self.growth * wait, 0.4)
        across, down, size = self.across * wait * scale, self.down * wait * scale, last.size * scale
        doubt = min(UNKNOWN_SPEED, SWERVE + JITTER / max(self.span, 1e-6))
        x_spread = math.hypot(JITTER, doubt * wait, 0.25 * across / size)
        y_spread = math.hypot(JITTER, UPRIGHT * doubt * wait, 0.25 * down / size)
        size_spread = math.hypot(0.15, (0.4 if self.span else 1) * wait, 0.5 * math.log(scale))
        return Forecast(last.x + across, last.y + down, size, x_spread, y_spread, size_spread)


def _slope(xs: np.ndarray, ys: np.ndarray, damping: float) -> float:
    xs = xs - xs.mean()
    return float(xs @ ys / (xs @ xs + damping))
