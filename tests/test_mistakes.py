"""Likely mistakes: each gets one helpful line, and the exit status 2."""

import base64
import os
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cli import TINY
from servers import free_port

SLURM = ("train", "-m", "hydra/launcher=submitit_slurm", *TINY)
# Without its capabilities, root is bound by a file's mode like anyone else.
UNPRIVILEGED = "import ctypes as c; assert not c.CDLL(None).capset((c.c_uint * 2)(0x20080522, 0), (c.c_uint * 6)())"


@contextmanager
def other_server(status):
    """The address of a web server that has one answer, and the logins that it has been sent."""
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.send_error(status)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"127.0.0.1:{server.server_port}", logins
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("uri", "hint"),
    [
        ("http://me:hunter2@127.0.0.1:PORT", "does not answer"),
        ("http://me:a/b@hunter2@127.0.0.1:PORT", "does not answer"),
        ("postgresql://me:hunter2@127.0.0.1:PORT/mlflow", "refused"),
        ("postgresql://me@127.0.0.1:PORT/mlflow?password=hunter2", "refused"),
        ("http://127.0.0.1:5OOO", "http://HOST:5000"),
        ("htp://me:hunter2@127.0.0.1:PORT", "http://HOST:5000"),
        ("http:/me:hunter2@127.0.0.1:PORT", "http://HOST:5000"),
        ("127.0.0.1:PORT", "http://HOST:5000"),
        ("sqlite://mlflow.db", "sqlite:///PATH"),
    ],
)
@pytest.mark.slow
def test_a_wrong_tracking_uri_is_named_without_its_password(empty, uri, hint):
    line = empty.refuses("train", *TINY, MLFLOW_TRACKING_URI=uri.replace("PORT", str(free_port())))
    assert "MLFLOW_TRACKING_URI" in line and hint in line and "hunter2" not in line
    assert not list(empty.folder.iterdir())


@pytest.mark.parametrize(
    ("scheme", "status", "hint"),
    [("http", 404, "not an MLflow server"), ("http", 200, "not an MLflow server"), ("https", 200, "Try http://")],
)
def test_some_other_server(empty, scheme, status, hint):
    with other_server(status) as (address, _):
        assert hint in empty.refuses("runs", MLFLOW_TRACKING_URI=f"{scheme}://{address}")


def test_a_wrong_login(empty):
    with other_server(401) as (address, logins):
        line = empty.refuses("runs", MLFLOW_TRACKING_URI=f"http://me:hunter2%40@{address}")
    assert "denies access" in line and "hunter2" not in line
    assert logins[-1] == f"Basic {base64.b64encode(b'me:hunter2@').decode()}"


def test_a_run_of_another_store(trained):
    line = trained.refuses("evaluate", "0123456789abcdef" * 2)
    assert str(trained.folder) in line and "another store" in line


@pytest.mark.slow
def test_a_deleted_experiment_or_run_comes_with_the_command_that_restores_it(trained):
    run = trained.newest
    run.client.delete_experiment(run.record.experiment_id)
    (line,) = {trained.refuses(*command) for command in (["runs"], ["reproduce", "latest"], ["resume", run.id])}
    assert "the experiment 'tsr'" in line
    setting, *command = shlex.split(line.partition("To restore it: ")[2])
    subprocess.run([sys.executable, "-m", *command], env=os.environ | dict([setting.split("=", 1)]), check=True)
    assert run.id[:8] in trained.tsr("runs").out
    run.client.delete_run(run.id)
    assert f"mlflow runs restore --run-id {run.id}" in trained.refuses("resume", run.id[:8])


@pytest.mark.skipif(sys.platform != "linux", reason="it drops Linux's capabilities")
@pytest.mark.slow
def test_a_read_only_folder(trained, empty):
    trained.tsr("train", "-m", *TINY)
    lone = trained.runs()[-1]
    lone.client.set_terminated(lone.id, "KILLED")
    subprocess.run(["chmod", "-R", "a-w", trained.folder, empty.folder], check=True)
    assert "cannot write" in empty.refuses("train", *TINY, before=UNPRIVILEGED)
    for command in (["train", *TINY], ["reproduce", "latest"], ["resume", "latest"]):
        assert "Work in another folder" in trained.refuses(*command, before=UNPRIVILEGED)
    assert "--out" in trained.refuses("report", "latest", before=UNPRIVILEGED)
    assert lone.id[:8] in trained.tsr("runs", before=UNPRIVILEGED).out


def test_the_slurm_launcher_has_the_keys_of_hydras_plugin(empty):
    from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf

    shown = empty.tsr("train", "hydra/launcher=submitit_slurm", "--cfg", "hydra", "--resolve").out
    assert all(f" {key}:" in shown for key in vars(SlurmQueueConf()))


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("seed=0,1", "not safe on a shared file system. Start a server with: mlflow server"),
        ("hydra.launcher.allow_sqlite=true", "login node"),
        ("hydra.launcher.partitoin=gpu", "Did you mean 'hydra.launcher.partition'?"),
        ("hydra.launcher.timeout_min=soon", "'hydra.launcher.timeout_min'"),
        ("hydra.launcher.timeout_min=2", "leaves a job no time"),
        ("hydra.launcher.array_parallelism=0", "at least 1"),
        ("hydra.launcher.nodes=2", "one process"),
        ("hydra.launcher.comment='two\nlines'", "control character"),
        ("+hydra.launcher.additional_parameters.job_name=mine", "cannot be set"),
        ("+hydra.launcher.additional_parameters.export=NONE", "jobs need the whole environment"),
        ("hydra.launcher.setup=['export MLFLOW_TRACKING_URI=http://me:hunter2@127.0.0.1']", "holds a password"),
    ],
)
def test_wrong_cluster_settings(empty, override, hint):
    line = empty.refuses(*SLURM, override, PATH="")
    assert hint in line and "hunter2" not in line
    assert not list(empty.folder.iterdir())


def test_a_launcher_without_a_sweep(empty):
    assert "Add -m" in empty.refuses("train", "hydra/launcher=submitit_slurm", *TINY)


def test_a_missing_extra_gets_its_install_command(empty):
    hide = "import sys; sys.modules.update(dict.fromkeys(['submitit', 'psycopg2', 'tsr.config.slurm_settings']))"
    assert "pip install '.[slurm]'" in empty.refuses(*SLURM, before=hide, PATH="")
    database = f"postgresql://127.0.0.1:{free_port()}/mlflow"
    assert "pip install '.[postgres]'" in empty.refuses("runs", before=hide, MLFLOW_TRACKING_URI=database)


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("train --epochs 3", "key=value, such as trainer.max_epochs=3"),
        ("train experiment=photos data=synthetic preprocessing=gray", "Set preprocessing=rgb"),
        ("train photos=scenes data=synthetic", "Set data.crop=true"),
        ("predict latest a.jpg", "write --run latest"),
        ("predict a.jpg --run a.safetensors", "Name a model file with --model"),
        ("predict a.jpg --model latest", "tsr export RUN"),
        ("predict a.jpg --out a.safetensors", "which is not a folder"),
        ("evaluate latest mlruns", "Write data=folder data.root=mlruns"),
        ("evaluate latest data.root=mlruns", "such as data=folder"),
        ("export latest", "with --out or --register"),
        ("export latest --register a/b", "cannot name a registered model"),
    ],
)
def test_commands_as_newcomers_write_them(trained, command, hint):
    trained.write("a.safetensors", "")
    assert hint in trained.refuses(*command.split())
