"""Time `tsr report` and `tsr runs` on a large store, each beside a bare `search_runs` of the same runs.

python benchmarks/stores.py [--repeats N] [--keep DIR] [local | server]

The store has 5,000 trials of 20 epochs, in five sweeps. Each is a copy of a real one, with other settings and scores.
Each repeat takes several minutes.
"""

import argparse
import itertools
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from servers import tracking_server

from tsr.analysis.tables import to_markdown
from tsr.tracking.record import Tag

TRIALS, EPOCHS, IMAGES = 1000, 20, 4410
TINY = "data=synthetic data.tracks=4 data.frames=2 trainer.max_epochs=1 trainer.threads=1"
SEARCH = "hydra/sweeper=optuna hydra.sweeper.n_trials=1 optimizer.lr=tag(log,interval(1e-4,1e-1))"
SEARCH += " model.dropout=interval(0.0,0.6) preprocessing=gray,rgb"
RATES = [round(rate, 5) for rate in np.geomspace(1e-4, 1e-1, 10).tolist()]
GRID: dict[str, list[Any]] = {
    "optimizer.lr": RATES,
    "model.dropout": [0.0, 0.1, 0.2, 0.35, 0.5],
    "scaling": ["symmetric", "unit"],
    "preprocessing": ["gray", "rgb"],
    "seed": [0, 1, 2, 3, 4],
}
# `{runs}` is how many the filter finds. One page holds them all, which is MLflow's fastest.
IMPORT = "import mlflow"
FETCH = """
client = mlflow.MlflowClient()
experiments = [experiment.experiment_id for experiment in client.search_experiments()]
assert len(client.search_runs(experiments, {condition!r}, max_results=20_000)) == {runs}
"""
COMMAND = """
with tsr.scope.call_scope(), contextlib.redirect_stdout(io.StringIO()):
    importlib.import_module("tsr.cli.{name}").run({arguments!r})
"""
# The second time, after everything has been imported.
IN_PROCESS = """
import contextlib, importlib, io, sys, time, tsr.scope, mlflow
exec(sys.argv[1])
print(flush=True), input()
started = time.perf_counter(), time.process_time()
exec(sys.argv[1])
print(time.perf_counter() - started[0], time.process_time() - started[1])
"""

Trial = tuple[dict[str, Any], dict[str, str], int]  # what is swept, more tags, and the epochs that it ran


def build(folder: Path) -> None:
    for arguments in (SEARCH, *["seed=0"] * 4):
        command = [sys.executable, "-m", "tsr", "train", "-m", *TINY.split(), *arguments.split()]
        subprocess.run(command, cwd=folder, env=environment(folder, ""), check=True, capture_output=True)
    random = np.random.default_rng(0)
    with closing(sqlite3.connect(folder / "mlruns/mlflow.db")) as database, database:
        database.row_factory = sqlite3.Row
        query = "SELECT run_uuid FROM runs JOIN tags USING (run_uuid) WHERE key = ? ORDER BY start_time"
        for number, (template,) in enumerate(database.execute(query, (Tag.PARENT,)).fetchall()):
            multiply(database, template, grid() if number else search(random), random)


def grid() -> Iterator[Trial]:
    for values in itertools.product(*GRID.values()):
        yield dict(zip(GRID, values, strict=True)), {}, EPOCHS


def search(random: np.random.Generator) -> Iterator[Trial]:
    for number in range(TRIALS):
        drawn = {"optimizer.lr": 10 ** random.uniform(-4, -1), "model.dropout": random.uniform(0, 0.6)}
        variant, is_pruned = int(random.integers(2)), abs(np.log10(drawn["optimizer.lr"]) + 2.5) > 1
        tags = {Tag.DRAWN: json.dumps(drawn | {"variant": variant}), Tag.DRAW: str(number)}
        tags |= {Tag.PRUNED: "5", Tag.CAUSE: "pruned after epoch 5"} if is_pruned else {}
        yield {"preprocessing": ("gray", "rgb")[variant]} | drawn, dict(tags.items()), 5 if is_pruned else EPOCHS


def multiply(database: sqlite3.Connection, template: str, trials: Iterator[Trial], random: np.random.Generator) -> None:
    """Put copies in the place of a trial. MLflow's own calls would take minutes."""
    owners = dict.fromkeys(("params", "tags", "latest_metrics", "metrics", "runs"), "run_uuid")
    rows = {}
    for table, owner in (owners | {"inputs": "destination_id"}).items():
        rows[table] = [dict(row) for row in database.execute(f"SELECT * FROM {table} WHERE {owner} = ?", (template,))]
        database.execute(f"DELETE FROM {table} WHERE {owner} = ?", (template,))
    params, tags, metrics = ({r["key"]: r["value"] for r in rows[t]} for t in ("params", "tags", "latest_metrics"))
    new: dict[str, list[dict[str, Any]]] = {table: [] for table in rows}
    for number, (swept, more_tags, epochs) in enumerate(trials):
        run_id, name = uuid.uuid4().hex, " ".join(f"{key}={value}" for key, value in swept.items())
        own = tags | more_tags | {Tag.TRIAL: str(number), Tag.SWEPT: json.dumps(swept), Tag.WEIGHTS: run_id[:16]}
        own |= {"mlflow.runName": name, Tag.COMMAND: f"{tags[Tag.COMMAND]} {name}"}
        status = "FINISHED" if epochs == EPOCHS else "KILLED"
        new["runs"].append(rows["runs"][0] | {"run_uuid": run_id, "name": name, "status": status})
        new["inputs"] += [row | {"destination_id": run_id, "input_uuid": uuid.uuid4().hex} for row in rows["inputs"]]
        for table, values in (("params", params | swept), ("tags", own)):
            new[table] += [{"run_uuid": run_id, "key": str(key), "value": str(value)} for key, value in values.items()]
        for key, curve in curves(metrics, swept, epochs, random).items():
            points = [{"run_uuid": run_id, "key": key, "value": v, "step": n} for n, v in enumerate(curve, 1)]
            new["metrics"] += [rows["metrics"][0] | point for point in points]
            new["latest_metrics"].append(rows["latest_metrics"][0] | points[-1])
    for table, found in reversed(new.items()):
        if found:
            columns = ", ".join(found[0])
            database.executemany(f"INSERT INTO {table} ({columns}) VALUES (:{', :'.join(found[0])})", found)


