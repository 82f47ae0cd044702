"""Warm workers, and trials that train together in one. Without a GPU, the launcher is made to act as with one."""

import os
import signal

import psutil
import pytest
import torch
from cli import TINY, points, wait_until
from training import train

from tsr.config.compose import Composer
from tsr.config.plan import make_plan
from tsr.sweeps.launchers import capacity as sizing
from tsr.sweeps.launchers.capacity import capacity

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=GPU)]
SLOW_DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), DEVICES[1]]
LONG = {"cpu": "trainer.max_epochs=12", "cuda": "trainer.max_epochs=50"}  # so that no trial ends before the fault


def one_worker(together):
    """Code for `before`. It also notes each trial's process in the file `workers`, and the most that one held."""
    # Without a GPU a fork will do, which saves the imports.
    forks = "local.clean_context = local.worker_context" * (not torch.cuda.is_available())
    return f"""
from tsr.sweeps import sweep
from tsr.sweeps.launchers import local
sweep.capacity = lambda *_, size=local.Capacity({together}, 1): size
local._may_fork = lambda: False
{forks}
def wait(self, real=local.LocalLauncher.wait):
    with open("workers", "a") as file:
        for worker in self.workers.values():
            print(worker.process.pid, len(worker.held), file=file)
    return real(self)
local.LocalLauncher.wait = wait
"""


def workers(project):
    """The most trials that each process held, in the order of their starts."""
    most = {}
    for line in (project.folder / "workers").read_text().splitlines():
        pid, held = map(int, line.split())
        most[pid] = max(held, most.get(pid, 0))
    return most


def assert_as_alone(run, overrides, device):
    swept = " ".join(f"{key}={value}" for key, value in run.record.swept.items())
    alone = train(f"{overrides} {swept} trainer.device={device}", device=device).module.history
    for name in ("train_loss", "val_loss"):
        assert points(run, f"epoch/{name}") == [(step, epoch[name]) for step, epoch in enumerate(alone, 1)], swept


@pytest.mark.slow
def test_a_worker_stays_warm_until_a_trial_fails(trained):
    grid = ("preprocessing=clahe4", "optimizer.lr=0.01,0.001,1e30,0.002", "trainer.device=cpu")
    trained.tsr("train", "-m", *TINY, *grid, before=one_worker(1), status=1)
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
    trained.tsr("train", "-m", *TINY, "seed=0,1,2", "trainer.device=cpu", before=one_worker(1) + leak)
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
    trained.tsr("train", "-m", "-cd", "mine", *TINY, "model=counting", "model.unused=0,1", before=one_worker(2))
    first, second = trained.sweep()[1]
    assert points(first, "epoch/val_loss") == points(second, "epoch/val_loss")
    assert list(workers(trained).values()) == [1, 1]


@pytest.mark.parametrize("device", DEVICES)
def test_trials_together_get_the_bits_that_they_get_alone(trained, device):
    """They differ in what draws random numbers and in length, so that each phase of one meets each of another."""
    same = "data.batch_size=8 augmentation=batched" if device == "cuda" else "data.batch_size=16"
    grid = ["mix=none,mixup", "optimizer.lr=0.001,1e30"]
    grid += ["model=lenet,signnet", "trainer.max_epochs=3,6"] if device == "cuda" else ["trainer.max_epochs=2"]
    arguments = ("train", "-m", *TINY, *same.split(), *grid, f"trainer.device={device}")
    trained.tsr(*arguments, before=one_worker(5), status=1)
    trials = trained.sweep()[1]
    assert list(workers(trained).values()) == [min(5, len(trials))]
    sound = [run for run in trials if float(run.record.params["optimizer.lr"]) < 1]
    assert all("not finite" in run.record.cause for run in trials if run not in sound)
    for run in sound:
        assert_as_alone(run, f"{same} trainer.max_epochs=2", device)
    if device == "cuda":
        assert "identical" in trained.tsr("reproduce", sound[0].id).out


@pytest.mark.parametrize("device", SLOW_DEVICES)
@pytest.mark.parametrize("victim", ["worker", "command"])
def test_trials_together_go_on_from_their_checkpoints(trained, device, victim):
    same = LONG[device]
    arguments = ("train", "-m", *TINY, same, "seed=0,1", f"trainer.device={device}")
    command = trained.start(*arguments, before=one_worker(2))
    wait_until(lambda: len(list(trained.folder.glob("mlruns/artifacts/*/artifacts/checkpoint.pt"))) == 2)
    worker = psutil.Process(*workers(trained))
    os.kill(worker.pid if victim == "worker" else command.pid, signal.SIGKILL)
    result = command.finish()
    if victim == "worker":
        assert result.status == 0 and "a worker got SIGKILL" in result.err
        assert list(workers(trained).values()) == [2, 1, 1]
    else:
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 10)
        trained.tsr("resume", "latest", before=one_worker(2))
    for run in trained.sweep()[1]:
        assert run.record.status == "FINISHED"
        assert_as_alone(run, same, device)


