"""Time a training step on a large set, mapped and in memory, and measure tsr's own allocations. Linux only.

    python benchmarks/large_data.py data.root=GTSRB data.size=224 model=timm model.name=resnet18.a1_in1k \\
        model.pretrained=false
    python benchmarks/large_data.py --steps 200 data=synthetic data.tracks=200 data.size=224 trainer.device=cuda

Each row is a process of its own, and the first starts with a cold cache. Memory is the peak of the anonymous and pinned
pages of that process and its workers, without the page cache. A row that holds the images needs room for them.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

MODES = ("streamed", "held")
WARM_UP = 4  # steps, which include capturing a CUDA graph


class DoneError(Exception):
    pass


def time_steps(mode: str, steps: int, overrides: list[str]) -> float:
    """Seconds for each, in tsr's own loop. Held images are in memory for a CPU, and on the device for a GPU."""
    import numpy as np
    import torch

    from tsr.config.compose import Composer
    from tsr.runs.datasets import load_splits
    from tsr.runs.preflight import preflight
    from tsr.tasks.registry import task_of
    from tsr.training import streaming
    from tsr.training.fit import fit
    from tsr.training.hardware import set_up_process

    (config,) = preflight([Composer().config(overrides)])
    device = torch.device(config.trainer.device)
    set_up_process(device.type, int(config.trainer.threads))
    module, data, _ = task_of(config).set_up(load_splits(config.data))
    if data.train.batches <= WARM_UP + steps:
        sys.exit(f"an epoch has only {data.train.batches} steps. Lower --steps.")
    streaming.HELD_SHARE = float(mode == "held")
    if mode == "held" and device.type != "cuda":
        data.train = replace(data.train, arrays=(np.asarray(data.train.arrays[0]), *data.train.arrays[1:]))
    note, times = module.note, list[float]()

    def note_and_time(split: str, output: Any) -> None:
        note(split, output)
        if len(module.rates) in (WARM_UP, WARM_UP + steps):
            if device.type == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter())
        if len(times) == 2:
            raise DoneError

    module.note = note_and_time  # type: ignore[method-assign]
    with suppress(DoneError):
        fit(module, data, device)
    return (times[1] - times[0]) / steps


def own_memory(process: psutil.Process) -> int:
    """Pages that forks share count once."""
    total = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(OSError):
                rollup = Path(f"/proc/{member.pid}/smaps_rollup")
                text = (rollup if rollup.exists() else rollup.with_name("status")).read_text()
                total += 1024 * sum(map(int, re.findall(r"(?:Pss_|Rss)(?:Anon|Shmem):\s*(\d+)", text)))
    return total


def measure(arguments: list[str], folder: str) -> tuple[str, float, float]:
    """The output of a Python process, its peak memory in GB, and its seconds."""
    environment = os.environ | {"TSR_CACHE": f"{folder}/cache", "MLFLOW_TRACKING_URI": ""}
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=output)
        while process.poll() is None:
            peak = max(peak, own_memory(process))
            time.sleep(0.5)
        if process.returncode:
            sys.exit(process.returncode)
        output.seek(0)
        return output.read(), peak / 1e9, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", help="as for tsr train, with absolute paths")
    parser.add_argument("--steps", type=int, default=8, help="that are timed. A GPU needs a hundred or more")
    parser.add_argument("--rounds", type=int, default=1, help="of the two rows")
    parser.add_argument("--command", action="store_true", help="first run tsr train for one epoch, with its scoring")
    parser.add_argument("--mode", choices=MODES, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.mode:
        from tsr.scope import call_scope

        os.environ["TSR_MAP_ABOVE_MB"] = "0"  # or a small set would be held in both rows
        with call_scope():
            return print(time_steps(args.mode, args.steps, args.overrides))
    print("| Images | Step, ms | Own memory, GB | Process, s |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if args.command:
            _, peak, seconds = measure(["-m", "tsr", "train", "trainer.max_epochs=1", *args.overrides], folder)
            print(f"| the whole of tsr train | | {peak:.2f} | {seconds:.0f} |", flush=True)
        script = [str(Path(__file__).resolve()), f"--steps={args.steps}", *args.overrides]
        for mode in MODES * args.rounds:
            output, peak, seconds = measure([*script, f"--mode={mode}"], folder)
            print(f"| {mode} | {1000 * float(output.split()[-1]):.1f} | {peak:.2f} | {seconds:.0f} |", flush=True)
    return None


if __name__ == "__main__":
    main()
