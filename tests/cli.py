"""Runs the real `tsr` command. Each is a fresh process, forked from a server that has done the slow imports."""

import multiprocessing
import os
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

from tsr.tracking.record import Tag
from tsr.tracking.run import Run
from tsr.tracking.store import Store

TINY = ("data=synthetic", "data.tracks=4", "data.frames=2", "data.batch_size=32", "trainer.max_epochs=2")
TINY += ("trainer.threads=1",)
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["tsr.sweeps.resume", "tsr.models.cpu.sparse", "torch._dynamo", "mlflow.store.tracking.sqlalchemy_store", "pytest"]
)


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    def __init__(self, arguments, folder, environment, before):
        self.output = tempfile.TemporaryDirectory()
        self.out, self.err = Path(self.output.name, "out"), Path(self.output.name, "err")
        details = (arguments, folder, environment, self.out, self.err, before)
        self.process = CONTEXT.Process(target=_main, args=details)
        self.process.start()
        self.pid = self.process.pid

    def finish(self):
        self.process.join(300)
        self.process.kill()
        return Result(self.process.exitcode, self.out.read_text(), self.err.read_text())


def _main(arguments, folder, environment, out, err, before):
    from tsr.cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    exec(before)
    sys.argv = ["tsr", *arguments]
    main()


class Project:
    """A working directory, and the server that it logs to, if any."""

    def __init__(self, folder, server=None):
        self.folder, self.server = Path(folder), server

    def start(self, *arguments, before="", **environment):
        environment = os.environ | {key: str(value) for key, value in environment.items()}
        return Command([str(argument) for argument in arguments], self.folder, environment, before)

    def tsr(self, *arguments, status=0, **options):
        result = self.start(*arguments, **options).finish()
        assert result.status == status, result.err
        assert "Traceback" not in result.err
        return result

    def refuses(self, *arguments, **options):
        """The one line of a usage error."""
        lines = self.tsr(*arguments, status=2, **options).err.splitlines()
        assert [line.startswith("error: ") for line in lines] == [False] * (len(lines) - 1) + [True]
        return lines[-1]

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def runs(self):
        """The newest first, as they stand in the store."""
        store = Store(self.server or str(self.folder / "mlruns"))
        return [Run(store.client, record) for record in store.search("")]

    @property
    def newest(self):
        return self.runs()[0]

    def sweep(self):
        runs = self.runs()
        parent = next(run for run in runs if run.record.is_sweep)
        trials = [run for run in runs if run.record.tags.get(Tag.PARENT) == parent.id]
        return parent, sorted(trials, key=lambda run: run.record.trial)


def weights(run):
    return run.read("model.safetensors")


def points(run, name):
    """Every stored point of a curve, repeated ones included."""
    return sorted((point.step, point.value) for point in run.client.get_metric_history(run.id, name))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def add_moody_model(project):
    """A user's model, in ./mine, that misbehaves as `model.mood` says after some training steps."""
    project.write("mine/model/moody.yaml", "{_target_: moody.Moody, mood: calm, after: 12}")
    project.write(
        "mine/moody.py",
        """
        import os, signal, sys, time
        from pathlib import Path
        from torch import nn

        class Moody(nn.Sequential):
            def __init__(self, channels: int, classes: int, size: int, mood: str, after: int):
                super().__init__(nn.Flatten(), nn.Dropout(0.1), nn.Linear(channels * size * size, classes))
                self.mood, self.steps_left = mood, after

            def forward(self, x):
                self.steps_left -= self.training
                if self.steps_left < 0 and not Path("behave").exists():
                    if self.mood == "raise":
                        raise ValueError("out of luck")
                    if self.mood == "exit":
                        sys.exit(0)
                    if self.mood == "crash":
                        os.kill(os.getpid(), signal.SIGSEGV)
                    if self.mood == "diverge":
                        x = x * float("nan")
                    if self.mood in ("hang", "wait"):
                        Path(f"hanging-{os.getpid()}").touch()
                        for _ in range(1000):
                            time.sleep(0.1)
                            if self.mood == "wait" and Path("behave").exists():
                                break
                return super().forward(x)
        """,
    )
    return ("--config-dir", "mine", "model=moody")
