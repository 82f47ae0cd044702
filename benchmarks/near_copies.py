"""How well near-copies are found by content alone, and how long it takes.

python benchmarks/near_copies.py GTSRB/Train BelgiumTS/Training

Each folder holds a folder for each class. File names end in TRACK_FRAME, and serve only as the truth.
The weights were fitted to GTSRB's even classes, so its odd classes and all of BelgiumTSC are the fair test.
The made-up sets are of kinds that the fit also used, but from other seeds.

leaked: held-out images whose track also has an image in training, over ten 10% splits by group (or by image)
apart: pairs of one track that are in different groups
merged: tracks that share a group with another
joined: pairs of one class and different tracks that are in one group
largest: the largest share of a class in a group of several tracks
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import copy_makers as make
import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tsr.cli.tables import print_rows
from tsr.data.drawn.synthetic import draw_splits
from tsr.data.near_copies.search import SIDE, near_copy_pairs
from tsr.data.signset import SignSet
from tsr.data.split import split_by_track

Sample = tuple[str, np.ndarray, np.ndarray, np.ndarray]  # name, thumbnails, labels, tracks


def find_groups(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    pairs = near_copy_pairs(thumbnails, labels)
    graph = coo_array((np.ones(len(pairs)), pairs.T), (len(labels), len(labels)))
    return connected_components(graph, directed=False)[1]


def error_rates(groups: np.ndarray, labels: np.ndarray, tracks: np.ndarray) -> dict[str, float]:
    def pairs(*keys: np.ndarray) -> int:
        counts = np.unique(keys, axis=1, return_counts=True)[1]
        return int((counts * (counts - 1)).sum())

    mixed = np.isin(groups, np.flatnonzero(np.bincount(np.unique([groups, tracks], axis=1)[0]) > 1))
    return {
        "apart": (pairs(tracks) - pairs(tracks, groups)) / max(1, pairs(tracks)),
        "merged": len(set(tracks[mixed])) / len(set(tracks)),
        "joined": (pairs(groups) - pairs(tracks, groups)) / max(1, pairs(labels) - pairs(tracks)),
        "largest": (np.bincount(groups)[groups] / np.bincount(labels)[labels])[mixed].max(initial=0),
    }


def leaked(groups: np.ndarray, labels: np.ndarray, tracks: np.ndarray) -> float:
    rows = SignSet(np.arange(len(labels)), labels, groups, ())
    splits = (split_by_track(rows, 0.1, seed) for seed in range(10))
    return np.concatenate([np.isin(tracks[val.images], tracks[train.images]) for train, val in splits]).mean()


def report(name: str, thumbnails: np.ndarray, labels: np.ndarray, tracks: np.ndarray) -> dict[str, object]:
    rows = np.random.default_rng(0).permutation(len(labels))
    groups, labels, tracks = find_groups(thumbnails[rows], labels[rows]), labels[rows], tracks[rows]
    rates = {"leaked by image": leaked(rows, labels, tracks), "leaked": leaked(groups, labels, tracks)}
    rates |= error_rates(groups, labels, tracks)
    return {"set": name, "images": len(rows)} | {key: f"{rate:.2%}" for key, rate in rates.items()}


def real_samples(folder: Path) -> Iterator[Sample]:
    for half, name in enumerate(("even", "odd")):
        files = sorted(file for file in folder.glob("*/*_*") if int(file.parent.name) % 2 == half)
        labels = np.array([int(file.parent.name) for file in files])
        tracks = np.unique([f"{file.parent.name}/{file.stem.split('_')[-2]}" for file in files], return_inverse=True)[1]
        thumbnails = make.thumbnails(Image.open(file).convert("RGB") for file in files)
        yield f"{folder.parent.name}, {name} classes", thumbnails, labels, tracks
    middles = [rows[len(rows) // 2] for rows in (np.flatnonzero(tracks == track) for track in np.unique(tracks))]
    yield "  one image a track", thumbnails[middles], labels[middles], tracks[middles]
    yield from copies(
        "  three copies of it", [Image.open(files[row]).convert("RGB") for row in middles], labels[middles]
    )


def copies(name: str, originals: list[Image.Image], labels: np.ndarray) -> Iterator[Sample]:
    random, tracks = np.random.default_rng(10), np.arange(len(originals)).repeat(3)
    for copier in (make.resaved, make.mild, make.strong):
        thumbnails = make.thumbnails(copier(originals[track], random) for track in tracks)
        yield f"{name}, {copier.__name__}", thumbnails, labels[tracks], tracks


def made_up_samples() -> Iterator[Sample]:
    random, rows = np.random.default_rng(11), np.arange(600)
    for draw in (make.blotches, make.scene):
        yield from copies(draw.__name__, [draw(random) for _ in range(200)], rows[:200] % 4)
    frames = [frame for _ in range(4) for frame in make.clip(150, random)]
    yield "clips of 150 frames", make.thumbnails(frames), rows // 300, rows // 150
    for name, length, speed, jitter in (
        ("signs in clips of 150 frames", 150, 1, 0),
        ("  with a jittering box", 150, 1, 2),
        ("  of 30 frames, twice as fast", 30, 2, 1),
    ):
        labels = np.repeat([1, 13, 17, 25, 35], 450)
        frames = [
            frame for label in labels[::length] for frame in make.drive_past(label, length, random, speed, jitter)
        ]
        yield name, make.thumbnails(frames), labels, np.arange(len(labels)) // length
    plain = [picture for label in (1, 13, 17, 25, 35) for picture in make.plain_signs(label, 120, random)]
    yield "drawings on plain backgrounds", make.thumbnails(plain), rows // 120, rows
    drawn = draw_splits(SIDE, tracks=20, frames=3, seed=1, crop=False).train
    yield "data=synthetic", drawn.images[:], drawn.labels, drawn.tracks


def timings(count: int) -> dict[str, object]:
    """The worst case is one class. A tenth of it is identical, and the rest are threes of shifted copies."""
    random = np.random.default_rng(12)
    originals = [make.blotches(random) for _ in range(count * 3 // 10)]
    thumbnails = make.thumbnails(picture.crop((k, k, 42 + k, 42 + k)) for picture in originals for k in (0, 3, 6))
    rows = np.concatenate([np.arange(len(thumbnails)), np.zeros(count // 10, int)])
    thumbnails, labels, start = thumbnails[rows], np.zeros(len(rows), int), time.process_time()
    groups = find_groups(thumbnails, labels)
    seconds = time.process_time() - start
    whole = np.mean(np.ptp(groups[: 3 * len(originals)].reshape(-1, 3), axis=1) == 0)
    times = {"CPU seconds": f"{seconds:.1f}", "ms an image": f"{1000 * seconds / count:.2f}"}
    return {"images in one class": count, **times, "threes found": f"{whole:.2%}", "groups": groups.max() + 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*")
    sources = [*map(real_samples, parser.parse_args().folders), made_up_samples()]
    print_rows([report(*sample) for source in sources for sample in source])
    print()
    print_rows([timings(count) for count in (300, 10_000, 100_000)])


if __name__ == "__main__":
    main()
