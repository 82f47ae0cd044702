"""Fit the weights of tsr.data.near_copies.search, and print them as that module holds them. It takes a few minutes.

python benchmarks/fit_near_copies.py GTSRB/Train

It reads only the even classes of GTSRB's training set. All other pictures are drawn by code, from a fixed seed.
The fit starts from zero, whatever weights the module holds. First each score is a logistic regression on the
kind of copy that it is meant for. Then all are tuned together, to lower the cost of split and of merged tracks.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import copy_makers as make
import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.optimize import minimize
from scipy.special import expit
from threadpoolctl import threadpool_limits

from tsr.data.drawn.synthetic import draw_splits
from tsr.data.near_copies import search as model
from tsr.data.near_copies.alignment import Measures
from tsr.data.near_copies.appearance import SIDE, describe

# The measures of each score, with the sign that their meaning gives them.
TERMS = {
    "COPY": "-misfit -shading +border -tint -light -contrast -plain +same_look",
    "FRAME": "-distance +nearest +near +far -class_near +class_far -light -tint +contrast -plain -colourless",
    "EDITED": "+augmented -shading +border -contrast -plain -class_plain",
    "OUTLIER": "+shapes +colours +border -usual -spread +augmented",
    "NEXT_FRAME": "-distance +near -class_near -class_far -light +border +contrast -plain -colourless",
}
COLUMNS = [(score, term[1:], term[0]) for score, terms in TERMS.items() for term in ["±constant", *terms.split()]]
OWNERS = np.array([[owner == score for score in TERMS] for owner, _, _ in COLUMNS])
FIRST_SHRINKAGE, SHRINKAGE = 1e-3, 2e-4  # towards zero, of the weights of standardised measures
CONFIDENT_ERROR = 0.05  # a wrong merge costs this much more for each unit of its score
COPY_ALONE = 0.2  # the share of a link's worth that is paid again if COPY finds it
SEARCHES, STEPS = 2, 3
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True)
class Sample:
    name: str
    thumbnails: np.ndarray
    labels: np.ndarray
    tracks: np.ndarray
    apart: float  # the cost if no copy is found
    merged: float  # the cost if each track is linked to another
    teaches: str = ""  # the scores that are meant for its copies


def samples(folder: Path) -> Iterator[Sample]:
    random = np.random.default_rng(1)
    files = sorted(file for file in folder.glob("*/*_*") if int(file.parent.name) % 2 == 0)
    photos = [Image.open(file).convert("RGB") for file in files]
    labels = np.array([int(file.parent.name) for file in files])
    tracks = np.unique([f"{file.parent.name}/{file.stem.split('_')[-2]}" for file in files], return_inverse=True)[1]
    yield from real_tracks(make.thumbnails(photos), labels, tracks, random)
    rows = [random.choice(np.flatnonzero(tracks == track)[10:]) for track in np.unique(tracks)]
    signs = [photos[row] for row in rows]
    yield from copied_signs(signs, labels[rows], random)
    yield from copied_drawings(random)
    yield from videos(random)
    yield from look_alikes(signs, labels[rows], random)


def real_tracks(images: np.ndarray, labels: np.ndarray, tracks: np.ndarray, random: make.Random) -> Iterator[Sample]:
    yield Sample("tracks", images, labels, tracks, 12, 30, "FRAME")
    frames = np.arange(len(tracks)) - np.searchsorted(tracks, tracks)
    rows = frames % 8 == 4
    yield Sample("every eighth frame", images[rows], labels[rows], tracks[rows], 2, 4)
    starts = random.integers(20, size=tracks.max() + 1)[tracks]
    rows = (tracks // 4 % 3 == 0) & (frames >= starts) & (frames < starts + 10)
    yield Sample("four short tracks a class", images[rows], (1000 * labels + tracks // 4)[rows], tracks[rows], 1, 4)
    rows = (tracks // 10 % 4 == 1) & (frames >= 10)
    grays = make.thumbnails(make.gray(Image.fromarray(image)) for image in images[rows])
    yield Sample("gray tracks", grays, labels[rows], tracks[rows], 1.5, 2, "FRAME")
    rows = (frames >= starts) & (frames < starts + random.choice([1, 1, 2, 3, 10], tracks.max() + 1)[tracks])
    yield Sample("tracks of mixed lengths", images[rows], labels[rows], tracks[rows], 2, 8, "FRAME")
    rows = frames == starts + 5
    yield Sample("one frame a track", images[rows], labels[rows], tracks[rows], 0, 10)
    for count in (2, 5):
        yield Sample(
            f"{count} signs a class", images[rows], (1000 * labels + tracks // count)[rows], tracks[rows], 0, 4
        )


def copied(
    originals: list[Image.Image], labels: np.ndarray, copier: make.Copier, count: int, random: make.Random
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tracks = np.arange(len(originals)).repeat(count)
    return make.thumbnails(copier(originals[track], random) for track in tracks), labels[tracks], tracks


def copied_signs(signs: list[Image.Image], labels: np.ndarray, random: make.Random) -> Iterator[Sample]:
    yield Sample("signs, resaved", *copied(signs, labels, make.resaved, 2, random), 4, 4, "COPY")
    yield Sample("signs, mild", *copied(signs, labels, make.mild, 3, random), 6, 6, "COPY EDITED")
    yield Sample("signs, strong", *copied(signs, labels, make.strong, 3, random), 3, 4, "EDITED")
    few = np.arange(120) // 3
    yield Sample("three signs a class, mild", *copied(signs[:360:3], few, make.mild, 3, random), 1, 2, "COPY")
    yield Sample("signs, bursts", *copied(signs[::30][:20], few, make.burst, 30, random), 1, 0.5, "COPY")
    yield Sample("signs, many copies", *copied(signs[5::40][:15], few, make.mild, 40, random), 1, 0.5, "COPY")


def copied_drawings(random: make.Random) -> Iterator[Sample]:
    labels, rows = np.repeat(np.arange(5), (20, 40, 40, 50, 150)), np.arange(120)
    for draw in (make.blotches, make.scene):
        name, originals = draw.__name__, [draw(random) for _ in labels]
        grays = [make.gray(picture) for picture in originals[:100]]
        yield Sample(f"{name}, mild", *copied(originals, labels, make.mild, 3, random), 10, 20, "COPY OUTLIER")
        yield Sample(f"{name}, strong", *copied(originals, labels, make.strong, 3, random), 3, 20, "OUTLIER")
        yield Sample(f"{name}, gray", *copied(grays, labels, make.mild, 3, random), 2, 10, "OUTLIER")
        yield Sample(f"{name}, two a class", *copied(originals[:120], rows // 2, make.mild, 2, random), 6, 5, "COPY")
        yield Sample(f"{name}, one a class", *copied(originals, np.arange(300), make.mild, 2, random), 6, 0, "COPY")
        yield Sample(f"{name}, many copies", *copied(originals[:10], rows // 2, make.mild, 30, random), 2, 1, "COPY")
        different, tracks = make.thumbnails(draw(random) for _ in range(900)), np.arange(900)
        yield Sample(
            f"{name}, no copies", different, np.where(tracks < 300, tracks // 6, -(tracks // 50)), tracks, 0, 30
        )
    plain = [picture for label in (2, 12, 14, 18) for picture in make.plain_signs(label, 30, random)]
    yield Sample("plain signs, resaved", *copied(plain, rows // 30, make.resaved, 3, random), 1, 2, "COPY")


def videos(random: make.Random) -> Iterator[Sample]:
    rows = np.arange(900)
    frames = [frame for _ in range(6) for frame in make.clip(150, random)]
    yield Sample("clips", make.thumbnails(frames), rows // 450, rows // 150, 2, 1, "NEXT_FRAME")
    rows = np.arange(3600)
    for length, speed, jitter, cost in (150, 1, 0, 4), (100, 1, 2, 2), (30, 2, 1, 1):
        labels = rows // 300 * 3 + 2 + jitter
        frames = [
            frame for label in labels[::length] for frame in make.drive_past(label, length, random, speed, jitter)
        ]
        yield Sample(
            f"tracked signs, jitter {jitter}", make.thumbnails(frames), labels, rows // length, cost, 8, "NEXT_FRAME"
        )


def look_alikes(signs: list[Image.Image], labels: np.ndarray, random: make.Random) -> Iterator[Sample]:
    yield Sample("gray signs", make.thumbnails(map(make.gray, signs)), labels, np.arange(len(signs)), 0, 3)
    rows = np.arange(600)
    plain = [picture for label in (2, 12, 14, 18, 38) for picture in make.plain_signs(label, 120, random)]
    yield Sample("plain signs", make.thumbnails(plain), rows // 120, rows, 0, 4)
    grays = [make.gray(picture) for label in (4, 12, 14, 20, 38) for picture in make.plain_signs(label, 300, random)]
    yield Sample("plain signs, gray", make.thumbnails(grays), np.arange(1500) // 300, np.arange(1500), 0, 5)
    discs = [picture for _ in range(15) for picture in make.discs(40, random)]
    yield Sample("discs", make.thumbnails(discs), rows // 40, rows, 0, 4)
    for name, tracks, frames, crop, step in (
        ("synthetic", 30, 3, False, 4),
        ("synthetic, few", 8, 1, False, 1),
        ("synthetic, cropped", 120, 1, True, 10),
    ):
        drawn = draw_splits(SIDE, tracks, frames, 100 + step, crop).train
        drawn = drawn[drawn.labels % step == 0]
        yield Sample(name, drawn.images[:], drawn.labels, drawn.tracks, 0.3 * (frames > 1), 4)


class Pool:
    """All samples as one set, in which each has classes and tracks of its own."""

    def __init__(self, parts: list[Sample]) -> None:
        sources = np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
        classes, tracks = (
            np.unique([sources, np.concatenate(ids)], axis=1, return_inverse=True)[1].ravel()
            for ids in ([part.labels for part in parts], [part.tracks for part in parts])
        )
        order = np.argsort(classes, kind="stable")
        self.images = describe(np.concatenate([part.thumbnails for part in parts]), order)
        self.classes, self.tracks = classes[order], tracks[order]
        self.sizes = np.bincount(self.tracks)[self.tracks]
        # For each image, the cost of being parted from one other image of its track, and of a wrong link.
        pair_counts = np.bincount(sources, self.sizes - 1) / 2
        self.apart = ([part.apart for part in parts] / np.maximum(1, pair_counts))[sources]
        self.merged = ([part.merged for part in parts] / np.bincount(sources, 1 / self.sizes))[sources]
        self.teaches = {score: np.array([score in part.teaches.split() for part in parts])[sources] for score in TERMS}

    def search(self) -> None:
        """Which pairs are compared depends on the weights."""
        self.pairs, self.found, self.groups = model._compare_candidates(self.images, self.classes)
        self.same = np.equal(*self.tracks[self.pairs].T)

    def measures(self) -> Measures:
        return model._with_class_measures(self.pairs, self.found, self.classes, self.groups)


def table(measures: Measures, rows: np.ndarray) -> np.ndarray:
    return np.stack([np.ones(len(rows)) if name == "constant" else measures[name][rows] for _, name, _ in COLUMNS], 1)


def as_scores(weights: np.ndarray) -> dict[str, model.Score]:
    named: dict[str, dict[str, float]] = {score: {} for score in TERMS}
    for (score, name, _), weight in zip(COLUMNS, weights.tolist(), strict=True):
        named[score][name] = round(weight, 1) + 0.0
    return {score: (terms.pop("constant"), terms) for score, terms in named.items()}


def install(weights: np.ndarray) -> None:
    vars(model).update(as_scores(weights))


def descend(loss: Loss, values: np.ndarray, start: np.ndarray, free: np.ndarray, shrinkage: float) -> np.ndarray:
    """Lower `loss`, which takes the scores of the rows of `values` and returns its value and gradient."""
    values, owners, columns = values[:, free], OWNERS[free], [COLUMNS[index] for index in np.flatnonzero(free)]
    used = owners.any(0)
    owners, constant = owners[:, used], np.array([name == "constant" for _, name, _ in columns])
    means, scales = np.where(constant, 0, values.mean(0)), np.where(constant, 1, values.std(0) + 0.1)
    standard = (values - means) / scales

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = loss(standard @ (point[:, None] * owners))
        shrunk = point * ~constant
        return value + shrinkage * shrunk @ shrunk, (standard.T @ slopes)[owners] + 2 * shrinkage * shrunk

    point = start[free] * scales
    point[constant] += (start[free] * means) @ owners
    bounds = [(0 if sign == "+" else None, 0 if sign == "-" else None) for _, _, sign in columns]
    point = minimize(objective, point, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 200}).x / scales
    point[constant] -= (point * means) @ owners
    weights = start.copy()
    weights[free] = point
    return weights


def regress(pool: Pool, weights: np.ndarray, score: str) -> np.ndarray:
    """Fit one score alone, to tell the copies that it is meant for from all pairs of different tracks."""
    measures, first = pool.measures(), pool.pairs[:, 0]
    # A copy counts only if it was compared in the way that suits the score.
    wanted = pool.teaches[score][first] & (measures["posed"] == ("FRAME" not in score))
    rows = np.flatnonzero(model._comparable(measures) & (wanted | ~pool.same))
    signs = np.where(pool.same[rows], 1, -1)[:, None]
    costs = np.where(pool.same, (pool.apart * (pool.sizes - 1))[first] / 2, (pool.merged / pool.sizes)[first])[rows]

    def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
        return costs @ np.logaddexp(0, -signs * scores)[:, 0], -costs[:, None] * signs * expit(-signs * scores)

    free = np.array([owner == score for owner, _, _ in COLUMNS])
    return descend(loss, table(measures, rows), weights * ~free, free, FIRST_SHRINKAGE)


def replay(pool: Pool, best: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join the true pairs, best first. Returns those linked, the wrong pairs, and the group sizes that each meets."""
    wrong = ~pool.same & (best > -12)  # the rest are too unlike to matter
    rows = np.flatnonzero(wrong | (pool.same & np.isfinite(best)))
    rows = rows[np.argsort(-np.where(wrong, np.maximum(best, 0), best)[rows], kind="stable")]
    joined, links, sizes = DisjointSet(range(len(pool.tracks))), [], np.ones(pool.pairs.shape)
    for row, pair in zip(rows, pool.pairs[rows].tolist(), strict=True):
        if not joined.connected(*pair):
            sizes[row] = [joined.subset_size(image) for image in pair]
            if pool.same[row] and joined.merge(*pair):
                links.append(row)
    return np.array(links), np.flatnonzero(wrong), sizes


