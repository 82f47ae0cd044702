"""What callbacks and the other extensions cost a LeNet run: whole commands, in turns, each in a store that exists.

TSR_DATA=path/to/pickles python benchmarks/callbacks.py [--repeats 3] [--before path/to/an/earlier/tsr]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tsr.analysis.tables import to_markdown

RUN = ("train", "model=lenet", "preprocessing=clahe4")
EXTENSIONS = {
    "none": "",
    "loss=focal loss.class_weights=balanced": "loss=focal loss.class_weights=balanced",
    "mix=mixup": "mix=mixup",
    "a callback that does nothing": "+callbacks.idle._target_=pytorch_lightning.Callback",
    "callbacks=ema trainer.gradient_clip_val=1": "callbacks=ema trainer.gradient_clip_val=1",
    "trainer.kernels=plain": "trainer.kernels=plain",
}


def timed(command: list[str], folder: Path, epochs: int) -> float:
    folder.mkdir(exist_ok=True)
    started = time.perf_counter()
    subprocess.run([*command, f"trainer.max_epochs={epochs}"], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--before", help="the tsr command of another version, to time beside the plain run")
    options = parser.parse_args()
    commands = {"none, with the other version": [options.before, *RUN]} if options.before else {}
    commands |= {name: [sys.executable, "-m", "tsr", *RUN, *added.split()] for name, added in EXTENSIONS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, str(number)) for number, name in enumerate(commands)}
        rounds = [
            {name: timed(command, folders[name], epochs) for name, command in commands.items()}
            for epochs in [1] + [20] * options.repeats
        ][1:]  # the first makes the stores, fills the cache and compiles
    rows = []
    for name in commands:
        seconds = [times[name] for times in rounds]
        ratio = statistics.median(times[name] / times["none"] for times in rounds)
        spread = f"{statistics.median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"
        rows.append({"added": name, "seconds": spread, "against none": f"{ratio:.2f}"})
    print(to_markdown(rows))


if __name__ == "__main__":
    main()
