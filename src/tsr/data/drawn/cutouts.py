"""The material for a model that works on photos: signs cut to their box, with their outline as a fourth channel.

An out-of-class sign, or an image with no sign, has the label that follows the last class.
"""

from collections.abc import Iterator
from functools import cache, partial
from random import Random

import cv2
import numpy as np
from PIL import Image

from tsr.data.drawn.backgrounds import draw_background
from tsr.data.drawn.drawings import SPEED_LIMITS, draw_sign
from tsr.data.drawn.faces import known_face, out_of_class_face
from tsr.data.lazy import changed
from tsr.data.mapped import stacked
from tsr.data.signset import UNKNOWN_TRACK, SignSet
from tsr.processes import map_on_cores
from tsr.progress import Bar
from tsr.signs import CLASS_NAMES, MIRROR_PAIRS

OUT_OF_CLASS = len(CLASS_NAMES)
CHUNK = 500
# The class of each mirror image that is a sign somewhere, and the quarter turns that leave no known sign.
MIRROR_IMAGES = MIRROR_PAIRS | {
    label: label for label in (11, 12, 13, 15, 16, 17, 18, 22, 23, 25, 26, 27, 28, 29, 30, 31, 35, 40)
}
TURNS = dict.fromkeys((*SPEED_LIMITS, 9, 10, 14, 16, 35), (1, 2, 3)) | dict.fromkeys((33, 34, 36, 37), (2,))


def cut_out(signs: SignSet) -> SignSet:
    outlines = np.stack([_outline(label, signs.images.shape[1]) for label in range(OUT_OF_CLASS)])

    def with_alpha(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([images, outlines[signs.labels[rows], ..., None]], axis=3)

    return signs.with_images(changed(signs.images, with_alpha))


def make_cutouts(signs: SignSet, known: int, out_of_class: int) -> SignSet:
    """New signs, made from drawings and from the pixels of `signs`."""
    labels = np.concatenate([np.resize(np.unique(signs.labels), known), np.full(out_of_class, OUT_OF_CLASS)])
    chunks = list(enumerate(np.split(labels, range(CHUNK, len(labels), CHUNK))))

    def pieces(bar: Bar) -> Iterator[np.ndarray]:
        for done, chunk in enumerate(map_on_cores(partial(_make_chunk, _Maker(signs)), chunks), 1):
            bar.update(done)
            yield chunk

    with Bar("making signs", len(chunks)) as bar:
        images = stacked(pieces(bar), len(labels))
    return SignSet(images, labels, np.full(len(labels), UNKNOWN_TRACK), signs.class_names)


def make_backgrounds(count: int) -> np.ndarray:
    return np.stack(list(map_on_cores(draw_background, [Random(seed) for seed in range(count)], chunk=50)))


def _make_chunk(maker: _Maker, chunk: tuple[int, np.ndarray]) -> np.ndarray:
    random = Random(chunk[0])
    return np.stack([maker.make(int(label), random) for label in chunk[1]])


class _Maker:
    def __init__(self, signs: SignSet) -> None:
        """Keeps a sample of each class, and the sharpest of it first."""
        self.size, self.samples = signs.images.shape[1], {}
        for label in np.unique(signs.labels).tolist():
            rows = np.flatnonzero(signs.labels == label)
            images = signs.images[rows[np.linspace(0, len(rows) - 1, 150).astype(int)]]
            self.samples[label] = images[np.argsort([-_sharpness(image) for image in images], kind="stable")]

    def make(self, label: int, random: Random) -> np.ndarray:
        def sharp(label: int) -> np.ndarray:
            return self._photograph(label, random, among=15)

        kind = random.random()
        if label == OUT_OF_CLASS and kind < 0.08:
            patch = cv2.resize(draw_background(random)[: random.randint(30, 192), :96], (self.size, self.size))
            return np.dstack([patch, np.zeros_like(patch[..., 0])])
        if label == OUT_OF_CLASS and kind < 0.2:
            source = random.choice(list(TURNS))
            return np.rot90(self._real(source, random), random.choice(TURNS[source]))
        if label in MIRROR_IMAGES and kind < 0.3:
            return self._real(MIRROR_IMAGES[label], random)[:, ::-1]
        face = out_of_class_face(sharp, random) if label == OUT_OF_CLASS else known_face(label, sharp, random)
        return self._finish(_boxed(face, self.size, random), random)

    def _photograph(self, label: int, random: Random, among: int = 150) -> np.ndarray:
        if label not in self.samples:
            return _boxed(draw_sign(label), self.size)[..., :3].copy()
        return self.samples[label][random.randrange(among)]

    def _real(self, label: int, random: Random) -> np.ndarray:
        return np.dstack([self._photograph(label, random), _outline(label, self.size)])

    def _finish(self, face: np.ndarray, random: Random) -> np.ndarray:
        """Leave it as clip art, or give it the light, the blur and the surroundings of a photographed sign."""
        colours, alpha = face[..., :3].astype(np.float32), face[..., 3:] / np.float32(255)
        if random.random() < 0.45:
            page = random.choice((255, 255, random.randrange(256)))
            return np.dstack([(page + (colours - page) * alpha).astype(np.uint8), face[..., 3]])
        hosts = [label for label in range(OUT_OF_CLASS) if (_outline(label, 16) > _small(face) + 128).mean() < 0.04]
        host = self._photograph(random.choice(hosts or [12]), random).astype(np.float32)
        middle = host[self.size // 3 : -self.size // 8, self.size // 4 : -self.size // 4].reshape(-1, 3)
        dark, light = np.percentile(middle.mean(1), (3, 97))
        cast = np.array([random.uniform(0.9, 1.1) for _ in "rgb"])
        lit = host + ((dark + colours / 255 * max(light - dark, 12)) * cast - host) * alpha
        seen = (round(self.size * random.uniform(0.45, 1)),) * 2
        far = cv2.resize(lit, seen, interpolation=cv2.INTER_AREA)
        far += np.random.default_rng(random.getrandbits(64)).normal(0, 0.5 + 0.015 * (light - dark), far.shape)
        return np.dstack([cv2.resize(far, host.shape[:2]).clip(0, 255).astype(np.uint8), face[..., 3]])


def _boxed(face: Image.Image, size: int, random: Random | None = None) -> np.ndarray:
    """The face, cut to its box. Some get a rim, as many real signs have."""
    face = face.crop(face.getchannel("A").getbbox()).resize((3 * size, 3 * size), Image.Resampling.BILINEAR)
    if random and random.random() < 0.4:
        rim = Image.new("RGBA", face.size, random.choice(("white", "white", "silver", "black")))
        rim.putalpha(face.getchannel("A"))
        inset = random.randint(1, max(1, size // 9))
        rim.alpha_composite(face.resize((3 * size - 2 * inset,) * 2, Image.Resampling.BILINEAR), (inset, inset))
        face = rim
    return np.asarray(face.reduce(3))


@cache
def _outline(label: int, size: int) -> np.ndarray:
    return _boxed(draw_sign(label), size)[..., 3]


def _small(face: np.ndarray) -> np.ndarray:
    return cv2.resize(face[..., 3], (16, 16), interpolation=cv2.INTER_AREA).astype(int)


def _sharpness(image: np.ndarray) -> float:
    """Fine detail for the contrast, where neither darkness nor glare drowns it."""
    margin = len(image) // 4
    middle = image[margin:-margin, margin:-margin, 1].astype(np.float32)
    return float(np.abs(np.diff(middle)).max(axis=1).mean() / (np.ptp(middle) + 40) * (1 - (middle > 250).mean()))