@pytest.mark.parametrize("device", SLOW_DEVICES)
def test_deleting_a_trial_stops_it_alone(trained, device):
    arguments = ("train", "-m", *TINY, LONG[device], "seed=0,1", f"trainer.device={device}")
    command = trained.start(*arguments, before=one_worker(2))
    wait_until(lambda: len(list(trained.folder.glob("mlruns/artifacts/*/artifacts/checkpoint.pt"))) == 2)
    kept, deleted = trained.sweep()[1]
    deleted.client.delete_run(deleted.id)
    assert "was deleted in MLflow" in command.finish().err
    assert kept.refresh().status == "FINISHED" and not deleted.has("model.safetensors")
    assert list(workers(trained).values()) == [2]
    assert_as_alone(kept, LONG[device], device)


@pytest.mark.parametrize("device", SLOW_DEVICES)
def test_a_trial_that_crashes_fails_alone(trained, device):
    """On a GPU its fault is a failed assertion in a kernel, which spoils the process for every trial."""
    trained.write(
        "faulty.py",
        """
        import os, signal, torch
        import tsr.sweeps.launchers.preload
        from tsr.training.module import TaskModule

        def close_epoch(self, real=TaskModule.close_epoch):
            if self.recipe.seed == 1 and self.history:
                if self.device.type == "cpu":
                    os.kill(os.getpid(), signal.SIGSEGV)
                torch.zeros(1, device=self.device)[torch.tensor([5], device=self.device)].cpu()
            real(self)

        TaskModule.close_epoch = close_epoch
        """,
    )
    sabotage = """
import sys, tsr.sweeps.launchers.fork_server as server
sys.path.append(".")
server.PRELOAD = "faulty"
local.clean_context = server.clean_context
"""
    same = LONG[device]
    arguments = ("train", "-m", *TINY, same, "seed=0,1", f"trainer.device={device}")
    trained.tsr(*arguments, before=one_worker(2) + sabotage, status=1)
    innocent, culprit = trained.sweep()[1]
    assert (innocent.record.status, culprit.record.status) == ("FINISHED", "FAILED")
    assert ("SIGSEGV" if device == "cpu" else "device-side assert") in culprit.record.cause
    assert list(workers(trained).values()) == [2, 1, 1]
    assert_as_alone(innocent, same, device)


@pytest.mark.parametrize("device", SLOW_DEVICES)
def test_a_search_prunes_trials_that_train_together(trained, device):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=12", "hydra.sweeper.startup_trials=3")
    space = ("optimizer.lr=tag(log,interval(1e-6,1e-2))", "trainer.max_epochs=4", "trainer.monitor=val_loss")
    trained.tsr("train", "-m", *TINY, *search, *space, f"trainer.device={device}", before=one_worker(3))
    trials = trained.sweep()[1]
    assert {run.record.status for run in trials} == {"FINISHED", "PRUNED"} and list(workers(trained).values()) == [3]
    for run in [run for run in trials if run.record.status == "FINISHED"][-2:]:
        assert_as_alone(run, "trainer.max_epochs=4", device)


@pytest.mark.slow
def test_workers_that_are_spawned_stay_warm_too(trained):
    """As on macOS and Windows."""
    spawning = "import multiprocessing\nlocal.clean_context = lambda get=multiprocessing.get_context: get('spawn')"
    trained.tsr("train", "-m", *TINY, "seed=0,1", "trainer.device=cpu", before=one_worker(1) + spawning)
    assert len(workers(trained)) == 1
    assert_as_alone(trained.sweep()[1][1], "trainer.max_epochs=2", "cpu")


@pytest.mark.parametrize(
    ("overrides", "gigabytes", "trials", "processes"),
    [
        ("seed=range(100)", 80, 64, 8),
        ("seed=range(100)", 8, 14, 8),
        ("seed=range(3)", 80, 3, 3),
        ("seed=range(100) hydra.launcher.n_jobs=100", 80, 100, 13),
        ("seed=range(100) trainer.device=cuda:1", 80, 32, 4),
        ("seed=range(100) trainer.device=cpu", 80, 16, 16),
        ("seed=range(100) trainer.profiler=simple", 80, 8, 8),
        ("seed=range(100) model=signnet data.batch_size=512", 80, 8, 8),
        ("hydra/sweeper=optuna optimizer.lr=interval(0,1)", 80, 8, 8),
    ],
)
def test_small_trials_share_a_gpu(monkeypatch, overrides, gigabytes, trials, processes):
    machine = {"gpu_count": lambda: 2, "usable_cores": lambda: 16, "_gpu_bytes": lambda: gigabytes * 2**30}
    for name, value in (machine | {"WORKER_BYTES": 0}).items():
        monkeypatch.setattr(sizing, name, value)
    left = 3 if "range(3)" in overrides else 100
    plan = make_plan(Composer(), [*TINY, *overrides.replace("range(100)", "0,1").split()], multirun=True)
    configs = [trial.config for trial in plan.trials]
    assert capacity(plan, configs, left) == (trials, processes)
    monkeypatch.setattr(sizing, "SHARED_BYTES", 1000)
    assert capacity(plan, configs, left).together == 1
