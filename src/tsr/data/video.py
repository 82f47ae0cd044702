"""A video's frames as a player shows them: upright, in square RGB pixels, each with its time."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from tsr.data.images import unreadable
from tsr.data.photos import UnreadableError
from tsr.data.video_file import VideoFile, open_video, require_size
from tsr.errors import counted

UNSPECIFIED = 2  # FFmpeg's number for a colour matrix that the file does not name
LONGEST_PAUSE = 10  # seconds. In a broadcast format, a longer one is a join between recordings


class Still(NamedTuple):
    pixels: np.ndarray
    time: float  # seconds since the first frame
    duration: float
    progress: float  # the share of the file that has been read


class DamagedError(UnreadableError):
    """It follows the frames that could be read."""


def check_video(path: str) -> None:
    with _opened(path):
        pass


def read_video(path: str) -> Generator[Still]:
    with _opened(path) as video:
        count, clock, view = 0, _Clock(video), None
        for frame in video.frames():
            view = view or _View(frame, float(video.stream.sample_aspect_ratio or 1))
            yield Still(view.pixels(frame), clock.time(frame), clock.step, video.position / video.size)
            count += 1
        if not count:
            raise ValueError(video.fault or "it has no frames")
    if video.fault:
        read = f"{counted(count, 'frame')}, up to {clock.now:.2f} s"
        raise DamagedError(f"cannot read all of {path}: {video.fault}. tsr read {read}. Is there another copy?")


@contextmanager
def _opened(path: str) -> Iterator[VideoFile]:
    try:
        with open_video(Path(path)) as video:
            yield video
    except (OSError, ValueError, av.FFmpegError) as error:
        raise UnreadableError(f"cannot read {path}: {unreadable(error)}.") from error


class _Clock:
    """Times that start at 0 and always rise, whatever the file's timestamps do."""

    def __init__(self, video: VideoFile) -> None:
        self.format, self.unit = video.container.format.name, float(video.stream.time_base)
        self.usual = self.step = 1 / float(video.stream.guessed_rate or 25)
        self.now, self.offset = -1.0, 0.0

    def time(self, frame: av.VideoFrame) -> float:
        stamp = frame.dts if self.format == "avi" else frame.best_effort_timestamp  # AVI stores only the former
        expected = self.now + self.step if self.now >= 0 else 0.0
        time = expected if stamp is None else stamp * self.unit + self.offset
        is_join = self.format in ("mpegts", "mpeg") and time - self.now > LONGEST_PAUSE
        if self.now < 0 or time < self.now - 4 * self.step or is_join:
            self.offset, time = self.offset + expected - time, expected
        self.now = max(time, self.now + 1e-4)
        self.step = frame.duration * self.unit if frame.duration > 0 and self.format != "avi" else self.usual
        return round(self.now, 6)


class _View:
    """The first frame decides how all are turned, and their size, which some streams change midway."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float) -> None:
        self.width, self.height = max(1, round(first.width * pixel_aspect)), first.height
        require_size(self.width, self.height)
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self.transposed = abs(b) > abs(a)
        backwards = (c < 0, b < 0) if self.transposed else (a < 0, d < 0)
        self.flip = {(True, False): 1, (False, True): 0, (True, True): -1}.get(backwards)  # OpenCV's codes
        self.reformatter = VideoReformatter()

    def pixels(self, frame: av.VideoFrame) -> np.ndarray:
        is_plain_hd = frame.colorspace == UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
        try:
            pixels: np.ndarray = self.reformatter.reformat(
                frame,
                self.width,
                self.height,
                "rgb24",
                src_colorspace=Colorspace.ITU709 if is_plain_hd else None,  # as players assume
                src_color_range=frame.color_range,
                threads=1,
            ).to_ndarray()
        except av.FFmpegError as error:
            raise ValueError("FFmpeg cannot turn its colours into RGB. Convert it to BT.709") from error
        pixels = cv2.transpose(pixels) if self.transposed else pixels
        return pixels if self.flip is None else cv2.flip(pixels, self.flip)