def curves(
    metrics: dict[str, float], swept: dict[str, Any], epochs: int, random: np.random.Generator
) -> dict[str, Any]:
    level = 0.96 - 0.04 * (np.log10(swept["optimizer.lr"]) + 2.5) ** 2 - 0.2 * (swept["model.dropout"] - 0.3) ** 2
    level += 0.012 * (swept["preprocessing"] == "gray") + random.normal(0, 0.005)
    shares = np.round(IMAGES * np.minimum(level * (1 - 0.6 ** np.arange(1, epochs + 1)), 1)) / IMAGES
    by_ending = {"acc": shares, "f1": shares - 0.01, "loss": 1 - shares, "lr": [swept["optimizer.lr"]] * epochs}
    by_ending |= {"images": [IMAGES], "seconds": [random.uniform(40, 60)], "epochs": [epochs]}
    found = {
        key: list(map(float, by_ending.get(key.replace("/", "_").split("_")[-1], [v]))) for key, v in metrics.items()
    }
    kept = [key for key in found if epochs == EPOCHS or key.startswith("epoch/") or key.endswith("_images")]
    return {key: found[key] if key.startswith("epoch/") else found[key][-1:] for key in kept}


def environment(folder: Path, uri: str) -> dict[str, str]:
    return os.environ | {"TSR_CACHE": f"{folder}/cache", "MLFLOW_TRACKING_URI": uri}


def whole(arguments: list[str], server_seconds: Callable[[], float], **options: Any) -> tuple[float, float]:
    """Seconds on the clock, and of the CPU with the server's."""
    started, before = time.perf_counter(), server_seconds() + sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)
    return time.perf_counter() - started, server_seconds() + sum(os.times()[2:4]) - before


def in_process(code: str, server_seconds: Callable[[], float], **options: Any) -> tuple[float, float]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", IN_PROCESS, code], text=True, **pipes, **options) as process:
        assert process.stdout
        process.stdout.readline()
        before = server_seconds()
        clock, cpu = map(float, process.communicate("\n")[0].split())
    return clock, cpu + server_seconds() - before


def measure(folder: Path, uri: str, server_seconds: Callable[[], float], repeats: int) -> Iterator[dict[str, str]]:
    with closing(sqlite3.connect(folder / "mlruns/mlflow.db")) as database:
        query = "SELECT run_uuid FROM runs JOIN tags USING (run_uuid) WHERE key = ? AND value = ? ORDER BY start_time"
        searched, planned, *others = (run_id for (run_id,) in database.execute(query, (Tag.KIND, "sweep")))
    cases = {
        "report, a grid of 1,000": (["report", planned], f"tags.`{Tag.PARENT}` = '{planned}'", TRIALS),
        "report, a search of 1,000": (["report", searched], f"tags.`{Tag.PARENT}` = '{searched}'", TRIALS),
        "runs, 5,000": (["runs"], "", (2 + len(others)) * (TRIALS + 1)),
    }
    options: dict[str, Any] = {"server_seconds": server_seconds, "cwd": folder, "env": environment(folder, uri)}
    for case, (words, condition, runs) in cases.items():
        fetch, command = (
            FETCH.format(condition=condition, runs=runs),
            COMMAND.format(name=words[0], arguments=words[1:]),
        )
        ways = {
            "whole process": (partial(whole, ["-m", "tsr", *words]), partial(whole, ["-c", IMPORT + fetch])),
            "in-process": (partial(in_process, command), partial(in_process, fetch)),
        }
        for way, both in ways.items():
            taken = [[run(**options) for run in both] for _ in range(repeats)]
            row = {"command": case, "timed": way}
            for number, unit in enumerate(("seconds", "CPU seconds")):
                ours, bare = (statistics.median(pair[side][number] for pair in taken) for side in range(2))
                row[f"{unit}, tsr / bare"] = f"{ours:.2f} / {bare:.2f} = {ours / bare:.2f}"
            print(*row.values(), sep="; ", file=sys.stderr)
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=("local", "server"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="build the store here, or use the one that is there")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = (options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        if not (folder / "mlruns").exists():
            folder.mkdir(exist_ok=True)
            build(folder)
        database, rows = f"sqlite:///{folder}/mlruns/mlflow.db", []
        if options.only != "server":
            rows += [{"store": "local"} | row for row in measure(folder, database, lambda: 0, options.repeats)]
        if options.only != "local":
            server = stack.enter_context(tracking_server(folder, database))

            def server_seconds() -> float:
                return sum(sum(p.cpu_times()[:2]) for p in [server.process, *server.process.children(recursive=True)])

            rows += [{"store": "server"} | row for row in measure(folder, server.uri, server_seconds, options.repeats)]
    print(to_markdown(rows))


if __name__ == "__main__":
    main()
