"""How many swapped labels `tsr evaluate` finds, as a user would run it.

python benchmarks/label_noise.py BelgiumTS/Training
python benchmarks/label_noise.py BelgiumTS/Training experiment=fast --kinds random

The folder holds a folder for each class, and its file names end in TRACK_FRAME. In a copy, 2% of the files move to
another class's folder. Then come `tsr train` with the given overrides, and `tsr evaluate --split train`.
Every file gets a random name, so that neither names nor track numbers can help. With --keep-tracks it ends as before.

found: the swaps among the top 3% of suspect_labels.csv
in val: the same, of the swaps that landed in the validation set
called likely: the swaps that it calls likely wrong, and the other images that it calls so
by the network: the swaps among as many of the most confident rows of mistakes.csv, for comparison
"""

import argparse
import csv
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import measure

from tsr.cli.tables import print_rows
from tsr.data.readers.frames import FRAME_NAME

SWAPPED, TOP = 0.02, 0.03
KINDS = ("none", "random", "look-alike", "tracks", "look-alike-tracks")


def look_alikes(files: list[Path], labels: np.ndarray) -> np.ndarray:
    """For each class, the one whose mean image is most like its own."""
    pixels = np.array([np.asarray(Image.open(file).convert("RGB").resize((32, 32))).ravel() for file in files], float)
    pixels = (pixels - pixels.mean(1, keepdims=True)) / (pixels.std(1, keepdims=True) + 1)
    likeness = np.corrcoef([pixels[labels == label].mean(0) for label in range(labels.max() + 1)])
    return (likeness - 2 * np.eye(len(likeness))).argmax(1)


def swap(files: list[Path], labels: np.ndarray, kind: str, random: np.random.Generator) -> np.ndarray:
    tracks = [f"{file.parent.name}/{file.stem.split('_')[-2]}" for file in files]
    units = np.unique(tracks, return_inverse=True)[1] if kind.endswith("tracks") else np.arange(len(files))
    partners = look_alikes(files, labels) if kind.startswith("look-alike") else None
    swapped, classes = labels.copy(), labels.max() + 1
    for unit in random.permutation(units.max() + 1) if kind != "none" else ():
        if (swapped != labels).sum() >= round(SWAPPED * len(labels)):
            break
        label = labels[units == unit][0]
        swapped[units == unit] = (
            (label + random.integers(1, classes)) % classes if partners is None else partners[label]
        )
    return swapped


def trial(files: list[Path], kind: str, seed: int, keep_tracks: bool, overrides: list[str]) -> dict[str, object]:
    random = np.random.default_rng(seed)
    classes, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    given = swap(files, labels, kind, random)
    tails = [f"-{file.name}" if keep_tracks else file.suffix for file in files]
    names = [random.bytes(8).hex() + tail for tail in tails]
    places = [f"{classes[label]}/{name}" for label, name in zip(given, names, strict=True)]
    swaps = {places[row] for row in np.flatnonzero(given != labels)}
    with tempfile.TemporaryDirectory() as folder:
        for file, place in zip(files, places, strict=True):
            Path(folder, "signs", place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path(folder, "signs", place))
        measure(["-m", "tsr", "train", "data=folder", "data.root=signs", *overrides], folder)
        measure(["-m", "tsr", "evaluate", "latest", "--split", "train", "--out", "out"], folder)
        ranked, mistakes = (
            list(csv.DictReader(Path(folder, "out", name).read_text().splitlines()))
            for name in ("suspect_labels.csv", "mistakes.csv")
        )
    top, confident = ({row["file"] for row in rows[: round(TOP * len(files))]} for rows in (ranked, mistakes))
    in_val = swaps & {row["file"] for row in ranked if row["split"] == "val"}
    likely = {row["file"] for row in ranked if row["likely_wrong"] == "True"}
    return {
        "swaps": kind,
        "seed": seed,
        "found": f"{len(top & swaps)} of {len(swaps)}",
        "in val": f"{len(top & in_val)} of {len(in_val)}",
        "called likely": f"{len(likely & swaps)} and {len(likely - swaps)}",
        "by the network": len(confident & swaps),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*", help="for tsr train")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep-tracks", action="store_true")
    options = parser.parse_args()
    files = sorted(file for file in options.folder.glob("*/*") if FRAME_NAME.search(file.name))
    cases = [(kind, seed) for kind in options.kinds for seed in options.seeds[: 1 if kind == "none" else None]]
    print_rows([trial(files, kind, seed, options.keep_tracks, options.overrides) for kind, seed in cases])


if __name__ == "__main__":
    main()
