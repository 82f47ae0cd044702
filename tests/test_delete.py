"""Naming runs and sweeps, and deleting them."""

import json
import math
import shutil

import pytest
from cli import TINY, Project

from tsr.config.compose import Composer
from tsr.config.plan import make_plan
from tsr.errors import InputError
from tsr.tracking.description import DESCRIPTION
from tsr.tracking.record import Tag

ODD = 'Größe 100%\'s "test"'


def answering(text):
    return f"import io, sys; sys.stdin = io.StringIO({text!r})"


@pytest.fixture(scope="module")
def first_sweep(first_run, tmp_path_factory):
    project = Project(shutil.copytree(first_run.folder, tmp_path_factory.mktemp("sweep") / "project"))
    project.tsr("train", "-m", *TINY, "optimizer.lr=0.001,0.003,0.01", f"name={ODD}")
    return project


@pytest.fixture
def swept(first_sweep, tmp_path):
    project = Project(shutil.copytree(first_sweep.folder, tmp_path / "project"))
    project.runs()  # which points the copy's artifacts at itself
    return project


@pytest.mark.parametrize("name", ["latest", "deadbeef", "a=b", "a,b", "a/b", "-a", "", "x" * 101, "a\nb"])
def test_a_name_cannot_be_taken_for_something_else(name):
    with pytest.raises(InputError, match="'name'"):
        make_plan(Composer(), [*TINY, f"name={name}", "seed=0,1"], multirun=True)


@pytest.mark.slow
def test_a_name_stands_for_the_id_and_is_not_inherited(swept):
    parent, trials = swept.sweep()
    assert parent.record.name == ODD and not any("name=" in run.record.tags[Tag.COMMAND] for run in trials)
    assert len(json.loads(swept.tsr("runs", ODD, "--json").out)) == 3
    assert f"taken, by sweep {parent.id[:8]}" in swept.refuses("train", *TINY, f"name={ODD}")
    assert "Did you mean 'Größe" in swept.refuses("runs", ODD[:-1])
    assert "identical" in swept.tsr("reproduce", trials[0].id, "name=007").out
    named = swept.newest
    assert (named.record.name, b"007" in named.read("config.yaml").split()) == ("007", False)
    swept.tsr("train", *TINY, "init_from=007")
    assert swept.newest.record.params["init_from"] == named.id and Tag.NAME not in swept.newest.record.tags
    assert "fine-tuned from that" in swept.tsr("delete", "007", status=1, before=answering("n\n")).err
    swept.tsr("delete", "007", "--yes")
    assert json.loads(swept.tsr("evaluate", "latest", "--split", "val", "--json").out)["accuracy"] == (
        pytest.approx(swept.newest.record.metrics["val_acc"])
    )
    swept.tsr("extend", ODD, "name=rates")
    assert (parent.refresh().name, len(swept.sweep()[1])) == ("rates", 3) and "no run" in swept.refuses("runs", ODD)
    named.client.update_run(trials[1].id, name="renamed in the UI")
    assert trials[1].id in swept.tsr("export", "renamed in the UI", "--out", "model.safetensors").err


def test_a_run_from_a_downloaded_config_names_its_source(trained):
    source = trained.newest
    trained.write("config.yaml", source.read("config.yaml").decode().replace("\n", "\r\n"))
    trained.tsr("reproduce", "config.yaml", "seed=1")
    run = trained.newest
    assert (run.record.tags[Tag.REPRODUCES], run.record.name) == (source.id, f"{source.record.name} seed=1")
    assert f"/runs/{source.id}" in run.record.tags[DESCRIPTION] and source.id.encode() not in run.read("config.yaml")
    trained.tsr("delete", source.id, "--yes")
    assert f"({source.id[:8]}), which was deleted" in run.refresh().tags[DESCRIPTION]


@pytest.mark.slow
def test_a_name_in_a_yaml_file_is_numbered(trained):
    trained.write("mine/config.yaml", "name: ${data.tracks}-tracks")
    for _ in range(2):
        trained.tsr("train", "-cd", "mine", *TINY)
    assert [run.record.name for run in trained.runs()[:2]] == ["4-tracks-2", "4-tracks"]


@pytest.mark.slow
def test_a_deleted_name_is_not_taken_for_the_start_of_an_id(trained):
    lone = trained.newest
    trained.tsr("train", *TINY, f"name={lone.id[:5]}")
    for _ in range(2):
        trained.tsr("delete", lone.id[:5], "--yes")
    assert [run.id for run in trained.runs()] == [lone.id]


@pytest.mark.slow
def test_delete_asks_first_and_frees_the_disk(swept):
    parent, trials = swept.sweep()
    assert "--yes" in swept.refuses("delete", ODD, before=answering(""))
    assert "Nothing was deleted" in swept.tsr("delete", ODD, status=1, before=answering("\n")).out
    assert "no run 'typo'" in swept.refuses("delete", ODD, "typo", "--yes") and len(swept.runs()) == 5
    parent.client.delete_run(trials[0].id)
    swept.tsr("delete", ODD, before=answering("y\n"))
    (lone,) = swept.runs()
    assert [path.name for path in (swept.folder / "mlruns/artifacts").iterdir()] == [lone.id]
    assert "deleted, with its files" in swept.refuses("report", ODD)
    swept.tsr("reproduce", lone.id, f"name={ODD}")


def test_a_sweeps_best_is_never_a_deleted_trial(swept):
    parent, trials = swept.sweep()
    first, second, third = (row["run_id"] for row in json.loads(swept.tsr("runs", ODD, "--json").out))
    assert parent.record.tags[Tag.BEST] == first
    swept.tsr("delete", first, "--yes")
    assert parent.refresh().tags[Tag.BEST] == second and first.encode() not in parent.read("report/trials.csv")
    parent.client.delete_run(second)
    swept.tsr("runs", ODD)
    (left,) = (run.record for run in trials if run.id == third)
    assert (parent.refresh().tags[Tag.BEST], parent.record.metrics["best_val_acc"]) == (third, left.metrics["val_acc"])
    swept.tsr("delete", second, third, "--yes")
    assert Tag.BEST not in parent.refresh().tags and math.isnan(parent.record.metrics["best_val_acc"])
    assert not any(run.folder.exists() for run in trials)


def test_delete_leaves_a_registered_model_and_a_folder_that_is_not_the_runs(trained):
    run = trained.newest
    run.client.create_registered_model("signs")
    run.client.create_model_version("signs", f"runs:/{run.id}/registered", run.id)
    assert "registered model signs/1" in trained.refuses("delete", "latest", "--yes")
    run.client.delete_model_version("signs", "1")
    precious = trained.write("precious/artifacts/file", "")
    redirect = f"""
import sqlite3
with sqlite3.connect("mlruns/mlflow.db") as database:
    database.execute("UPDATE runs SET artifact_uri = ?", [{precious.parent.as_uri()!r}])
"""
    assert "not a folder of its own" in trained.tsr("delete", run.id, "--yes", status=1, before=redirect).err
    assert precious.exists()
