"""The same commands against a real tracking server, from a folder that has no store."""

import os
import shutil
import signal
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
from cli import TINY, Project, add_moody_model, points, wait_until
from servers import tracking_server

from tsr.errors import InputError
from tsr.tracking.store import Store


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with tracking_server(tmp_path_factory.mktemp("server"), "sqlite:///server.db") as server:
        yield server.uri


@pytest.mark.slow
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


@contextmanager
def relay(server, refuse=lambda request: None, cut=lambda request: False, tls=None):
    """The address of a proxy for the server. It may `refuse` a request with a status, or `cut` its answer short."""

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if status := refuse(self):
                return self.send_error(status)
            answer = requests.request(self.command, server + self.path, data=body, headers=dict(self.headers))
            self.send_response(answer.status_code)
            self.send_header("Content-Length", len(answer.content))
            self.send_header("Content-Type", answer.headers.get("Content-Type", ""))
            self.end_headers()
            return self.wfile.write(answer.content[:-1] if cut(self) else answer.content)

        do_POST = do_PUT = do_DELETE = do_GET

    with HTTPServer(("127.0.0.1", 0), Relay) as proxy:
        if tls:
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def test_a_call_whose_answer_is_cut_short_is_repeated(server):
    run = Store(server).create("cut", "training", {}, {"file": "whole"})
    to_cut = {"file": True, "log-batch": True}
    with relay(server, cut=lambda request: to_cut.pop(request.path.rpartition("/")[2], False)) as uri:
        relayed = Store(uri).run(run.id)
        relayed.log({"loss": 0.5}, step=1)
        assert relayed.read("file") == b"whole"
    assert points(run, "loss") == [(1, 0.5)] and not to_cut
    run.client.delete_run(run.id)


@pytest.mark.parametrize(
    ("settings", "header"),
    [({"TOKEN": "secret"}, "Bearer secret"), ({"USERNAME": "me", "PASSWORD": "secret"}, "Basic bWU6c2VjcmV0")],
)
def test_a_server_that_hides_from_strangers_gets_the_login(server, monkeypatch, settings, header):
    with relay(server, refuse=lambda request: request.headers["Authorization"] != header and 404) as uri:
        with pytest.raises(InputError, match="not an MLflow server"):
            Store(uri, probe=True)
        for name, value in settings.items():
            monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)
        assert Store(uri, probe=True).experiment_id() == Store(server).experiment_id()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_certificates_are_used_and_a_missing_one_is_named(server, tmp_path, monkeypatch):
    pem = tmp_path / "both.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout -"
    pem.write_bytes(subprocess.run(request.split(), capture_output=True, check=True).stdout)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    tls.load_cert_chain(pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    with relay(server, tls=tls) as uri:
        for setting in ("MLFLOW_TRACKING_SERVER_CERT_PATH", "MLFLOW_TRACKING_CLIENT_CERT_PATH"):
            with pytest.raises(InputError, match=setting):
                Store(uri, probe=True)
            monkeypatch.setenv(setting, str(pem))
        assert Store(uri, probe=True).experiment_id() == Store(server).experiment_id()


@pytest.mark.slow
def test_a_login_that_may_not_delete_resumes_and_finishes_a_run(server, empty):
    mine = add_moody_model(empty)
    with relay(server, refuse=lambda request: "delete" in f"{request.command}{request.path}".lower() and 403) as uri:
        empty.tsr("train", *mine, *TINY, "model.mood=raise", status=1, MLFLOW_TRACKING_URI=uri)
        empty.write("behave", "")
        empty.tsr("resume", "latest", *mine[:2], MLFLOW_TRACKING_URI=uri)
    run = Project(empty.folder, server).newest
    assert (run.record.status, run.record.cause, run.has("checkpoint.pt")) == ("FINISHED", "", True)
    run.client.delete_run(run.id)


def test_a_login_that_may_only_read_gets_a_link_to_a_sweeps_trials(server, empty):
    sweep = Store(server).create("read", "sweep", {}, {})
    with relay(server, refuse=lambda request: request.command != "GET" and "search" not in request.path and 403) as uri:
        assert f"parentRunId%60+%3D+%27{sweep.id}" in empty.tsr("ui", MLFLOW_TRACKING_URI=uri).out
        sweep.end("FINISHED")
        (link,) = empty.tsr("ui", MLFLOW_TRACKING_URI=uri).out.splitlines()
    assert link.startswith(f"{uri}/#/") and link.endswith(f"viewStateShareKey=tsr-sweep-{sweep.id}")
    sweep.client.delete_run(sweep.id)
