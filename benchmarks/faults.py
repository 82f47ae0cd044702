"""Kill a sweep at random moments, resume it each time, and compare it with an undisturbed one.

python benchmarks/faults.py --kills 30 --seed 0
"""

import argparse
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tsr.tracking.record import FINISHED, KILLED, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import Store

SWEEP = [
    *("train", "-m", "data=synthetic", "data.tracks=6", "data.batch_size=32", "trainer.max_epochs=6"),
    *("model=lenet,gray_net", "scheduler=linear", "preprocessing=clahe4", "augmentation=basic,batched"),
]
EXTEND = ("extend", "latest", "augmentation=batched")
# With these, Lightning takes each step.
STEPWISE = ("callbacks=ema", "trainer.accumulate_grad_batches=4", "trainer.gradient_clip_val=1", "mix=mixup")
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
CURVES = [f"epoch/{name}" for name in ("train_loss", "train_acc", "val_loss", "val_acc", "val_f1", "lr")]
FILES = ("config.yaml", "model.safetensors", "environment.json", "test/predictions.npz")


class Project:
    """A folder with a store and a cache of its own."""

    def __init__(self, folder: Path, overrides: Sequence[str]) -> None:
        folder.mkdir()
        self.folder, self.overrides = folder, overrides
        self.environment = os.environ | {"MLFLOW_TRACKING_URI": "", "TSR_CACHE": str(folder / "cache")}

    def tsr(self, *arguments: str) -> subprocess.Popen[str]:
        command, pipe = [sys.executable, "-m", "tsr", *arguments], subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdout=pipe, stderr=pipe, text=True, start_new_session=True
        )

    def runs(self) -> list[Run]:
        """As they stand in the store, with nothing mended."""
        if not (self.folder / "mlruns/mlflow.db").exists():
            return []
        store = Store(str(self.folder / "mlruns"))
        return [Run(store.client, record) for record in store.search("")]

    def sweep(self) -> RunRecord | None:
        return next((run.record for run in self.runs() if run.record.is_sweep and run.has("sweep.json")), None)

    def carry_on(self) -> subprocess.Popen[str]:
        return self.tsr("resume", "latest") if self.sweep() else self.tsr(*SWEEP, *self.overrides)

    def is_finished(self) -> bool:
        return bool((sweep := self.sweep()) and sweep.status == FINISHED)

    def results(self) -> dict[str, Any]:
        trials = [run for run in self.runs() if not run.record.is_sweep]
        require(len({run.record.trial for run in trials}) == len(trials), "a trial ran twice")
        return {run.record.name: _result(run) for run in trials}


class GrowingProject(Project):
    """Its sweep has finished without the last key, and `tsr extend` adds that."""

    def __init__(self, folder: Path, overrides: Sequence[str]) -> None:
        super().__init__(folder, overrides)
        self.tsr(*SWEEP[:-1], "augmentation=basic", *overrides).communicate()
        self.commands = itertools.cycle([("resume", "latest"), EXTEND])

    def is_extended(self) -> bool:
        return any(b"batched" in run.read("sweep.json") for run in self.runs() if run.record.is_sweep)

    def is_finished(self) -> bool:
        return self.is_extended() and super().is_finished()

    def carry_on(self) -> subprocess.Popen[str]:
        return self.tsr(*(next(self.commands) if self.is_extended() else EXTEND))


def _result(run: Run) -> dict[str, Any]:
    names = [*CURVES, "train_acc", "val_acc", "test_acc"]
    points = {name: sorted((p.step, p.value) for p in run.client.get_metric_history(run.id, name)) for name in names}
    return {"status": run.record.status, "weights": run.read("model.safetensors"), **points}


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"FAULT: {failure}")


def await_trials(process: subprocess.Popen[str]) -> None:
    assert process.stderr
    next((line for line in process.stderr if "trials to run" in line), None)


def strike(project: Project, number: signal.Signals, chance: random.Random, start_up: float, work: float) -> bool:
    """Start or resume the sweep, and signal it. False if it finished first."""
    process = project.carry_on()
    if chance.random() < 0.2:
        time.sleep(chance.uniform(0.3, start_up))
    else:
        await_trials(process)
        time.sleep(chance.uniform(0, work / 2))
    if process.poll() is None:
        # A terminal signals the whole group, and kill only the one process.
        (os.killpg if number == signal.SIGINT or chance.random() < 0.5 else os.kill)(process.pid, number)
    _, errors = process.communicate(timeout=120)
    expected = -number if number == signal.SIGKILL else 128 + number
    require(process.returncode in (0, expected), f"exit status {process.returncode} after {number.name}: {errors}")
    require("Traceback" not in errors, errors)
    require(not survivors(process.pid), "a worker was left behind")
    if number == signal.SIGKILL:
        project.tsr("runs").communicate()
    for run in project.runs():
        require(run.record.status in (FINISHED, KILLED), f"{run.record.name} is {run.record.status}")
        if run.record.status == FINISHED and not run.record.is_sweep:
            whole = all(map(run.has, FILES)) and "test_acc" in run.record.metrics and Tag.WEIGHTS in run.record.tags
            require(whole, f"{run.record.name} is FINISHED, but incomplete")
    return process.returncode != 0


def survivors(session: int) -> list[int]:
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == session:
                psutil.wait_procs([process], timeout=0.5)
                found += [process.pid] if process.status() != psutil.STATUS_ZOMBIE else []
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stepwise", action="store_true", help=f"add {' '.join(STEPWISE)}")
    parser.add_argument("--extend", action="store_true", help="kill tsr extend, as it completes half a sweep")
    options = parser.parse_args()
    overrides = STEPWISE if options.stepwise else ()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        reference, started = Project(Path(scratch, "reference"), overrides), time.monotonic()
        await_trials(process := reference.carry_on())
        start_up = time.monotonic() - started
        require(process.communicate() and process.returncode == 0, "the undisturbed sweep failed")
        work, expected = time.monotonic() - started - start_up, reference.results()
        kills = sweeps = 0
        while kills < options.kills:
            project = (GrowingProject if options.extend else Project)(
                Path(scratch, str(sweeps := sweeps + 1)), overrides
            )
            while not project.is_finished():
                if kills < options.kills:
                    kills += strike(project, SIGNALS[kills % 3], chance, start_up, work)
                else:
                    _, errors = (process := project.carry_on()).communicate()
                    require(process.returncode == 0, errors)
            require(project.results() == expected, f"sweep {sweeps} differs from the undisturbed one")
    print(json.dumps({"kills": kills, "sweeps": sweeps, "trials_each": len(expected), "all_identical": True}))


if __name__ == "__main__":
    main()
