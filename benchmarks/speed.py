"""Time tsr and the plain stack alternately, as whole commands with a new store and a cold cache.

TSR_DATA=path/to/pickles python benchmarks/speed.py [--repeats 3] [JOB...]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tsr.cli.tables import print_rows
from tsr.tracking.store import Store

ALL = "rgb,gray,hsv,equalize,clahe4,clahe8"
# The arguments of `tsr train`, and of plain_stack.py.
JOBS = {
    "lenet": ("model=lenet preprocessing=clahe4 trainer.max_epochs=20", "--epochs 20"),
    "fast": ("experiment=fast", "--epochs 10"),
    "sweep": (
        f"-m model=lenet,gray_net preprocessing={ALL} trainer.max_epochs=5",
        f"--model lenet,gray_net --preprocessing {ALL} --epochs 5",
    ),
}


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    accuracy: float


def measure(command: list[str], folder: str) -> tuple[float, int, str]:
    """Seconds, the peak resident memory of the largest process, and the output. Polling would disturb the timing."""
    environment = os.environ | {"TSR_CACHE": f"{folder}/cache", "MLFLOW_TRACKING_URI": ""}
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *command], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    )
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output


def run_tsr(arguments: str, seed: int) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak, _ = measure(["-m", "tsr", "train", *arguments.split(), f"seed={seed}"], folder)
        return Measured(
            seconds, peak, statistics.mean(r.metrics["test_acc"] for r in Store(f"{folder}/mlruns").trainings())
        )


def run_plain(arguments: str, seed: int) -> Measured:
    script = str(Path(__file__).with_name("plain_stack.py").resolve())
    with tempfile.TemporaryDirectory() as folder:
        command = [script, "--data", os.environ["TSR_DATA"], "--seed", str(seed), *arguments.split()]
        seconds, peak, output = measure(command, folder)
    return Measured(seconds, peak, statistics.mean(json.loads(line)["test_acc"] for line in output.splitlines()[:-1]))


def summary(job: str, pairs: list[tuple[Measured, Measured]]) -> dict[str, object]:
    ratios = [plain.seconds / ours.seconds for ours, plain in pairs]
    row: dict[str, object] = {
        "job": job,
        "ratio": f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
    }
    for name, runs in zip(("tsr", "plain"), zip(*pairs, strict=True), strict=True):
        row[f"{name} s"] = " ".join(f"{run.seconds:.1f}" for run in runs)
        row[f"{name} GB"] = f"{max(run.peak_bytes for run in runs) / 1e9:.2f}"
        row[f"{name} test %"] = " ".join(f"{100 * run.accuracy:.2f}" for run in runs)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--repeats", type=int, default=3, help="each with its own seed")
    options = parser.parse_args()
    if not os.environ.get("TSR_DATA"):
        parser.error("set TSR_DATA to a folder with train.p, valid.p and test.p")
    os.environ["TSR_DATA"] = str(Path(os.environ["TSR_DATA"]).resolve())
    for job in options.jobs or JOBS:
        ours, plain = JOBS[job]
        print_rows([summary(job, [(run_tsr(ours, seed), run_plain(plain, seed)) for seed in range(options.repeats)])])


if __name__ == "__main__":
    main()
