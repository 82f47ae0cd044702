"""Sweeps on a real Slurm, logging to a real MLflow server on PostgreSQL. `make test-cluster` runs these."""

import json
import os
import signal
import subprocess
import time

import pytest
from cli import TINY, Project, add_moody_model, points, wait_until, weights
from servers import postgres, tracking_server

from tsr.data.drawn.drawings import draw_sign
from tsr.tracking.record import Tag

pytestmark = pytest.mark.skipif("WITH_SLURM_INSIDE" not in os.environ, reason="make test-cluster runs it")
PASSWORD = "hunter2"
SWEEP = ("train", "-m", "hydra/launcher=submitit_slurm", *TINY, "trainer.threads=auto")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with postgres() as (database, _), tracking_server(tmp_path_factory.mktemp("server"), database) as server:
        yield server


@pytest.fixture
def project(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri.replace("//", f"//me:{PASSWORD}@"))
    for name, value in {"SBATCH_EXPORT": "NONE", "SLURM_EXPORT_ENV": "NONE", "SBATCH_JOB_NAME": "mine"}.items():
        monkeypatch.setenv(name, value)  # as a cluster's or a user's profile may
    (folder := tmp_path / "my signs; $(touch oops)").mkdir()
    yield Project(folder, server.uri)
    slurm("scancel", "--me")


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queue(*filters):
    return slurm("squeue", "--noheader", "--array", "--format=%i", *filters).split()


def wait_for_stalls(project, count):
    wait_until(lambda: len(list(project.folder.glob("hanging-*"))) >= count)


def start_again(job):
    """Slurm would hold a requeued job back for two minutes."""
    wait_until(lambda: job in queue("--states=PENDING") and job not in queue("--states=COMPLETING"))
    time.sleep(1)  # within the second in which the job ended, its node would refuse it
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")


def job_log(project, run):
    return (project.folder / f"slurm-logs/{run.record.tags[Tag.JOB]}_0_log.err").read_text()


def test_a_grid_outlasts_a_requeue_a_dead_shell_and_an_absent_server(project, server, trained):
    mine = add_moody_model(project)
    command = project.start(*SWEEP, *mine, "model.mood=wait", "seed=0,1,2,3", "hydra.launcher.array_parallelism=2")
    wait_for_stalls(project, 2)
    os.kill(command.pid, signal.SIGHUP)
    results = [command.finish(), project.tsr("runs")]
    parent, trials = project.sweep()
    assert [run.record.status for run in [parent, *trials]] == ["KILLED"] + ["RUNNING"] * 2 + ["SCHEDULED"] * 2
    assert "is running, in Slurm job" in project.refuses("resume", trials[0].id, "--force", *mine[:2])
    requeued = trials[0].record.tags[Tag.JOB]
    slurm("scontrol", "requeue", requeued)

    server.kill()
    time.sleep(7)
    project.write("behave", "")
    time.sleep(20)  # with the time that it takes to start, it is away for over 30 s
    server.start()
    wait_until(lambda: trials[1].refresh().status == "FINISHED")

    command = project.start("resume", "latest", *mine[:2])
    wait_until(lambda: command.err.exists() and "under way already" in command.err.read_text())
    start_again(requeued)
    results.append(command.finish())
    assert results[-1].status == 0, results[-1].err
    parent, again = project.sweep()
    assert [(run.id, run.record.status) for run in again] == [(run.id, "FINISHED") for run in trials]
    assert len(list(project.folder.glob("slurm-logs/*_submission.sh"))) == 1
    assert [job_log(project, run).count(f"run {run.id}:") for run in again] == [2, 1, 1, 1]
    assert "continuing after epoch 1" in job_log(project, again[0])
    assert json.loads(parent.read("sweep.json"))["trials"][0]["config"]["trainer"]["threads"] == "auto"

    add_moody_model(trained)
    trained.write("behave", "")
    for run in again:
        assert run.record.params["trainer.threads"] == "1" and "trainer.threads=1" in run.record.tags[Tag.COMMAND]
        trained.write("config.yaml", run.read("config.yaml").decode())
        trained.tsr("reproduce", "config.yaml", *mine[:2], MLFLOW_TRACKING_URI="")
        assert weights(trained.newest) == weights(run)
        for curve in ("epoch/train_loss", "epoch/val_acc"):
            assert points(run, curve) == points(trained.newest, curve)
    assert len({weights(run) for run in again}) == 4

    results += [project.tsr(command, "latest", *mine[:2]) for command in ("evaluate", "reproduce")]
    draw_sign(14).save(project.folder / "stop.png")
    results += [project.tsr("predict", "stop.png", "--run", "latest", *mine[:2])]
    results += [project.tsr("export", "latest", "--out", "a.safetensors", "--register", "signs", *mine[:2])]
    results += [project.tsr(command, parent.id[:8]) for command in ("report", "runs")]
    assert "identical" in results[-5].out and parent.has("report/report.html")
    made = {"a.safetensors", "behave", "mine", "reports", "slurm-logs", "stop.png"}
    assert {path.name for path in project.folder.glob("[!h]*")} == made
    files = [path for folder in (project.folder, server.folder) for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]
    assert PASSWORD not in str([results, [run.record for run in project.runs()]])


