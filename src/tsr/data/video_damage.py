"""Damage that shows in a video file's structure, where FFmpeg just ends early or skips ahead.

A file's stated duration would not do: intact files get that wrong. Nor is data after the end a fault, since cameras
put their own there.
"""

from typing import BinaryIO

import numpy as np

CUT_SHORT, DAMAGED = "it is cut short", "it is damaged"
SEGMENT, CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"  # the Matroska elements that hold the frames
CHUNK = 2**20
SYNC, RUN = 0x47, 5  # the byte that marks each packet of a transport stream, and how many in a row are no accident
TS_PACKETS = {188: 0, 192: 4, 204: 0}  # the lengths that they may have, and where in them the mark is


def structural_fault(file: BinaryIO, size: int, format_name: str) -> str | None:
    checks = {"avi": _avi, "matroska": _matroska, "mov": _mp4, "mpegts": _transport_stream}
    check = checks.get(format_name.partition(",")[0])
    return check(file, size) if check else None


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)


def _avi(file: BinaryIO, size: int) -> str | None:
    """A large one has several parts, and one that was streamed gives no length."""
    end = 0
    while (header := _read(file, end, 8))[:4] == b"RIFF" and header[4:] != b"\xff" * 4:
        end += 8 + int.from_bytes(header[4:], "little")
    return CUT_SHORT if end > size else None


def _matroska(file: BinaryIO, size: int) -> str | None:
    """A tree of elements, each with an id and a length. The leading zero bits of either tell how wide it is."""
    at, end = 0, None
    while at < (end or size):
        header = _read(file, at, 12).ljust(12, b"\x80")
        id_width = 9 - header[0].bit_length()
        if id_width > 4 or not header[id_width]:
            return DAMAGED
        width = 9 - header[id_width].bit_length()
        unknown = 2 ** (7 * width) - 1  # the length that a live recording gives
        kind, length = header[:id_width], int.from_bytes(header[id_width : id_width + width]) & unknown
        at += id_width + width
        if kind == SEGMENT and length not in (0, unknown):
            end = at + length
        elif kind not in (SEGMENT, CLUSTER):
            at += length
        if max(at, end or 0) > size:
            return CUT_SHORT if (end or at) > size else DAMAGED
    return None


def _mp4(file: BinaryIO, size: int) -> str | None:
    """A chain of boxes. In a fragmented file, each `moof` box describes the frames that follow it."""
    end, is_fragmented = 0, False
    while end < size:
        header = _read(file, end, 16)
        length, kind = int.from_bytes(header[:4]), header[4:8]
        length = {0: size - end, 1: int.from_bytes(header[8:])}.get(length, length)
        if length < 8 or not kind.isalnum():
            rest = (_read(file, start, CHUNK + 8) for start in range(end, size, CHUNK))
            return DAMAGED if is_fragmented and any(b"\0\0\0\x10mfhd" in part for part in rest) else None
        end, is_fragmented = end + length, is_fragmented or kind == b"moof"
        if (kind == b"moof" and end >= size) or (kind == b"mdat" and end > size):
            return CUT_SHORT
    return None


def _transport_stream(file: BinaryIO, size: int) -> str | None:
    head = _read(file, 0, (RUN + 1) * max(TS_PACKETS))
    grids = [(n, at) for n in TS_PACKETS for at in range(n) if head[at::n][:RUN] == bytes([SYNC] * RUN)]
    if not grids:
        return None
    (length, first), is_lost = grids[0], False
    for start in range(first, size, 4096 * length):
        marks = (np.frombuffer(_read(file, start, 4096 * length), np.uint8)[::length] == SYNC).tobytes()
        after_loss = marks if is_lost else marks.partition(b"\0")[2]
        if b"\1" * RUN in after_loss:
            return DAMAGED
        is_lost = is_lost or b"\0" in marks
    return CUT_SHORT if not is_lost and (size - first + TS_PACKETS[length]) % length else None
