"""The user's own signs: in a folder for each class, listed in label files, or in parquet files."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tsr.data.cache import cached_splits
from tsr.data.names import SPLIT_NAMES, class_identity, is_bundle, split_named
from tsr.data.near_copies import search as near_copies
from tsr.data.readers.decoding import Source, read_images
from tsr.data.readers.examples import Example, Listing, Named
from tsr.data.readers.frames import FRAME_NAME
from tsr.data.readers.layout import Layout
from tsr.data.readers.leftovers import left_out, lost_classes
from tsr.data.readers.listing import list_signs, named_labels
from tsr.data.readers.shards import is_shard
from tsr.data.readers.tree import Tree, state, survey
from tsr.data.signset import Reading, SignSet, Splits, origins_of, short_hash
from tsr.errors import listed

EXPORTED_NAME = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{20,}\.\w+")  # Roboflow: the original's name, and a hash
IN_CLIP = re.compile(r"(.+/(?:clip|video|vid|track|seq|sequence|burst)[ _-]*\d+)/[^/]+", re.IGNORECASE)


def read_folder(root: Path, labels: str | None, splits: Named, size: int, crop: bool) -> Splits:
    tree = survey(root)
    named = named_labels(tree, labels)
    key = ("folder", tree.state, named.tables and state(named.tables), named.column, splits, size, crop)
    return cached_splits(key, lambda: _read(tree, list_signs(tree, named, splits, crop), size, crop))


def not_used(tree: Tree, listing: Listing) -> dict[str, list[str]]:
    unlabelled = {"rows without a label": list(listing.unlabelled)} if listing.unlabelled else {}
    return unlabelled | left_out(tree, listing.used)


def class_names(examples: list[Example]) -> tuple[str, ...]:
    """Each class under its most frequent spelling."""
    spellings = Counter(example.label for example in sorted(examples, key=lambda example: example.split != "train"))
    names = {class_identity(label): label for label, _ in reversed(spellings.most_common())}
    return tuple(names[identity] for identity in sorted(names))


def _read(tree: Tree, listing: Listing, size: int, crop: bool) -> Splits:
    examples = sorted(listing.examples, key=lambda example: list(SPLIT_NAMES).index(example.split))
    counts, names = Counter(example.split for example in examples), class_names(examples)
    learnt = {class_identity(e.label) for e in examples if e.split != "test" or not counts["train"]}
    if declared := set(map(class_identity, listing.classes)):  # a class without images keeps its id too
        learnt |= declared - set(map(class_identity, names))
        names = (*listing.classes, *(name for name in names if class_identity(name) not in declared))
    names = tuple(sorted(names, key=lambda name: class_identity(name) not in learnt))
    ids = {class_identity(name): index for index, name in enumerate(names)}
    labels = np.array([ids[class_identity(example.label)] for example in examples])
    read = read_images([Source(example.file, example.box, crop) for example in examples], size, near_copies.SIDE)
    files, sources = _identities(examples, read.hashes)
    track_names = _track_names(examples, labels, sources)
    origins = origins_of(read.images, files, sources, track_names)
    signs = SignSet(read.images, labels, _tracks(examples, labels, track_names, read.thumbnails), names, origins)
    ends = np.cumsum([counts[split] for split in SPLIT_NAMES]).tolist()
    train, val, test = (signs[start:end] for start, end in zip([0, *ends], ends, strict=False))
    lost = lost_classes(tree, listing.layout.class_parents)
    places = {split: _place(listing, split) for split in counts}
    reading = Reading(places, not_used(tree, listing), lost, len(names) - len(learnt))
    return Splits(train, val or None, test or None, _merged_folders(listing.layout), reading)


def _merged_folders(layout: Layout) -> tuple[str, ...]:
    """A note on folders within a class's folder, which their owner may have meant as classes."""
    inner = {file.folder for file, name in layout.classes.items() if name != file.folder.rpartition("/")[2]}
    names = sorted(path for path in inner if not (is_bundle(last := path.rpartition("/")[2]) or split_named(last)))
    return (f"folders within a class folder are part of that class: {listed(names)}.",) if names else ()


def _identities(examples: list[Example], hashes: list[int]) -> tuple[list[str], list[int]]:
    """A name and a hash for each image. Those that are cut from one file differ by their box."""
    boxes = Counter(example.file for example in examples)
    places = [" [{:g} {:g} {:g} {:g}]".format(*e.box[:4]) if e.box and boxes[e.file] > 1 else "" for e in examples]
    files = [example.file.name + place for example, place in zip(examples, places, strict=True)]
    return files, [short_hash(f"{h}{p}".encode()) if p else h for h, p in zip(hashes, places, strict=True)]


def _track_names(examples: list[Example], labels: np.ndarray, sources: list[int]) -> list[str]:
    """The label file's, or the one in a GTSRB-style file name, whose numbers may start again in each split."""
    frames = [FRAME_NAME.search(example.telling_name) for example in examples]
    namesakes = defaultdict(set)
    for example, label, frame, source in zip(examples, labels.tolist(), frames, sources, strict=True):
        if frame:
            namesakes[label, *frame.groups()].add((example.split, source))
    start_again = any(min(map(len, map(set, zip(*found, strict=True)))) > 1 for found in namesakes.values())
    return [
        example.track or (f"{example.split}/" * start_again + frame[1] if frame else "")
        for example, frame in zip(examples, frames, strict=True)
    ]


def _tracks(examples: list[Example], labels: np.ndarray, track_names: list[str], thumbnails: np.ndarray) -> np.ndarray:
    """Images of one class share a track if their names say so, or if a chain of near-copies joins them."""
    pairs = np.concatenate(
        [_named_pairs(examples, labels, track_names), near_copies.near_copy_pairs(thumbnails, labels)]
    )
    return connected(pairs, len(labels))


def named_tracks(examples: list[Example], labels: np.ndarray, sources: list[int]) -> tuple[np.ndarray, list[str]]:
    """Each image's track by the names alone, and the name of that track."""
    names = _track_names(examples, labels, sources)
    return connected(_named_pairs(examples, labels, names), len(labels)), names


def names_every_track(origins: np.ndarray) -> bool:
    """Otherwise some are only guessed from near-copies."""
    pairs = zip(origins["file"], origins["track"], strict=True)
    return all(track or FRAME_NAME.search(file) or IN_CLIP.fullmatch(file) for file, track in pairs)


def _named_pairs(examples: list[Example], labels: np.ndarray, track_names: list[str]) -> np.ndarray:
    first: dict[object, int] = {}
    named = []
    for row, (example, label, name) in enumerate(zip(examples, labels.tolist(), track_names, strict=True)):
        hint = EXPORTED_NAME.fullmatch(example.telling_name) or IN_CLIP.fullmatch(example.telling_name)
        if key := name or (hint and hint[1]):
            named.append((first.setdefault((label, key), row), row))
    return np.array(named, int).reshape(-1, 2)


def connected(pairs: np.ndarray, images: int) -> np.ndarray:
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(images, images))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _place(listing: Listing, split: str) -> str:
    folders = [f"{path}/" for path in listing.layout.places.get(split) or listing.layout.class_parents or ["."]]
    tables = [table.name for table, splits in listing.tables.items() if split in splits]
    if tables and all(map(is_shard, listing.tables)):
        return listed(tables, 2)
    where = listed(folders, 3) if folders != ["/"] else "./"
    return where + (f", listed in {listed(tables, 1)}" if tables else "")
