"""Sets of signs that are read or preprocessed once, and then come from the cache."""

import json
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import cast

import numpy as np

from tsr.data.cache_entries import Arrays, cached
from tsr.data.lazy import Computed, Images, LazyImages, Stored, as_lazy, changed, chunks, joined, per_chunk, select
from tsr.data.mapped import stacked
from tsr.data.scenes import Picture, Scene, SceneSet, with_scenes
from tsr.data.signset import ORIGIN, Reading, SignSet, Splits, short_hash
from tsr.files import fingerprint_code
from tsr.progress import Bar
from tsr.transforms.pipeline import Preprocessing
from tsr.trust import ALWAYS, is_in_trusted_folder, targets_in, trusted, within

ARRAYS, TEXTS, HASHES = ("images", "labels", "tracks"), ("file", "track"), ("source", "pixels")


def preprocessed(signs: SignSet, preprocessing: Preprocessing) -> SignSet:
    """A mapped file is preprocessed whole, so all its splits, folds and fractions share one result."""
    if not preprocessing.transforms or not len(signs):
        return signs
    # No key would notice a change in other code.
    keyed = all(within(name, ALWAYS) or is_in_trusted_folder(name) for name in targets_in(preprocessing.section))

    def once(images: Images, content: object) -> Images:
        key = (content, preprocessing.section, fingerprint_code(*trusted().folders))
        return cached(key, lambda: {"images": _applied(preprocessing, images)})["images"]

    def whole(part: Stored | Computed) -> Images:
        if keyed and isinstance(part, Stored):
            return once(
                LazyImages.of(part), (part.file or short_hash(np.ascontiguousarray(part.array).data), part.shape)
            )
        return changed(LazyImages.of(part), lambda images, rows: preprocessing(images))

    if not isinstance(images := signs.images, LazyImages):
        return signs.with_images(once(images, signs.fingerprint) if keyed else _applied(preprocessing, images))
    return signs.with_images(select(joined([as_lazy(whole(part)) for part in images.parts]), images.rows))


def _applied(preprocessing: Preprocessing, images: Images) -> Images:
    count = min(per_chunk(images.shape[1:]), per_chunk(preprocessing(images[:1]).shape[1:]))

    def pieces(bar: Bar) -> Iterator[np.ndarray]:
        for number, chunk in enumerate(chunks(images, count)):
            bar.update(number * count)
            yield preprocessing(chunk)

    if isinstance(images, LazyImages):
        with Bar("preprocessing", len(images)) as bar:
            return stacked(pieces(bar), len(images))
    return stacked(map(preprocessing, chunks(images, count)), len(images))


def cached_splits(key: object, load: Callable[[], Splits]) -> Splits:
    return _restored(cached(key, lambda: _flattened(load())))


def cached_scenes(key: object, load: Callable[[], Splits], pictures: Mapping[str, Picture]) -> Splits:
    """The cache holds no scene's pixels. `pictures` gives them, by the name in the scene's origin."""

    def flattened() -> Arrays:
        splits = load()
        scenes = [scene for part in splits.present().values() for scene in cast(SceneSet, part).scenes]
        return _flattened(splits) | {
            "boxes": np.concatenate([scene.boxes for scene in scenes]),
            "box labels": np.concatenate([scene.labels for scene in scenes]),
            "box starts": np.cumsum([0, *(len(scene.labels) for scene in scenes)]),
        }

    arrays = cached(key, flattened)
    splits, spans = _restored(arrays), (slice(*span) for span in pairwise(arrays["box starts"].tolist()))

    def completed(rows: SignSet) -> SceneSet:
        own = zip(rows.origins["file"], spans, strict=False)
        return with_scenes(
            rows, [Scene(pictures[name], arrays["boxes"][at], arrays["box labels"][at]) for name, at in own]
        )

    return splits.with_sets(
        {name: completed(rows) for name, rows in ({"train": splits.train} | splits.present()).items()}
    )


def _flattened(splits: Splits) -> Arrays:
    sets = {"train": splits.train, **splits.present()}
    arrays = {f"{name}.{f}": getattr(signs, f) for name, signs in sets.items() for f in ARRAYS}
    arrays |= {f"{name}.{f}": signs.origins[f] for name, signs in sets.items() for f in HASHES}
    texts = {name: [signs.origins[f].tolist() for f in TEXTS] for name, signs in sets.items()}
    rest = json.dumps([texts, splits.train.class_names, splits.notes, vars(splits.reading)])
    return arrays | {"rest": np.frombuffer(rest.encode(), np.uint8)}


def _restored(arrays: Arrays) -> Splits:
    texts, class_names, notes, reading = json.loads(arrays["rest"].tobytes())
    sets = {}
    for name, columns in texts.items():
        images, labels, tracks = (arrays[f"{name}.{f}"] for f in ARRAYS)
        sets[name] = SignSet(images, labels, tracks, tuple(class_names), np.empty(len(labels), ORIGIN))
        for f, values in zip((*TEXTS, *HASHES), [*columns, *(arrays[f"{name}.{f}"] for f in HASHES)], strict=True):
            sets[name].origins[f] = values
    return Splits(sets["train"], sets.get("val"), sets.get("test"), tuple(notes), Reading(**reading))
