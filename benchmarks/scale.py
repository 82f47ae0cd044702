"""Check that a long sweep's time and memory stay flat.

python benchmarks/scale.py
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

TRIALS, PART = 100, 20
TSR = [sys.executable, "-m", "tsr"]


def long_sweep() -> None:
    command = [*TSR, "train", "-m", "data=synthetic", "trainer.max_epochs=1", f"seed=range({TRIALS})"]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    marks, peak = [], 0
    for line in process.stderr:
        with suppress(psutil.Error):
            peak = max(peak, *(member.memory_info().rss for member in [process, *process.children()]))
        if "trials to run" in line or (line.startswith("[") and int(line[1:].partition("/")[0]) % PART == 0):
            marks.append(time.perf_counter())
            if len(marks) > 1:
                sizes = f"parent {process.memory_info().rss / 1e6:.0f} MB, largest process {peak / 1e6:.0f} MB"
                print(f"up to trial {(len(marks) - 1) * PART}: {(marks[-1] - marks[-2]) / PART:.2f} s a trial, {sizes}")
            peak = 0
    if process.wait():
        sys.exit("the sweep failed")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        long_sweep()


if __name__ == "__main__":
    main()
