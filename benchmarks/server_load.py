"""What a trial on Slurm asks of the tracking server, and how many epochs a second one server worker can take.

make server-load
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from servers import Server, postgres, tracking_server

from tsr.tracking.artifacts import CHECKPOINT
from tsr.tracking.record import TRAINING
from tsr.tracking.store import Store

SWEEP = [sys.executable, "-m", "tsr", "train", "-m", "hydra/launcher=submitit_slurm", "model=lenet", "data=synthetic"]
SWEEP += ["data.tracks=4", "data.frames=2"]
CLIENTS, EPOCHS = 16, 40


def spent(server: Server, database: psutil.Process) -> np.ndarray:
    """Requests so far, and CPU seconds of the server and the database."""
    seconds = 0.0
    for process in [server.process, *server.process.children(recursive=True), database, *database.children()]:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return np.array([server.log.read_text().count(" HTTP/1.1"), seconds])


def sweep_cost(server: Server, database: psutil.Process, trials: int, epochs: int) -> np.ndarray:
    before = spent(server, database)
    command = [*SWEEP, f"seed=range({trials})", f"trainer.max_epochs={epochs}"]
    environment = os.environ | {"MLFLOW_TRACKING_URI": server.uri}
    subprocess.run(command, cwd=server.folder, env=environment, check=True, capture_output=True)
    return spent(server, database) - before


def epochs_a_second(store: Store, checkpoint_bytes: int) -> float:
    """Clients that send what an epoch sends, without training in between."""
    runs, checkpoint = [store.create("load", TRAINING, {}, {}) for _ in range(CLIENTS)], bytes(checkpoint_bytes)

    def send(client: int) -> None:
        for step in range(EPOCHS):
            runs[client].save(CHECKPOINT, checkpoint)
            runs[client].log(
                {f"epoch/{name}": 0.5 for name in ("train_loss", "train_acc", "val_loss", "val_acc", "val_f1", "lr")},
                step,
            )

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(send, range(CLIENTS)))
    return CLIENTS * EPOCHS / (time.perf_counter() - started)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres() as (uri, database),
        tracking_server(Path(folder), uri) as server,
    ):
        _, base, wide, long = (sweep_cost(server, database, *size) for size in [(1, 1), (2, 1), (6, 1), (2, 51)])
        epoch = (long - base) / 100
        for name, (requests, seconds) in {"a trial": (wide - base) / 4 - epoch, "an epoch": epoch}.items():
            print(f"{name}: {requests:.0f} requests, {1000 * seconds:.0f} ms of CPU")
        store = Store(server.uri)
        # The weights, the best weights, and Adam's two moments, in four bytes each.
        size = 4 * 4 * int(store.trainings()[0].metrics["parameters"])
        for checkpoint_bytes in (size, 10 * size):
            rate = epochs_a_second(store, checkpoint_bytes)
            print(f"with checkpoints of {checkpoint_bytes / 1e6:.1f} MB: {rate:.0f} epochs a second")


if __name__ == "__main__":
    main()
