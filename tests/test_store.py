"""Stores that are shared with other work: very large ones, and those of another MLflow."""

import shlex
import sqlite3
from contextlib import closing

import pytest
from alembic.script import ScriptDirectory
from mlflow.store.db import utils

from tsr.errors import InputError
from tsr.tracking.store import Store


def execute(project, statement, rows):
    with closing(sqlite3.connect(project.folder / "mlruns/mlflow.db")) as connection, connection:
        connection.executemany(statement, rows)


def test_runs_are_found_among_a_thousand_experiments(trained):
    old = trained.newest
    columns = "name, artifact_location, lifecycle_stage, creation_time, last_update_time"
    rows = [(f"other {number}", str(trained.folder), 2**42 + number) for number in range(1100)]
    execute(trained, f"INSERT INTO experiments ({columns}) VALUES (?, ?, 'active', ?, 0)", rows)
    store = Store(str(trained.folder / "mlruns"))
    experiment = store.client.get_experiment_by_name("other 1099").experiment_id
    tags = {"tsr.kind": "training", "tsr.format": "1"}
    older, newer = (store.client.create_run(experiment, start, tags).info.run_id for start in (1, 2**42))
    store.client.create_run(experiment, 2**43)  # of another program
    assert [record.id for record in store.trainings()] == [newer, old.id, older]
    assert [record.id for record in store.search("", limit=2)] == [newer, old.id]
    store.client.delete_run(old.id)
    with pytest.raises(InputError, match=f"runs restore --run-id {old.id}"):
        store.find(old.id[:8], None)


def test_a_store_of_another_mlflow_comes_with_the_command_to_run(trained):
    execute(trained, "UPDATE alembic_version SET version_num = ?", [["0123456789ab"]])
    assert trained.refuses("runs").endswith("pip install --upgrade mlflow")
    migrations = ScriptDirectory.from_config(utils._get_alembic_config(""))
    execute(trained, "UPDATE alembic_version SET version_num = ?", [[migrations.get_revision("head").down_revision]])
    with closing(sqlite3.connect(trained.folder / "mlruns/mlflow.db")) as connection:
        connection.execute("DROP TABLE inputs")  # for want of a table, MLflow would start to migrate
    command = shlex.split(trained.refuses("runs").partition("then run: ")[2])
    assert command == ["mlflow", "db", "upgrade", f"sqlite:///{trained.folder}/mlruns/mlflow.db"]


def test_an_empty_database_file_is_a_new_store(tmp_path):
    (tmp_path / "mlflow.db").touch()
    assert Store(str(tmp_path), create=True, probe=True).search("") == []
