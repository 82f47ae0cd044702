"""MLflow's UI, on loopback."""

import errno
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import psutil

from tsr.errors import InputError, TsrError
from tsr.interrupts import on_interrupt
from tsr.tracking.client import DeniedError, store_call, without_passwords
from tsr.tracking.record import SWEEP, Tag, shared_monitor, shown_scores
from tsr.tracking.store import Store

HOST = "127.0.0.1"
DEFAULT_PORTS = range(5000, 5020)
VIEW = "tsr"
SHOWN_PARAMS = ("model", "preprocessing", "optimizer", "seed")


def runs_link(server: str, store: Store) -> str:
    """The address of the runs table, which by itself would show no scores and no trials.

    So this saves a view, with the scores and the newest sweep's settings as columns, and the best runs first:
    by the monitor of the newest run, or of its sweep.
    """
    sweeps = store.search(f"tags.`{Tag.KIND}` = '{SWEEP}'", limit=1)
    trials = store.search(f"tags.`{Tag.PARENT}` = '{sweeps[0].id}'") if sweeps else []
    newest = store.search("", limit=1)
    monitor = shared_monitor(trials if newest and newest[0].id in {run.id for run in sweeps + trials} else newest)
    params = [*(trials[0].swept if trials else ()), *SHOWN_PARAMS]
    columns = [*(f"metrics.`{name}`" for name in shown_scores(monitor)), *(f"params.`{name}`" for name in params)]
    view = {
        "selectedColumns": ["attributes.`Duration`", *dict.fromkeys(columns)],
        "orderByKey": f"metrics.`{monitor.name}`",
        "orderByAsc": not monitor.higher_is_better,
    }
    experiment = newest[0].experiment_id if newest else store.experiment_id()
    query = {"workflowType": "machine_learning"}
    if store.writable:
        with suppress(DeniedError), store_call():
            store.client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{VIEW}", json.dumps(view))
            query["viewStateShareKey"] = VIEW
    return f"{server.rstrip('/')}/#/experiments/{experiment}/runs?{urlencode(query)}"


@contextmanager
def serve(store: Store, port: int | None) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    """Yield the server's address and process once it answers."""
    port = _free_port(port)
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--no-serve-artifacts"]
    # Other users can read a command line, and the URI may hold a password.
    environment = os.environ | {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile() as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            with on_interrupt(lambda: _stop(server.pid)):
                while not _answers(port):
                    if server.poll() is not None:
                        output.seek(0)
                        cause = without_passwords(output.read().decode())[-300:].strip()
                        raise TsrError(f"the MLflow server did not start: {cause}")
                    time.sleep(0.1)
                yield f"http://{HOST}:{port}", server
        finally:
            _stop(server.pid)


def _free_port(wanted: int | None) -> int:
    for port in DEFAULT_PORTS if wanted is None else [wanted]:
        try:
            with socket.create_server((HOST, port)) as probe:
                return probe.getsockname()[1]
        except (OSError, OverflowError) as error:
            cause = "is in use" if getattr(error, "errno", None) == errno.EADDRINUSE else "cannot be opened"
    raise InputError(f"port {port} {cause}. Choose another with --port.")


def _answers(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def _stop(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        processes = [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for process in psutil.wait_procs(processes, timeout=5)[1]:
            process.kill()