def tune(pool: Pool, weights: np.ndarray) -> np.ndarray:
    """Fit all scores together. A track needs each of its links, and any one wrong pair can merge two tracks."""
    measures, first = pool.measures(), pool.pairs[:, 0]
    links, wrong, sizes = replay(pool, model._score(measures, *(getattr(model, score) for score in TERMS)))
    # The search and the measures of a class rely on COPY, so it is also rewarded for what it finds alone.
    alone = links[pool.teaches["COPY"][first[links]]]
    rows, gains = np.concatenate([alone, links, wrong]), pool.apart[first] * sizes.prod(1)
    track_pairs = np.sort(pool.tracks[pool.pairs[wrong]])
    _, firsts, merges = np.unique(track_pairs, axis=0, return_index=True, return_inverse=True)
    count = len(alone) + len(links)
    events = np.concatenate([np.arange(count), count + merges.ravel()])
    costs = np.concatenate([-COPY_ALONE * gains[alone], -gains[links], pool.merged[first[wrong[firsts]]]])
    penalties = CONFIDENT_ERROR * np.maximum(0, costs)
    steady = model._steady(measures)[rows, None] & ["FRAME" in score for score in TERMS]
    margins = np.where((sizes[rows].sum(1, keepdims=True) > model.LARGE_GROUP) & ~steady, float(model.MARGIN), 0)
    margins[: len(alone), [score != "COPY" for score in TERMS]] = np.inf

    def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp((scores - margins).clip(-60, 60))
        totals = 1 + np.bincount(events, odds.sum(1))
        value = costs @ (1 - 1 / totals) + penalties @ np.log(totals)
        return value, odds * (costs / totals**2 + penalties / totals)[events, None]

    return descend(loss, table(measures, rows), weights, np.ones(len(weights), bool), SHRINKAGE)


def fit(pool: Pool) -> np.ndarray:
    weights = np.array([-99.0 * (name == "constant") for _, name, _ in COLUMNS])  # nothing is linked at first
    install(weights)
    pool.search()
    for score in TERMS:
        install(weights := regress(pool, weights, score))
    for search in range(SEARCHES):
        print(f"Search {search + 1} of {SEARCHES}", file=sys.stderr)
        pool.search()
        for _ in range(STEPS):
            install(weights := tune(pool, weights))
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="GTSRB's Train folder, with a folder for each class")
    with threadpool_limits(1):
        weights = fit(Pool(list(samples(parser.parse_args().folder))))
    for score, (constant, terms) in as_scores(weights).items():
        print(f"{score} = ({constant}, {json.dumps(terms)})")


if __name__ == "__main__":
    main()