def test_a_search_is_cancelled_and_resumed_and_outlasts_its_time_limit(project):
    mine = add_moody_model(project)
    search = ("hydra/sweeper=optuna", "optimizer.lr=interval(1e-4,1e-2)", "model.mood=wait", "hydra.sweeper.n_trials=2")
    limits = ("hydra.launcher.timeout_min=5", "hydra.launcher.max_num_timeout=1")
    command = project.start(*SWEEP, *mine, *search, *limits, "trainer.max_epochs=3")
    wait_for_stalls(project, 2)
    parent, trials = project.sweep()
    timed_out, preempted = (run.record.tags[Tag.JOB] for run in trials)
    slurm("scancel", "--signal=USR2", timed_out)  # Slurm's warning of the time limit
    slurm("scancel", "--signal=TERM", preempted)  # the start of a preemption's grace time
    start_again(timed_out)
    start_again(preempted)
    wait_for_stalls(project, 4)
    slurm("scancel", "--signal=USR2", timed_out)
    wait_until(lambda: "max_num_timeout" in command.err.read_text())

    os.kill(command.pid, signal.SIGINT)
    assert command.finish().status == 130 and not queue()
    assert [run.refresh().status for run in [parent, *trials]] == ["KILLED"] * 3

    project.write("behave", "")
    project.tsr("resume", parent.id, *mine[:2])
    assert [run.refresh().status for run in [parent, *trials]] == ["FINISHED"] * 3
    assert sum("test_acc" in run.record.metrics for run in trials) == 1
    assert all([step for step, _ in points(run, "epoch/lr")] == [1, 2, 3] for run in trials)


def test_a_job_that_cannot_start_is_reported(trained):
    settings = ("hydra.launcher.allow_sqlite=true", "hydra.launcher.setup=['exit 3']")
    assert "ended as FAILED: see" in trained.tsr(*SWEEP, *settings, status=1).err
    assert trained.newest.record.status == "FAILED"


def test_settings_that_slurm_refuses_leave_no_run(project):
    before = len(project.runs())
    assert "partition" in project.refuses(*SWEEP, "hydra.launcher.partition=absent")
    assert "'hydra.launcher.colour'" in project.refuses(*SWEEP, "+hydra.launcher.colour=red")
    assert len(project.runs()) == before and not list(project.folder.iterdir())


def test_a_grid_and_a_search_grow_on_the_cluster_and_are_deleted(project, server):
    project.tsr(*SWEEP, "seed=0", "name=grid")
    (first,) = project.sweep()[1]
    project.tsr("extend", "grid", "seed=1", "preprocessing=hsv", "hydra.launcher.timeout_min=7")
    grid = project.sweep()[1]
    assert grid[0].id == first.id and len({(weights(run), run.record.tags[Tag.JOB]) for run in grid}) == 4
    assert sum("--time=7" in path.read_text() for path in project.folder.glob("slurm-logs/*_submission.sh")) == 1
    search = ("hydra/sweeper=optuna", "optimizer.lr=interval(1e-4,1e-2)", "hydra.sweeper.n_trials=1", "seed=0,1")
    project.tsr(*SWEEP, *search)
    project.tsr("extend", "latest", "hydra.sweeper.n_trials=2")
    trials = [run.record for run in project.sweep()[1]]
    assert [(r.draw, r.swept["seed"], r.status) for r in trials] == [(d, s, "FINISHED") for s in (0, 1) for d in (0, 1)]

    def files():
        return [path for run in grid for path in server.folder.rglob(f"{run.id}/artifacts/*") if path.is_file()]

    assert files()
    project.tsr("delete", "grid", "--yes")
    assert not files() and {run.refresh().status for run in grid} == {"DELETED"}


def test_detection_trials_run_as_jobs(project):
    project.tsr(*SWEEP, "experiment=detection", "trainer.limit_train_batches=2", "seed=0,1")
    trials = [run.record for run in project.sweep()[1]]
    assert [Tag.JOB in trial.tags and trial.metrics["test_map50"] > 0.7 for trial in trials] == [True, True]
