"""A real MLflow server and a real PostgreSQL on loopback, for tests and measurements."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def postgres() -> Iterator[tuple[str, psutil.Process]]:
    """The URI and the main process of a new database, from Debian's package."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL, "check": True}
        if os.getuid() == 0:  # which PostgreSQL refuses to be
            shutil.chown(folder, "postgres")
            options["user"] = "postgres"
        port, control = free_port(), [str(programs / "pg_ctl"), "--pgdata", "data"]
        subprocess.run([programs / "initdb", "--no-sync", "--auth=trust", "--username=mlflow", "data"], **options)
        subprocess.run([*control, "--log", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start"], **options)
        try:
            process = psutil.Process(int(Path(folder, "data/postmaster.pid").read_text().split()[0]))
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres", process
        finally:
            subprocess.run([*control, "--mode=immediate", "stop"], **options)


class Server:
    """`mlflow server` with one worker. It keeps its artifacts and its log of requests in `folder`."""

    def __init__(self, folder: Path, database: str) -> None:
        self.folder, self.database, self.port = folder, database, free_port()
        self.uri, self.log = f"http://127.0.0.1:{self.port}", folder / "server.log"

    def start(self) -> None:
        command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port)]
        command += ["--workers", "1", "--backend-store-uri", self.database, "--artifacts-destination", "artifacts"]
        # tsr's settings for its own client are not for a server.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("MLFLOW_")}
        environment |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
        environment |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        with self.log.open("a") as log:
            self.process = psutil.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(self.log.read_text())
            time.sleep(0.1)

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for member in [*self.process.children(recursive=True), self.process]:
                member.kill()
        self.process.wait()

    def _answers(self) -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def tracking_server(folder: Path, database: str) -> Iterator[Server]:
    server = Server(folder, database)
    server.start()
    try:
        yield server
    finally:
        server.kill()
