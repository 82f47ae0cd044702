"""The same commands against a real tracking server, from a folder that has no store."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from cli import TINY, add_moody_model, wait_until

from tsr.tracking.store import Store


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def server(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", "sqlite:///server.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = psutil.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: answers(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        for member in [*process.children(recursive=True), process]:
            member.kill()


def test_a_sweep_is_resumed_reproduced_and_reported_on_a_server(server, empty, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    mine = add_moody_model(empty)
    command = empty.start("train", "-m", *mine, *TINY, "model.mood=hang")
    wait_until(lambda: list(empty.folder.glob("hanging-*")))
    os.kill(command.pid, signal.SIGTERM)
    assert command.finish().status == 143
    empty.write("behave", "")
    empty.tsr("resume", "latest", *mine[:2])
    assert "identical" in empty.tsr("reproduce", "latest", *mine[:2]).out
    empty.tsr("report", "latest")
    store = Store(server)
    assert [record.status for record in store.search("")] == ["FINISHED"] * 3
    assert store.find("latest", "sweep").has("report/report.html")
    assert not (empty.folder / "mlruns").exists()


def test_an_absent_server_is_named_without_its_password(empty):
    line = empty.refuses("runs", MLFLOW_TRACKING_URI=f"http://me:hunter2@127.0.0.1:{free_port()}")
    assert "does not answer" in line and "hunter2" not in line
