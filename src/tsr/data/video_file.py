"""Decoding a video file with FFmpeg, and noticing damage, which FFmpeg mostly passes over in silence."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import av
import av.logging
from av.container import InputContainer
from av.stream import Disposition

MAX_PIXELS = 8192 * 4320
# FFmpeg reads through a file that is already open. With no protocol, and no format that names other files, it
# cannot open anything else.
OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf", "protocol_whitelist": "none"}
MATROSKA = "matroska,webm"
TS_PACKETS = (188, 192, 204)  # the lengths that those of a transport stream may have
NO_VIDEO = (
    "it is not a video in a format that tsr reads, such as MP4, MOV, MKV, AVI, WebM or TS, "
    "or it was cut short before its index was written"
)

_listening = threading.Lock()  # FFmpeg's log belongs to the process
logging.getLogger("libav").addHandler(logging.NullHandler())  # for a decoder's thread that logs just too late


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
        if self._is_cut_short():
            self.fault = "it is cut short"

    def note_damage(self) -> None:
        self.fault = "it is damaged or cut short"

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            frames = self.stream.cctx.decode(packet)
        except av.FFmpegError:
            self.note_damage()
            return []
        if any(frame.is_corrupt or frame.decode_error_flags for frame in frames):
            self.note_damage()
        return frames

    def _packets(self) -> Iterator[av.Packet]:
        packets, count, started = self.container.demux(self.stream), 0, False
        while packet := self._next(packets):
            count, self.position = count + 1, packet.pos or self.position
            # A piece of a longer recording may begin with frames that build on earlier ones. That is no damage.
            if started := started or packet.is_keyframe or self.container.format.name != "mpegts":
                yield packet
        if count < len(self.stream.index_entries):
            self.note_damage()

    def _next(self, packets: Iterator[av.Packet]) -> av.Packet | None:
        try:
            with _complaints() as complaints:
                packet = next((packet for packet in packets if packet.size), None)
        except av.FFmpegError, OSError:
            self.note_damage()
            return None
        if MATROSKA in complaints or (packet and packet.is_corrupt):
            self.note_damage()
        return packet

    def _is_cut_short(self) -> bool:
        """By what the file says of its own length. Its duration would not do: intact files get that wrong."""
        if self.container.format.name == "avi":
            return _riff_end(self.file) > self.size
        if self.container.format.name == "mpegts":
            return all(self.size % length for length in TS_PACKETS)
        return any(entry.pos + entry.size > self.size for entry in self.stream.index_entries)


@contextmanager
def open_video(path: Path) -> Iterator[VideoFile]:
    """Raises OSError or ValueError."""
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        try:
            with _complaints() as complaints:  # opening reads ahead, in a short file to its end
                container = stack.enter_context(av.open(file, "r", container_options=OPTIONS))
        except (av.FFmpegError, OSError) as error:
            raise ValueError(NO_VIDEO) from error
        video = VideoFile(container, file)
        if MATROSKA in complaints:
            video.note_damage()
        yield video


def require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"its frames have {width}×{height} pixels, and the limit is {MAX_PIXELS:,}. Scale it down")


@contextmanager
def _complaints() -> Iterator[set[str]]:
    """The parts of FFmpeg that logged an error in the block.

    Matroska's reader reports damage in no other way. Others also complain about intact files.
    """
    names: set[str] = set()
    with _listening, av.logging.Capture() as logs:
        level, skipping = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            yield names
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skipping)
        names.update(name for severity, name, _ in logs if severity <= av.logging.ERROR)


def _riff_end(file: BinaryIO) -> int:
    """Where an AVI file should end. A large one has several parts, and one that was streamed gives no length."""
    end = 0
    while True:
        file.seek(end)
        header = file.read(8)
        if header[:4] != b"RIFF" or header[4:] == b"\xff" * 4:
            return end
        end += 8 + int.from_bytes(header[4:], "little")
