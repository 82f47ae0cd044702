"""Warm workers. Without a GPU, the launcher is made to act as with one."""

import os
import signal

import pytest
import torch
from cli import TINY, points, wait_until
from training import train

from tsr.config.compose import Composer
from tsr.sweeps.launchers import capacity as sizing

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
SLOW_DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=GPU)]
LONG = {"cpu": "trainer.max_epochs=12", "cuda": "trainer.max_epochs=50"}  # so that no trial ends before the fault


def one_worker():
    """Code for `before`. It also notes each trial's process in the file `workers`."""
    # Without a GPU a fork will do, which saves the imports.
    forks = "local.clean_context = local.worker_context" * (not torch.cuda.is_available())
    return f"""
from tsr.sweeps import sweep
from tsr.sweeps.launchers import local
sweep.most_at_once = lambda *_: 1
local._may_fork = lambda: False
{forks}
def wait(self, real=local.LocalLauncher.wait):
    with open("workers", "a") as file:
        for worker in self.workers.values():
            print(worker.process.pid, file=file)
    return real(self)
local.LocalLauncher.wait = wait
"""


def workers(project):
    return set(map(int, (project.folder / "workers").read_text().split()))


def assert_as_alone(run, overrides, device):
    swept = " ".join(f"{key}={value}" for key, value in run.record.swept.items())
    alone = train(f"{overrides} {swept} trainer.device={device}", device=device).module.history
    for name in ("train_loss", "val_loss"):
        assert points(run, f"epoch/{name}") == [(step, epoch[name]) for step, epoch in enumerate(alone, 1)], swept


def test_a_worker_stays_warm_until_a_trial_fails(trained):
    grid = ("preprocessing=clahe4", "optimizer.lr=0.01,0.001,1e30,0.002", "trainer.device=cpu")
    trained.tsr("train", "-m", *TINY, *grid, before=one_worker(), status=1)
    trials = trained.sweep()[1]
    assert [run.record.status for run in trials] == ["FINISHED", "FINISHED", "FAILED", "FINISHED"]
    assert len(workers(trained)) == 2
    assert_as_alone(trials[1], "preprocessing=clahe4 trainer.max_epochs=2", "cpu")


@pytest.mark.slow
def test_a_worker_that_has_grown_is_replaced(trained):
    leak = """
from tsr.sweeps.launchers import worker
def train(run, *rest, real=worker.train, worker=worker):
    real(run, *rest)
    if run.record.trial == 1:
        worker.leaked = b"x" * int(1.2 * worker.psutil.Process().memory_info().rss)
worker.train = train
local.clean_context = local.worker_context
"""
    trained.tsr("train", "-m", *TINY, "seed=0,1,2", "trainer.device=cpu", before=one_worker() + leak)
    assert len(workers(trained)) == 2


@pytest.mark.slow
def test_the_users_code_leaves_nothing_for_the_next_trial(trained):
    trained.write(
        "mine/counting.py",
        """
        from torch import nn

        STEPS = []

        class Counting(nn.Sequential):
            def __init__(self, channels: int, classes: int, size: int, unused: int):
                super().__init__(nn.Flatten(), nn.Linear(channels * size * size, classes))

            def forward(self, x):
                STEPS.extend([1] * self.training)
                return super().forward(x) / (1 + len(STEPS))
        """,
    )
    trained.write("mine/model/counting.yaml", "{_target_: counting.Counting, unused: 0}")
    trained.tsr("train", "-m", "-cd", "mine", *TINY, "model=counting", "model.unused=0,1", before=one_worker())
    first, second = trained.sweep()[1]
    assert points(first, "epoch/val_loss") == points(second, "epoch/val_loss")
    assert len(workers(trained)) == 2


@pytest.mark.parametrize("device", SLOW_DEVICES)
def test_a_killed_worker_costs_only_its_trial(trained, device):
    arguments = ("train", "-m", *TINY, LONG[device], "seed=0,1,2", f"trainer.device={device}")
    command = trained.start(*arguments, before=one_worker())
    wait_until(lambda: list(trained.folder.glob("mlruns/artifacts/*/artifacts/checkpoint.pt")))
    os.kill(*workers(trained), signal.SIGKILL)
    assert command.finish().status == 1 and len(workers(trained)) == 2
    assert [run.record.status for run in trained.sweep()[1]] == ["KILLED", "FINISHED", "FINISHED"]
    trained.tsr("resume", "latest", before=one_worker())
    for run in trained.sweep()[1]:
        assert_as_alone(run, LONG[device], device)


@pytest.mark.slow
def test_workers_that_are_spawned_stay_warm_too(trained):
    """As on macOS and Windows."""
    spawning = "import multiprocessing\nlocal.clean_context = lambda get=multiprocessing.get_context: get('spawn')"
    trained.tsr("train", "-m", *TINY, "seed=0,1", "trainer.device=cpu", before=one_worker() + spawning)
    assert len(workers(trained)) == 1
    assert_as_alone(trained.sweep()[1][1], "trainer.max_epochs=2", "cpu")


def test_small_trials_share_a_gpu(monkeypatch):
    monkeypatch.setattr(sizing, "gpu_count", lambda: 2)
    monkeypatch.setattr(sizing, "usable_cores", lambda: 16)
    monkeypatch.setattr(sizing, "WORKER_BYTES", 0)
    configs = [Composer().config(TINY)]
    assert (sizing.most_at_once(configs, 100, "auto"), sizing.most_at_once(configs, 3, "auto")) == (8, 3)
    monkeypatch.setattr(sizing, "SHARED_BYTES", 1000)
    assert sizing.most_at_once(configs, 100, "auto") == 2
