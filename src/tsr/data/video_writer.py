"""Writing RGB frames as an H.264 MP4."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from tsr.data.video import Still
from tsr.errors import TsrError
from tsr.files import atomic_write
from tsr.interrupts import on_interrupt

TICKS = 90_000  # in a second
OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}  # without B-frames, packets keep the order of their frames


class VideoWriter:
    def __init__(self, container: OutputContainer, first: Still) -> None:
        height, width = first.pixels.shape[:2]
        rate = Fraction(1 / first.duration).limit_denominator(1001) or 1
        self.stream = container.add_stream("libx264", rate, options=OPTIONS)
        codec = self.stream.cctx
        codec.width, codec.height, codec.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        codec.time_base = self.stream.time_base = Fraction(1, TICKS)
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        codec.thread_type = "AUTO"
        self.container, self.reformatter, self.duration = container, VideoReformatter(), first.duration

    def add(self, still: Still) -> None:
        pixels, (height, width) = still.pixels, still.pixels.shape[:2]
        if height % 2 or width % 2:  # players need even sides
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        frame = self.reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts, frame.time_base, self.duration = round(still.time * TICKS), Fraction(1, TICKS), still.duration
        self.encode(frame)

    def encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = round(self.duration * TICKS)  # MP4 uses only the last one
            self.container.mux(packet)


@contextmanager
def write_video(path: Path, first: Still) -> Iterator[VideoWriter]:
    """For frames like `first`. The file appears when the block ends, and not at all after an error or Ctrl-C."""
    with atomic_write(path) as file, on_interrupt(Path(file.name).unlink):
        try:
            with av.open(file, "w", "mp4") as container:
                yield (writer := VideoWriter(container, first))
                writer.encode(None)
        except av.FFmpegError as error:
            raise TsrError(f"cannot write {path}: {error.strerror}.") from error
