"""Photos and videos with their signs drawn in."""

import io
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tsr.data.photos import read_photo
from tsr.figures.boxes import draw_boxes, labelled
from tsr.inference.signs import Sign

if TYPE_CHECKING:
    from tsr.inference.footage import Frame


def drawn_photo(file: str, signs: Iterable[Sign]) -> bytes:
    """A PNG of the photo's own size."""
    pixels, buffer = np.asarray(read_photo(file, at_least=sys.maxsize).image), io.BytesIO()
    Image.fromarray(draw_boxes(pixels, labelled(signs))).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def write_drawn_video(path: Path, source: str, frames: Iterable[Frame]) -> None:
    """The frames come seconds after they were searched. Decoding them again spares keeping their pixels."""
    from tsr.data.video import read_video
    from tsr.data.video_writer import write_video

    with ExitStack() as stack:
        stills, writer = stack.enter_context(closing(read_video(source))), None
        for frame, still in zip(frames, stills, strict=False):
            writer = writer or stack.enter_context(write_video(path, still))
            writer.add(still._replace(pixels=draw_boxes(still.pixels, labelled(frame.signs))))
