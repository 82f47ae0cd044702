"""The same commands against a real tracking server, from a folder that has no store."""

import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
from cli import TINY, add_moody_model, points, wait_until
from servers import tracking_server

from tsr.tracking.store import Store


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with tracking_server(tmp_path_factory.mktemp("server"), "sqlite:///server.db") as server:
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


def test_a_call_whose_answer_is_cut_short_is_repeated(server):
    run = Store(server).create("cut", "training", {}, {"file": "whole"})
    to_cut = {"file", "log-batch"}

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = requests.request(self.command, server + self.path, data=body, headers=dict(self.headers))
            self.send_response(answer.status_code)
            self.send_header("Content-Length", len(answer.content))
            self.end_headers()
            name = self.path.rpartition("/")[2]
            self.wfile.write(answer.content[:-1] if name in to_cut else answer.content)
            to_cut.discard(name)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever).start()
        try:
            relayed = Store(f"http://127.0.0.1:{relay.server_port}").run(run.id)
            relayed.log({"loss": 0.5}, step=1)
            assert relayed.read("file") == b"whole"
        finally:
            relay.shutdown()
    assert points(run, "loss") == [(1, 0.5)] and not to_cut
    run.client.delete_run(run.id)
