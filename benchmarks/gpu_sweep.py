"""Time a sweep of LeNet seeds on a GPU as a whole command, with a new store and a cold cache, against the plain stack.

[TSR_DATA=path/to/pickles] python benchmarks/gpu_sweep.py [--seeds 64] [--epochs 20] [--plain-seeds 2]

Without TSR_DATA, both sides read pickles of as many synthetic signs as GTSRB has.
"""

import argparse
import json
import os
import pickle
import statistics
import tempfile
from pathlib import Path

import numpy as np
from speed import Job, plain_arguments, run_tsr, warm_up
from timing import measure

from tsr.data.drawn.synthetic import draw_splits
from tsr.processes import map_on_cores

SIZES = {"train": 34_799, "valid": 4_410, "test": 12_630}
FRAMES = 30


def draw_tracks(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One of each class."""
    signs = draw_splits(32, 1, FRAMES, seed, crop=False).train
    return signs.images[:], signs.labels


def write_stand_ins(folder: Path) -> None:
    parts = map_on_cores(draw_tracks, range(sum(size // (43 * FRAMES) + 1 for size in SIZES.values())))
    for name, size in SIZES.items():
        images, labels = zip(*(next(parts) for _ in range(size // (43 * FRAMES) + 1)), strict=True)
        split = {"features": np.concatenate(images)[:size], "labels": np.concatenate(labels)[:size]}
        (folder / f"{name}.p").write_bytes(pickle.dumps(split))


def compare(job: Job, plain_seeds: int, workers: int) -> None:
    ours, accuracy = run_tsr(job, ",".join(map(str, range(job.seeds))))
    rate = 60 * job.seeds / ours.seconds
    print(f"tsr: {job.seeds} seeds in {ours.seconds:.1f} s, {rate:.0f} a minute; test {accuracy:.2%}", flush=True)
    if not plain_seeds:
        return
    with tempfile.TemporaryDirectory() as folder:
        plain = measure(plain_arguments(job, ",".join(map(str, range(plain_seeds))), workers), folder)
    trials = [json.loads(line) for line in plain.output.splitlines()[:-1]]
    each, accuracy = trials[-1]["seconds"], statistics.mean(trial["test_acc"] for trial in trials)
    whole = plain.seconds + (job.seeds - plain_seeds) * each
    print(f"plain: {plain_seeds} in {plain.seconds:.1f} s, the last in {each:.1f} s; test {accuracy:.2%}")
    print(f"at that pace {job.seeds} would take {whole:.0f} s, so tsr is {whole / ours.seconds:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--plain-seeds", type=int, default=2, help="that the plain stack trains; 0 leaves it out")
    parser.add_argument("--workers", type=int, default=8, help="of the plain stack's DataLoader")
    parser.add_argument("--warm", action="store_true", help="tsr has trained LeNet here, so Numba has compiled")
    options = parser.parse_args()
    job = Job("lenet", "clahe4", options.epochs, options.seeds)
    with tempfile.TemporaryDirectory() as folder:
        if not os.environ.get("TSR_DATA"):
            write_stand_ins(Path(folder))
        os.environ["TSR_DATA"] = str(Path(os.environ.get("TSR_DATA") or folder).resolve())
        if not options.warm:
            warm_up(job._replace(seeds=1), folder)
        compare(job, options.plain_seeds, options.workers)


if __name__ == "__main__":
    main()
