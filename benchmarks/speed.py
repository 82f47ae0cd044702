"""Time tsr and the plain stack alternately, as whole commands with a new store and a cold cache.

TSR_DATA=path/to/pickles python benchmarks/speed.py [--repeats 3] [--epochs N] [JOB...]
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from timing import Measured, measure, spread

from tsr.cli.tables import print_rows
from tsr.tracking.store import Store


class Job(NamedTuple):
    models: str
    preprocessings: str
    epochs: int
    seeds: int = 1
    augment: bool = False
    instead: str = ""  # what tsr runs, where that is not the same job


JOBS = {
    "lenet": Job("lenet", "clahe4", 20),
    "gray_net": Job("gray_net", "gray", 20),
    "lenet-augment": Job("lenet", "clahe4", 20, augment=True),
    "gray_net-augment": Job("gray_net", "gray", 20, augment=True),
    "grid": Job("lenet,gray_net", "rgb,gray,hsv,equalize,clahe4,clahe8", 5),
    "seeds": Job("lenet", "clahe4", 5, seeds=8),
    "fast": Job("lenet", "clahe4", 10, instead="experiment=fast"),
}
Scored = tuple[Measured, float]


def tsr_arguments(job: Job, seeds: str) -> list[str]:
    same = f"model={job.models} preprocessing={job.preprocessings} trainer.max_epochs={job.epochs}"
    overrides = [*(job.instead or same).split(), f"seed={seeds}", *["augmentation=basic"] * job.augment]
    return ["-m", "tsr", "train", *["-m"] * ("," in "".join(overrides)), *overrides]


def run_tsr(job: Job, seeds: str) -> Scored:
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(tsr_arguments(job, seeds), folder)
        return measured, statistics.mean(run.metrics["test_acc"] for run in Store(f"{folder}/mlruns").trainings())


def warm_up(job: Job, folder: str) -> None:
    """Numba compiles once after an install, as Python does."""
    tiny = ["data=synthetic", "data.tracks=2", "trainer.max_epochs=1"]
    measure([*tsr_arguments(job, "0,1" if job.seeds > 1 else "0"), *tiny], folder)


def plain_arguments(job: Job, seeds: str, workers: int) -> list[str]:
    arguments = [str(Path(__file__).with_name("plain_stack.py").resolve()), "--data", os.environ["TSR_DATA"]]
    arguments += ["--model", job.models, "--preprocessing", job.preprocessings, "--epochs", str(job.epochs)]
    return [*arguments, "--seed", seeds, "--workers", str(workers), *["--augment"] * job.augment]


def run_plain(job: Job, seeds: str, workers: int) -> Scored:
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(plain_arguments(job, seeds, workers), folder)
    return measured, statistics.mean(json.loads(line)["test_acc"] for line in measured.output.splitlines()[:-1])


def compare(name: str, job: Job, repeats: int, workers: int) -> dict[str, str]:
    seeds = [",".join(str(repeat * job.seeds + seed) for seed in range(job.seeds)) for repeat in range(repeats)]
    pairs = [(run_tsr(job, some), run_plain(job, some, workers)) for some in seeds]
    row = {"job": name, "ratio": spread([plain.seconds / ours.seconds for (ours, _), (plain, _) in pairs])}
    for side, runs in zip(("tsr", "plain"), zip(*pairs, strict=True), strict=True):
        row[f"{side} s"] = spread([measured.seconds for measured, _ in runs], 1)
        row[f"{side} GB"] = f"{max(measured.peak_bytes for measured, _ in runs) / 1e9:.2f}"
        row[f"{side} test %"] = " ".join(f"{100 * accuracy:.2f}" for _, accuracy in runs)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--repeats", type=int, default=3, help="each with its own seeds")
    parser.add_argument("--epochs", type=int, help="in place of each job's own")
    parser.add_argument("--workers", type=int, default=0, help="of the plain stack's DataLoader")
    options = parser.parse_args()
    if not os.environ.get("TSR_DATA"):
        parser.error("set TSR_DATA to a folder with train.p, valid.p and test.p")
    os.environ["TSR_DATA"] = str(Path(os.environ["TSR_DATA"]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        for name in options.jobs or JOBS:
            warm_up(JOBS[name], folder)
    for name in options.jobs or JOBS:
        job = JOBS[name]._replace(epochs=options.epochs or JOBS[name].epochs)
        print_rows([compare(name, job, options.repeats, options.workers)])


if __name__ == "__main__":
    main()
