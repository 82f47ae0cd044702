"""MLflow's UI: where to open it, and serving it on loopback."""

import errno
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from tsr.errors import InputError, TsrError
from tsr.interrupts import on_interrupt
from tsr.tracking.best import mend_best
from tsr.tracking.client import without_passwords
from tsr.tracking.record import SWEEP, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import Store
from tsr.tracking.views import OF_SWEEP, overviews, remove_view, run_place, saved_views, sweep_view

HOST = "127.0.0.1"
DEFAULT_PORTS = range(5000, 5020)
SWEEPS = f"tags.`{Tag.KIND}` = '{SWEEP}'"


def places(store: Store, target: RunRecord | None) -> dict[str, str]:
    """What follows the server's address in each link, by what it shows. The first is the target, or the newest sweep.

    Who may not save a view gets the one that was saved before, if there is one.
    """
    client, target = store.client, target or next(iter(store.search(SWEEPS, limit=1)), None)
    newest = target or next(iter(store.search("", limit=1)), None)
    experiment = newest.experiment_id if newest else store.experiment_id()
    views = {view.name.lower(): view for view in overviews(client, experiment)}
    if target and target.is_sweep:
        views = {"its trials": sweep_view(client, target)} | views
    if store.writable:
        for view in views.values():
            view.save(client)
        if target and not mend_best(store, [target]):
            Run(client, target).describe()
        _remove_views_of_deleted_sweeps(store, experiment)
    saved = saved_views(client, experiment)
    found = {what: view.place if view.key in saved else view.unsaved_place for what, view in views.items()}
    if target and target.is_sweep:
        return found | {"the sweep and its report": run_place(experiment, target.id)}
    return ({"the run": run_place(experiment, target.id)} if target else {}) | found


def _remove_views_of_deleted_sweeps(store: Store, experiment: str) -> None:
    keys = {key for key in saved_views(store.client, experiment) if key.startswith(OF_SWEEP)}
    for key in keys - {OF_SWEEP + sweep.id for sweep in store.search(SWEEPS)}:
        remove_view(store.client, experiment, key)


@contextmanager
def serve(store: Store, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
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
