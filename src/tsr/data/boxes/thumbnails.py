"""One pass over the scenes' files, which keeps a thumbnail and a few facts of each."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tsr.data.images import fit, open_image, orientation, to_rgb, unreadable, upright_size
from tsr.data.lazy import Images
from tsr.data.mapped import stacked
from tsr.data.readers.decoding import OVERSAMPLING, content_hash, refuse_unreadable
from tsr.data.readers.tree import File
from tsr.data.scenes import THUMBNAIL
from tsr.processes import map_on_cores
from tsr.progress import Bar

CHUNK = 64


class Facts(NamedTuple):
    size: tuple[int, int]  # upright
    turn: int  # the EXIF orientation
    hash: int


def read_thumbnails(files: Sequence[File]) -> tuple[Images, list[Facts]]:
    """The error names every file that cannot be read."""
    facts, failures = [], {}

    def pieces(bar: Bar) -> Iterator[np.ndarray]:
        for done, (file, read) in enumerate(zip(files, map_on_cores(_read, files, CHUNK), strict=True)):
            bar.update(done)
            if isinstance(read, str):
                failures[str(file)] = read
            else:
                facts.append(read[1])
                yield read[0][None]
        refuse_unreadable(failures)

    with Bar("reading scenes", len(files)) as bar:
        return stacked(pieces(bar), len(files)), facts


def _read(file: File) -> tuple[np.ndarray, Facts] | str:
    try:
        with warnings.catch_warnings(action="ignore"), file.open() as stream:
            image = open_image(stream)
            size, turn = upright_size(image), orientation(image)
            image.draft("RGB", (OVERSAMPLING * THUMBNAIL // 2,) * 2)
            return fit(to_rgb(image), THUMBNAIL), Facts(size, turn, content_hash(stream))
    except Exception as error:  # decoders raise all kinds
        return unreadable(error)
