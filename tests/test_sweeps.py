"""Sweeps that are left alone: statuses, signals, resuming and searching."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from cli import TINY, add_moody_model, points, wait_until, weights

from tsr.tracking.record import Tag

SEARCH = ("train", "-m", "hydra/sweeper=optuna", "optimizer.lr=tag(log,interval(1e-6,1e-2))", *TINY)


def hanging(project, count=1):
    """The processes of moody models that have stopped in their second epoch."""
    wait_until(lambda: len(list(project.folder.glob("hanging-*"))) == count)
    return [psutil.Process(int(path.name.split("-")[1])) for path in project.folder.glob("hanging-*")]


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_a_sweep_is_a_parent_with_named_ranked_children(trained):
    lone = trained.newest
    out = trained.tsr("train", "-m", *TINY, "model=gray_net,lenet", "preprocessing=gray,clahe4").out
    parent, trials = trained.sweep()
    assert {run.record.status for run in [parent, *trials]} == {"FINISHED"}
    assert trials[3].record.name == "model=lenet preprocessing=clahe4"
    assert weights(trials[3]) == weights(lone)
    rows = json.loads(trained.tsr("runs", "latest", "--json").out)
    assert [row["val_acc"] for row in rows] == sorted((run.record.metrics["val_acc"] for run in trials), reverse=True)
    assert [line[:8] for line in out.splitlines()[1:5]] == [row["run_id"][:8] for row in rows]
    assert "nothing to resume" in trained.tsr("resume", parent.id).err


def test_an_experiment_chooses_its_sweeper_and_launcher(empty):
    choices = "defaults: [override /hydra/sweeper: optuna, override /hydra/launcher: submitit_slurm]"
    empty.write("mine/experiments/big.yaml", f"# @package _global_\n{choices}")
    show = ("train", "-cd", "mine", "experiment=big", "--cfg", "hydra")
    assert all(key in empty.tsr(*show).out for key in ("n_trials", "partition"))
    assert "n_jobs" in empty.tsr(*show, "hydra/launcher=local").out


def test_folds_are_a_sweep(trained):
    trained.tsr("train", "-m", *TINY, "data.folds=2", "data.fold=0,1")
    assert len({run.record.tags[Tag.DATA] for run in trained.sweep()[1]}) == 2


@pytest.mark.slow
def test_cpu_trials_train_the_same_weights_beside_a_gpu(trained):
    lone = trained.newest
    # With a GPU in sight, torch refuses any backward pass in a fork of a process that has made one.
    beside_a_gpu = """
