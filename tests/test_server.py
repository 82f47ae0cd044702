"""The same commands against a real tracking server, from a folder that has no store."""

import os
import signal

import pytest
from cli import TINY, add_moody_model, wait_until
from servers import tracking_server

from tsr.tracking.store import Store


@pytest.fixture
def server(tmp_path):
    with tracking_server(tmp_path, "sqlite:///server.db") as server:
        yield server.uri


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
