"""Timing whole commands, each beside its yardstick."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int  # resident, of the largest process
    output: str


def measure(arguments: Sequence[str], folder: str | Path, status: int = 0, first_line: bool = False) -> Measured:
    """Run Python in a folder, with its store and cache there. With `first_line`, stop it once it has printed one."""
    environment = os.environ | {"TSR_CACHE": f"{folder}/cache", "MLFLOW_TRACKING_URI": ""}
    with Path(folder, "log").open("w+") as log:
        started = time.perf_counter()
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)
        assert process.stdout
        output = process.stdout.readline() if first_line else process.stdout.read()
        answered = time.perf_counter()
        if first_line:
            process.terminate()
        _, ended, usage = os.wait4(process.pid, 0)  # polling the memory would disturb the timing
        if os.waitstatus_to_exitcode(ended) != status:
            sys.exit(f"{arguments} failed: {Path(log.name).read_text()}")
    seconds = (answered if first_line else time.perf_counter()) - started
    return Measured(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the range."""
    ends = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.{digits}f}{ends}"