import os, torch, tsr.sweeps.launchers.local
tsr.sweeps.launchers.local.gpu_count = lambda: 1
os.register_at_fork(after_in_child=lambda torch=torch: setattr(torch.autograd, "backward", None))
"""
    trained.tsr("train", "-m", *TINY, "preprocessing=clahe4", "trainer.device=cpu", before=beside_a_gpu)
    assert weights(trained.sweep()[1][0]) == weights(lone)


def test_every_trial_is_checked_before_the_first_starts(empty):
    assert "'model.dropout' is 2" in empty.refuses("train", "-m", *TINY, "model.dropout=0.1,2")
    assert "'model.dropout'" in empty.refuses(*SEARCH, "model.dropout=interval(0,2)")
    assert not list(empty.folder.iterdir())


@pytest.mark.slow
def test_failing_trials_are_reported_and_the_others_go_on(trained):
    mine = add_moody_model(trained)
    result = trained.tsr("train", "-m", *mine, *TINY, "model.mood=raise,exit,crash,diverge,calm", status=1)
    parent, trials = trained.sweep()
    assert [run.record.status for run in [parent, *trials]] == ["FAILED"] * 5 + ["FINISHED"]
    for run, cause in zip(trials, ("out of luck", "SystemExit", "SIGSEGV", "not finite"), strict=False):
        assert cause in run.record.cause and cause in result.err
    assert b"moody.py" in trials[0].read("traceback.txt")
    trained.tsr("report", "latest", "--out", "out")
    assert "out of luck" in (trained.folder / "out/report.html").read_text()
    trained.write("behave", "")
    trained.tsr("resume", "latest", *mine[:2])
    parent, again = trained.sweep()
    assert [run.id for run in again] == [run.id for run in trials]
    assert {(run.record.status, run.record.cause) for run in [parent, *again]} == {("FINISHED", "")}
    assert len({run.record.tags[Tag.WEIGHTS] for run in again}) == 1


@pytest.mark.parametrize("mood", ["raise", "exit"])
def test_a_lone_failure_exits_with_one(trained, mood):
    trained.tsr("train", *add_moody_model(trained), *TINY, f"model.mood={mood}", status=1)
    assert trained.newest.record.status == "FAILED"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
@pytest.mark.parametrize("sweep", [False, True])
@pytest.mark.slow
def test_signals_leave_the_truth_and_resume_loses_nothing(trained, number, status, sweep):
    mine = add_moody_model(trained)
    grid = ("-m", "seed=0,1,2", "hydra.launcher.n_jobs=2") if sweep else ()
    command = trained.start("train", *mine, *TINY, "model.mood=hang", *grid)
    workers = hanging(trained, 2 if sweep else 1)
    os.kill(command.pid, number)
    assert command.finish().status == status
    if number == signal.SIGKILL:
        wait_until(lambda: all(map(is_gone, workers)), 5)
        assert trained.newest.record.status == "RUNNING"
        trained.tsr("runs")
    assert all(map(is_gone, workers))
    assert [run.record.status for run in trained.runs()] == ["KILLED"] * (3 if sweep else 1) + ["FINISHED"]
    trained.write("behave", "")
    trained.tsr("resume", "latest", *mine[:2])
    assert [run.record.status for run in trained.runs()] == ["FINISHED"] * (5 if sweep else 2)
    resumed = trained.sweep()[1][0] if sweep else trained.newest
    assert [step for step, _ in points(resumed, "epoch/val_loss")] == [1, 2]
    assert "identical" in trained.tsr("reproduce", resumed.id, *mine[:2]).out


@pytest.mark.slow
def test_a_live_run_is_left_alone_here_and_elsewhere(trained):
    mine = add_moody_model(trained)
    command = trained.start("train", *mine, *TINY, "model.mood=hang")
    hanging(trained)
    assert "is running" in trained.refuses("resume", "latest", "--force", *mine[:2])
    run = trained.newest
    run.log(tags={Tag.OWNER: json.dumps(json.loads(run.record.tags[Tag.OWNER]) | {"machine": "another"})})
    os.kill(command.pid, signal.SIGKILL)
    command.finish()
    trained.write("behave", "")
    assert "--force" in trained.refuses("resume", "latest", *mine[:2])
    assert run.refresh().status == "RUNNING"
    assert "continuing after epoch 1" in trained.tsr("resume", "latest", "--force", *mine[:2]).err


@pytest.mark.slow
def test_deleting_trials_stops_only_those_and_resume_replaces_them(trained):
    mine = add_moody_model(trained)
    grid = ("model.mood=calm,wait", "seed=0,1", "hydra.launcher.n_jobs=2")
    command = trained.start("train", "-m", *mine, *TINY, *grid)
    hanging(trained, 2)
    parent, trials = trained.sweep()
    assert [run.record.status for run in trials] == ["FINISHED"] * 2 + ["RUNNING"] * 2
    for run in trials[:3]:
        run.client.delete_run(run.id)
    trained.write("behave", "")
    result = command.finish()
    assert result.status == 1 and "Traceback" not in result.err
    assert [line.split()[1] for line in result.out.splitlines()[1:5]] == ["FINISHED"] + ["DELETED"] * 3
    assert f"best by validation is {trials[3].id[:8]}" in result.out and parent.refresh().tags[Tag.BEST] == trials[3].id
    assert f"3 of 4 trials did not finish, or were deleted. To try them again: tsr resume {parent.id[:8]}" in result.out
    trained.tsr("resume", "latest", *mine[:2])
    parent, again = trained.sweep()
    assert [run.record.status for run in [parent, *again]] == ["FINISHED"] * 5 and again[3].id == trials[3].id


@pytest.mark.slow
def test_a_sweep_goes_on_without_its_parent_and_a_waiting_trial(trained):
    mine = add_moody_model(trained)
    trained.tsr("train", "-m", *mine, *TINY, "model.mood=raise", "seed=0,1", status=1)
    parent, (first, waiting) = trained.sweep()
    trained.write("behave", "")
    delete_both_once_it_has_begun = f"""
from tsr.sweeps.launchers.local import LocalLauncher
def launch(self, run, *rest, real=LocalLauncher.launch):
    for other in {[parent.id, waiting.id]}:
        run.client.delete_run(other)
    real(self, run, *rest)
