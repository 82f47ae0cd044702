"""Decoding a video file with FFmpeg, and noticing damage, which FFmpeg mostly passes over in silence."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition

from tsr.data.video_damage import structural_fault

MAX_PIXELS = 8192 * 4320
# FFmpeg reads through a file that is already open. With no protocol, and no format that names other files, it
# cannot open anything else.
OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf", "protocol_whitelist": "none"}
NO_VIDEO = (
    "it is not a video in a format that tsr reads, such as MP4, MOV, MKV, AVI, WebM or TS, "
    "or it was cut short before its index was written"
)


class VideoFile:
    """The main video stream of an open file. `fault` says what was wrong, once `frames` has ended."""

    def __init__(self, container: InputContainer, file: BinaryIO) -> None:
        covers = Disposition.attached_pic | Disposition.timed_thumbnails
        streams = [stream for stream in container.streams.video if not stream.disposition & covers]
        if not streams:
            raise ValueError("it has no video stream")
        if not (streams := [stream for stream in streams if stream.cctx]):
            raise ValueError("FFmpeg has no decoder for its codec. Convert it to H.264")
        self.stream = max(streams, key=lambda stream: stream.cctx.width * stream.cctx.height)
        require_size(self.stream.cctx.width, self.stream.cctx.height)
        self.stream.cctx.options = {"max_pixels": str(2 * MAX_PIXELS)}  # it counts the padding too
        self.stream.cctx.thread_type = "AUTO"
        self.container, self.file, self.size = container, file, os.fstat(file.fileno()).st_size
        self.position = 0  # in bytes
        self.fault: str | None = None

    def frames(self) -> Iterator[av.VideoFrame]:
        """All that can be decoded, also beyond a damaged part."""
        for packet in self._packets():
            yield from self._decode(packet)
        yield from self._decode(None)
        self.fault = structural_fault(self.file, self.size, self.container.format.name) or self.fault

    def _note_damage(self) -> None:
        self.fault = "it is damaged or cut short"

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            frames = self.stream.cctx.decode(packet)
        except av.FFmpegError:
            self._note_damage()
            return []
        if any(frame.is_corrupt or frame.decode_error_flags for frame in frames):
            self._note_damage()
        return frames

    def _packets(self) -> Iterator[av.Packet]:
        is_broadcast = self.container.format.name == "mpegts"
        packets, count, started = self.container.demux(self.stream), 0, not is_broadcast
        recent: deque[av.Packet] = deque(maxlen=4)
        while packet := self._next(packets):
            count, self.position = count + 1, packet.pos or self.position
            recent.append(packet)
            # A transport stream's packets are also marked where two intact recordings were joined.
            if any(packet.is_corrupt for packet in recent) and (not is_broadcast or _skips_frames(recent)):
                self._note_damage()
            # A piece of one may begin with frames that build on earlier ones. That is no damage either.
            if started := started or packet.is_keyframe:
                yield packet
        if count < len(self.stream.index_entries):
            self._note_damage()

    def _next(self, packets: Iterator[av.Packet]) -> av.Packet | None:
        try:
            return next((packet for packet in packets if packet.size), None)
        except av.FFmpegError, OSError:
            self._note_damage()
            return None


@contextmanager
def open_video(path: Path) -> Iterator[VideoFile]:
    """Raises OSError or ValueError."""
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        try:
            container = stack.enter_context(av.open(file, "r", container_options=OPTIONS))
        except (av.FFmpegError, OSError) as error:
            raise ValueError(NO_VIDEO) from error
        yield VideoFile(container, file)


def _skips_frames(packets: Iterable[av.Packet]) -> bool:
    stamped = [(packet.dts, packet.duration) for packet in packets if packet.dts is not None]
    return any(step and 1.5 * step < later - earlier < 300 * step for (earlier, step), (later, _) in pairwise(stamped))


def require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"its frames have {width}×{height} pixels, and the limit is {MAX_PIXELS:,}. Scale it down")
