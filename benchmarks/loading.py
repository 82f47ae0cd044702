"""Time reading a folder of native-size GTSRB, against a plain Pillow loop, and at a tenth of its size.

python benchmarks/loading.py path/to/kaggle-copy
"""

import argparse
import os
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from tsr.data.sources import gtsrb

BILINEAR = Image.Resampling.BILINEAR


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def pillow_loop(root: Path) -> np.ndarray:
    paths = [*root.glob("Train/*/*.png"), *root.glob("Test/*.png")]
    return np.array([np.asarray(Image.open(path).convert("RGB").resize((32, 32), BILINEAR)) for path in paths])


def peak_megabytes(root: Path) -> float:
    with tempfile.TemporaryDirectory() as os.environ["TSR_CACHE"]:
        tracemalloc.start()
        gtsrb(root)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / 1e6


def compare(root: Path, repeats: int) -> str:
    rounds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as os.environ["TSR_CACHE"]:
            rounds.append(
                [seconds(lambda: pillow_loop(root)), seconds(lambda: gtsrb(root)), seconds(lambda: gtsrb(root))]
            )
    plain, cold, warm = map(statistics.median, zip(*rounds, strict=True))
    return f"Pillow loop {plain:.2f} s, cold {cold:.2f} s, warm {warm:.2f} s, peak {peak_megabytes(root):.0f} MB"


def link_a_tenth(root: Path, target: Path) -> None:
    for path in [*sorted(root.glob("Train/*/*.png"))[::10], *sorted(root.glob("Test/*.png"))[::10]]:
        (link := target / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    header, *rows = (root / "Test.csv").read_text().splitlines()
    (target / "Test.csv").write_text("\n".join([header, *rows[::10]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("all:", compare(options.root, options.repeats))
    with tempfile.TemporaryDirectory() as tenth:
        link_a_tenth(options.root.resolve(), Path(tenth))
        print("a tenth:", compare(Path(tenth), options.repeats))


if __name__ == "__main__":
    main()
