"""Check that a long sweep's time and memory stay flat, and time `tsr runs` on a large store.

python benchmarks/scale.py
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import psutil

TRIALS, RUNS, PART = 100, 5000, 20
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


def multiply_runs(database: Path) -> None:
    """Copy the sweep and its trials, with all their params, tags and metrics, until the store is large."""
    with closing(sqlite3.connect(database)) as connection, connection:
        originals = [run for (run,) in connection.execute("SELECT run_uuid FROM runs")]
        tables = {
            t: connection.execute(f"SELECT * FROM {t}").fetchall()
            for t in ("runs", "params", "tags", "metrics", "latest_metrics")
        }
        for _ in range(RUNS // TRIALS - 1):
            ids = {run: uuid.uuid4().hex for run in originals}
            for table, rows in tables.items():
                copies = ([ids.get(cell, cell) for cell in row] for row in rows)
                connection.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", copies)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        long_sweep()
        multiply_runs(Path("mlruns/mlflow.db"))
        for arguments in (["runs", "--json"], ["runs"], ["runs", "latest"]):
            started = time.perf_counter()
            output = subprocess.run([*TSR, *arguments], capture_output=True, check=True, text=True).stdout
            count = len(json.loads(output)) if "--json" in arguments else output.count("\n") - 1
            print(f"tsr {' '.join(arguments)}: {count} runs in {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
