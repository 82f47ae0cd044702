"""Small videos, as cameras and editors write them."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tsr.data.drawn.drawings import draw_sign

CODECS = {"webm": "libvpx-vp9", "avi": "mpeg4", "mpg": "mpeg2video", "wmv": "wmv2"}
SOUNDS = {"webm": "libopus", "avi": "mp2", "mpg": "mp2", "wmv": "mp2"}
QUICK = {"libx264": {"preset": "veryfast", "crf": "16"}, "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"}}


def noise(count, width=96, height=64):
    """Frames that compress badly, so that most of the file is theirs."""
    texture = np.random.default_rng(0).integers(256, size=(count, height // 4 + 1, width // 4 + 1, 3), dtype=np.uint8)
    return list(texture.repeat(4, 1).repeat(4, 2)[:, :height, :width])


def write_clip(path, frames, rate=25, times=None, codec=None, sound=0, prepare=None, convert=None, **muxer):
    """`sound` is the seconds of audio. `prepare` may change the stream, and `convert` has arguments for `reformat`."""
    kind = path.suffix[1:].lower()
    codec = codec or CODECS.get(kind, "libx264")
    path.parent.mkdir(parents=True, exist_ok=True)
    unit = Fraction(1, 1000) if times else 1 / Fraction(rate)
    with path.open("wb") as file, av.open(file, "w", container_options=muxer) as container:
        stream = container.add_stream(codec, rate, options=QUICK.get(codec, {}))
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = (convert or {}).get("format", "yuv420p")
        stream.cctx.time_base, stream.cctx.gop_size = unit, 10
        if prepare:
            prepare(stream)
        audio = container.add_stream(SOUNDS.get(kind, "aac"), 48000, layout="mono") if sound else None
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24").reformat(**convert or {})
            frame.pts, frame.time_base = round(times[number] * 1000) if times else number, unit
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, int(48000 * sound)), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return path


def cut_short(path, share=0.6):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    return path


def blank_out(path, share=0.4, length=0.1):
    """As a bad sector does."""
    content = bytearray(path.read_bytes())
    start, length = int(share * len(content)), int(length * len(content))
    content[start : start + length] = bytes(length)
    path.write_bytes(content)
    return path


def passing(count, labels=(14, 13)):
    """Frames in which the signs on one pole draw nearer."""
    sky = Image.linear_gradient("L").resize((192, 128)).point(lambda value: 190 - value // 3).convert("RGB")
    drawings, frames = [draw_sign(label) for label in labels], []
    for number in range(count):
        frames.append(scene := sky.copy())
        for row, drawing in enumerate(drawings):
            sign = drawing.resize((side := 40 + number, side))
            scene.paste(sign, (60 + 6 * number, 62 + (row - 1) * side + 4 * row), sign)
    return [np.asarray(frame) for frame in frames]
