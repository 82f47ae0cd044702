"""These need the timm extra: `make test-timm`. Commands get an empty hub cache, and a hub on loopback."""

import threading
from importlib.util import find_spec

import pytest
from local_hub import Hub

collect_ignore_glob = [] if find_spec("timm") else ["test_*.py"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path / "hub") as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()
