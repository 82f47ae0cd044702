"""Time every command and the Python interface, on a tenth of the usual input, the usual one, and ten times that.

python benchmarks/commands.py [--repeats 3] [--scales 0.1 1 10] [start] [photos] [store] [data]
"""

import argparse
import os
import sqlite3
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image
from servers import free_port
from timing import measure, spread

from tsr.cli.tables import print_rows
from tsr.data.drawn.backgrounds import draw_background
from tsr.data.drawn.drawings import draw_sign

PHOTOS, TRIALS, TRACKS = 500, 1000, 200  # the usual sizes; 200 tracks are about as many images as GTSRB has
DATABASE = "mlruns/mlflow.db"
YARDSTICKS = {
    "import torch": "import torch",
    "Pillow loop": "import glob, PIL.Image\nfor file in glob.glob('photos/*'): PIL.Image.open(file).convert('RGB')",
    "search_runs": f"import mlflow; mlflow.MlflowClient('sqlite:///{DATABASE}').search_runs(['1'], max_results=20000)",
}


class Case(NamedTuple):
    name: str
    arguments: list[str]
    yardstick: str | None = None
    status: int = 0


def tsr(line: str, size: str = "", yardstick: str | None = None, status: int = 0) -> Case:
    shown = " ".join(line.split()[:3]) if size else line
    return Case(", ".join(filter(None, [f"tsr {shown}", size])), ["-m", "tsr", *line.split()], yardstick, status)


def start(folder: Path, scale: float) -> Iterator[Case]:
    if scale == 1:
        camera_photo(0).save(folder / "one.jpg", quality=92)
        yield tsr("--help", yardstick="import torch")
        yield tsr("train --cfg job", yardstick="import torch")
        yield tsr("train optimizer.lrr=1", yardstick="import torch", status=2)
        yield tsr("predict one.jpg", yardstick="import torch")


def photos(folder: Path, scale: float) -> Iterator[Case]:
    (folder / "photos").mkdir()
    for index in range(count := round(PHOTOS * scale)):
        if index < 5:
            camera_photo(index).save(folder / f"photos/{index}.jpg", quality=92)
        else:
            os.link(folder / f"photos/{index % 5}.jpg", folder / f"photos/{index}.jpg")
    yield tsr("predict photos", f"{count} JPEGs", "Pillow loop")
    program = "import glob, tsr; tsr.load().predict(glob.glob('photos/*'))"
    yield Case(f"tsr.load().predict, {count} JPEGs", ["-c", program], "Pillow loop")


def store(folder: Path, scale: float) -> Iterator[Case]:
    sweep = "train -m data=synthetic data.tracks=2 trainer.max_epochs=1 optimizer.lr=0.01,0.001 seed=range(5)"
    measure(tsr(sweep).arguments, folder)
    if scale == 1:
        yield tsr("report latest", "10 trials")
    multiply_trials(folder / DATABASE, count := round(TRIALS * scale))
    yield tsr("runs latest", f"{count} trials", "search_runs")
    yield tsr(f"ui --port={free_port()}", f"{count} trials", status=143)._replace(name=f"tsr ui, {count} trials")


def data(folder: Path, scale: float) -> Iterator[Case]:
    source, size = f"data=synthetic data.tracks={round(TRACKS * scale)}", f"{43 * 4 * round(TRACKS * scale)} images"
    train = tsr(f"train model=lenet trainer.max_epochs=1 {source}", size)
    measure(train.arguments, folder)  # draws the data, and caches it
    yield train
    for line in ("reproduce latest", "evaluate latest", "export latest --out=a.onnx", f"explore --out data {source}"):
        yield tsr(line, size)


def camera_photo(seed: int) -> Image.Image:
    """12 megapixels, with enough grain to take about 3 MB."""
    photo = Image.fromarray(draw_background(Random(seed))).resize((4000, 3000), Image.Resampling.BICUBIC)
    sign = draw_sign(seed).resize((800, 800))
    photo.paste(sign, (2400, 500), sign)
    grain = np.random.default_rng(seed).integers(-8, 9, (3000, 4000, 1), np.int16)
    return Image.fromarray((np.asarray(photo) + grain).clip(0, 255).astype(np.uint8))


def multiply_trials(database: Path, count: int) -> None:
    """Copy a sweep's trials, with all their params, tags and metrics."""
    with closing(sqlite3.connect(database)) as connection, connection:
        query = "SELECT run_uuid FROM tags WHERE key = 'mlflow.parentRunId'"
        trials = [run for (run,) in connection.execute(query)]
        tables = ("runs", "params", "tags", "metrics", "latest_metrics")
        rows = {
            table: connection.execute(f"SELECT * FROM {table} WHERE run_uuid IN ({query})").fetchall()
            for table in tables
        }
        for _ in range(count // len(trials) - 1):
            ids = {run: uuid.uuid4().hex for run in trials}
            for table in tables:
                copies = ([ids.get(cell, cell) for cell in row] for row in rows[table])
                connection.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[table][0]))})", copies)


def compare(case: Case, folder: Path, repeats: int) -> dict[str, str]:
    ours, theirs = [], []
    for _ in range(repeats):
        ours.append(measure(case.arguments, folder, case.status, first_line=case.status == 143))
        if case.yardstick:
            theirs.append(measure(["-c", YARDSTICKS[case.yardstick]], folder))
    ratios = [one.seconds / other.seconds for one, other in zip(ours, theirs, strict=False)]
    return {
        "command": case.name,
        "seconds": spread([run.seconds for run in ours]),
        "GB": f"{max(run.peak_bytes for run in ours) / 1e9:.2f}",
        "times the yardstick": f"{spread(ratios)} × {case.yardstick}" if ratios else "",
    }


def main() -> None:
    groups = {group.__name__: group for group in (start, photos, store, data)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1, 10])
    options = parser.parse_args()
    for name in options.groups or groups:
        rows = []
        for scale in options.scales:
            with tempfile.TemporaryDirectory() as folder:
                rows += [compare(case, Path(folder), options.repeats) for case in groups[name](Path(folder), scale)]
        if rows:
            print_rows(rows)


if __name__ == "__main__":
    main()