LocalLauncher.launch = launch
"""
    result = trained.tsr("resume", "latest", *mine[:2], status=1, before=delete_both_once_it_has_begun)
    assert [run.refresh().status for run in (parent, first, waiting)] == ["DELETED", "FINISHED", "DELETED"]
    assert f"mlflow runs restore --run-id {parent.id}" in result.err
    assert f"best by validation is {first.id[:8]}" in result.out and "tsr resume" not in result.out


def test_a_lone_run_that_is_deleted_stops_and_can_be_restored(trained):
    mine = add_moody_model(trained)
    command = trained.start("train", *mine, *TINY, "model.mood=wait")
    hanging(trained)
    run = trained.newest
    run.client.delete_run(run.id)
    trained.write("behave", "")
    result = command.finish()
    assert result.status == 1 and f"mlflow runs restore --run-id {run.id}" in result.err
    run.client.restore_run(run.id)
    trained.tsr("resume", "latest", *mine[:2])
    assert run.refresh().status == "FINISHED"


def test_a_full_disk_is_a_clear_error_that_leaves_the_last_checkpoint(trained):
    lone = trained.newest
    fill_after_one_checkpoint = """
import errno, glob, os
def fsync(file, real=os.fsync, errno=errno, glob=glob):
    if glob.glob("mlruns/artifacts/*/artifacts/checkpoint.pt"):
        raise OSError(errno.ENOSPC, "No space left on device")
    real(file)
os.fsync = fsync
"""
    result = trained.tsr("train", *TINY, "preprocessing=clahe4", status=1, before=fill_after_one_checkpoint)
    assert "last_epoch.pt: No space left on device" in result.err
    assert trained.newest.record.status == "FAILED" and not list(trained.folder.rglob("*.partial"))
    assert "continuing after epoch 1" in trained.tsr("resume", "latest").err
    assert weights(trained.newest) == weights(lone)


@pytest.mark.slow
def test_eight_commands_at_once_on_a_new_store_and_a_cold_cache(empty):
    commands = [empty.start("train", *TINY, "preprocessing=clahe8", TSR_CACHE=empty.folder / "cache") for _ in range(8)]
    results = [command.finish() for command in commands]
    assert [result.status for result in results] == [0] * 8, [result.err for result in results]
    runs = empty.runs()
    assert len(runs) == 8 and len({(run.record.experiment_id, weights(run)) for run in runs}) == 1


@pytest.mark.slow
def test_a_search_prunes_and_tests_only_its_best_trial(trained):
    settings = ("hydra.sweeper.n_trials=10", "hydra.sweeper.startup_trials=3", "hydra.launcher.n_jobs=1")
    space = ("model.dropout=interval(0,0.5)", "optimizer=choice(adam,sgd)", "trainer.max_epochs=4")
    out = trained.tsr(*SEARCH, *settings, *space).out
    parent, trials = trained.sweep()
    assert parent.record.status == "FINISHED" and len({run.record.params["optimizer.lr"] for run in trials}) == 10
    assert {run.record.status for run in trials} == {"FINISHED", "PRUNED"}
    assert all(len(run.curve("epoch/lr")) < 4 for run in trials if run.record.status == "PRUNED")
    (best,) = [run for run in trials if "test_acc" in run.record.metrics]
    assert best.record.metrics["val_acc"] == max(run.record.metrics.get("val_acc", 0) for run in trials)
    trained.tsr(*shlex.split(out.splitlines()[-1])[1:])
    assert weights(trained.newest) == weights(best)
    assert trained.newest.record.metrics["test_acc"] == best.record.metrics["test_acc"]
    assert "no verdict" in trained.tsr("report", "latest").out


@pytest.mark.slow
def test_a_search_resumes(trained):
    mine = add_moody_model(trained)
    command = trained.start(*SEARCH, *mine, "model.mood=hang", "hydra.sweeper.n_trials=4", "hydra.launcher.n_jobs=2")
    hanging(trained, 2)
    os.kill(command.pid, signal.SIGTERM)
    assert command.finish().status == 143
    trained.write("behave", "")
    trained.tsr("resume", "latest", *mine[:2])
    trials = trained.sweep()[1]
    assert [run.record.status for run in trials] == ["FINISHED"] * 4
    assert len({run.record.params["optimizer.lr"] for run in trials}) == 4
    assert "identical" in trained.tsr("reproduce", trials[0].id, *mine[:2]).out


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--stepwise",), ("--extend",)])
def test_the_fault_script(flags):
    script = Path(__file__).parents[1] / "benchmarks/faults.py"
    result = subprocess.run([sys.executable, script, "--kills", "3", *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["kills"] == 3
