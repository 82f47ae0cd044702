"""Write what this release stores into VERSION.zip, for tests/test_stored.py. Run it once for each release.

PYTHONPATH=tests python tests/stored/write.py
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from cli import Project

import tsr
from tsr.data.drawn.drawings import draw_sign

SMALL = ("data=folder", "data.root=signs", "data.size=16", "data.batch_size=8", "trainer.max_epochs=3")
SMALL += ("trainer.threads=1", "trainer.device=cpu", "trainer.precision=fp32")
LENET = ("model.widths=[8,8]", "preprocessing=clahe4")
SIGNNET = ("model=signnet", "model.widths=[4,4,8]", "optimizer=muon", "scheduler=linear", "augmentation=batched")
FAIL_IN_EPOCH_2 = """
from tsr.training.module import TaskModule as M
M.open_epoch = lambda self, start=M.open_epoch: 1 / (len(self.history) - 1) and start(self)
"""


def fill(project):
    for name, label in {"stop": 14, "yield": 13, "ahead": 35}.items():
        (folder := project.folder / "signs" / name).mkdir(parents=True)
        for angle in range(-12, 12, 3):
            draw_sign(label).rotate(angle).resize((16, 16)).save(folder / f"{angle}.png")
    project.tsr("train", *SMALL, *LENET)
    project.write("config.yaml", project.newest.read("config.yaml").decode())
    project.tsr("export", "latest", "--out", "model.safetensors")
    answers = project.tsr("predict", "signs", "--model", "model.safetensors", "--whole", "--json")
    project.write("answers.jsonl", answers.out)
    project.tsr("train", "-m", *SMALL, *SIGNNET, "seed=0,1", before=FAIL_IN_EPOCH_2, status=1)


def forget_this_machine(folder):
    """It then looks like a project that was copied from /home/user/project."""
    here, there = str(folder), "/home/user/project"
    for path in [*folder.rglob("traceback.txt"), *folder.rglob("*.lock")]:
        path.unlink()
    for path in [*folder.rglob("*.yaml"), *folder.rglob("*.json")]:
        path.write_text(path.read_text().replace(here, there))
    with closing(sqlite3.connect(folder / "mlruns/mlflow.db", isolation_level=None)) as store:
        columns = [("experiments", "artifact_location"), ("runs", "artifact_uri")]
        for table, column in [*columns, *((table, "value") for table in ("tags", "params", "experiment_tags"))]:
            store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (here, there))
        store.execute("UPDATE tags SET value = '' WHERE key = 'tsr.owner'")
        store.execute("VACUUM")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TSR_CACHE"] = f"{scratch}/cache"
        project = Project(Path(scratch, "project").resolve())
        fill(project)
        forget_this_machine(project.folder)
        shutil.make_archive(str(Path(__file__).with_name(tsr.__version__)), "zip", project.folder)
