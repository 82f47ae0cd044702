"""Many image files to one set of images, on all cores."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from tsr.data.images import Box, fit, open_image, orientation, to_rgb, unreadable, upright_box
from tsr.data.lazy import Images, per_chunk
from tsr.data.mapped import stacked
from tsr.data.readers.tree import File
from tsr.errors import InputError, listed
from tsr.processes import map_on_cores
from tsr.progress import Bar

CHUNK, CHUNK_BYTES = 256, 4 * 2**20  # for a worker at a time
MOST_NAMED = 200
SURROUNDINGS = 0.25  # of a box's side. Signs of one class differ in what is around them
OVERSAMPLING = 8  # a JPEG is decoded at a reduced scale, with at least this many pixels for each one that is kept


class Source(NamedTuple):
    file: File
    box: Box | None = None
    crop: bool = True


class Decoded(NamedTuple):
    images: Images
    thumbnails: np.ndarray  # of the sign and its surroundings, whatever the size and the crop
    hashes: list[int]  # of the files


Decoder = Callable[[IO[bytes], Source, int, int], tuple[np.ndarray, np.ndarray]]


def decode(stream: IO[bytes], source: Source, size: int, thumbnail: int) -> tuple[np.ndarray, np.ndarray]:
    """The image and its thumbnail. The file is decoded once, unless they need a JPEG at different scales."""
    decoded: dict[tuple[int, int], tuple[Image.Image, Box | None]] = {}

    def read(side: int, whole: bool) -> tuple[Image.Image, Box | None]:
        image = open_image(stream)
        if whole:
            image.draft("RGB", (OVERSAMPLING * side,) * 2)
        if (scale := image.size) not in decoded:
            turn = orientation(image)
            upright = to_rgb(image)
            try:
                decoded[scale] = upright, source.box and upright_box(source.box, upright.size, turn)
            except ValueError:
                if source.crop:
                    raise
                decoded[scale] = upright, None
        return decoded[scale]

    cropped = bool(source.crop and source.box)
    image, box = read(size, not cropped)
    pixels = fit(image, size, box if cropped else None)
    if not thumbnail or (thumbnail == size and not source.box):
        return pixels, pixels[:thumbnail, :thumbnail]
    image, box = read(thumbnail, not source.box)
    return pixels, fit(image, thumbnail, box and box.widened(SURROUNDINGS))


def read_images(sources: Sequence[Source], size: int, thumbnail: int = 0, decoder: Decoder = decode) -> Decoded:
    """`thumbnail` is the side of the thumbnails, if any are wanted. The error names every file that cannot be read."""
    count = min(CHUNK, per_chunk((size, size, 3), CHUNK_BYTES))
    starts, failures, hashes = range(0, len(sources), count), dict[str, str](), list[int]()
    thumbnails = np.empty((len(sources), thumbnail, thumbnail, 3), np.uint8)
    work = partial(_read_chunk, size=size, thumbnail=thumbnail, decoder=decoder)

    def pieces(bar: Bar) -> Iterator[np.ndarray]:
        chunks = map_on_cores(work, [sources[start : start + count] for start in starts])
        for start, (chunk, failed) in zip(starts, chunks, strict=True):
            thumbnails[start : start + count] = chunk.thumbnails
            hashes.extend(chunk.hashes)
            failures.update(failed)
            bar.update(start)
            yield np.asarray(chunk.images)
        refuse_unreadable(failures)  # before the set is kept

    with Bar("reading images", len(sources)) as bar:
        return Decoded(stacked(pieces(bar), len(sources)), thumbnails, hashes)


def refuse_unreadable(failures: dict[str, str]) -> None:
    if named := [f"{file} ({reason})" for file, reason in failures.items()]:
        raise InputError(f"cannot read {listed(named, MOST_NAMED)}. Replace or remove {'them' if named[1:] else 'it'}.")


def _read_chunk(
    sources: Sequence[Source], size: int, thumbnail: int, decoder: Decoder
) -> tuple[Decoded, dict[str, str]]:
    images, thumbnails = (np.empty((len(sources), side, side, 3), np.uint8) for side in (size, thumbnail))
    hashes, failures = [], {}
    with warnings.catch_warnings(action="ignore"):
        for index, source in enumerate(sources):
            try:
                with source.file.open() as stream:
                    images[index], thumbnails[index] = decoder(stream, source, size, thumbnail)
                    hashes.append(content_hash(stream))
            except Exception as error:  # decoders raise all kinds
                failures[str(source.file)] = unreadable(error)
    return Decoded(images, thumbnails, hashes), failures


def content_hash(stream: IO[bytes]) -> int:
    """Of at most a gigabyte, since a member of an archive may have no end."""
    digest = hashlib.sha256()
    stream.seek(0)
    for block in islice(iter(partial(stream.read, 2**16), b""), 2**14):
        digest.update(block)
    return int.from_bytes(digest.digest()[:6])
