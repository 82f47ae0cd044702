"""Reports, in a real browser."""

import csv
import itertools
import json
import math
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from browsing import HOSTILE, open_offline
from cli import TINY, Project
from test_statistics import simulate, study_of, trial

from tsr.cli import report as report_command
from tsr.cli import runs as runs_command
from tsr.files import write_files
from tsr.inference.predictions import Predictions
from tsr.reports.collect import collect
from tsr.reports.report import report_files
from tsr.tracking.record import SWEEP, TRAINING, Tag
from tsr.tracking.store import Store, open_store


@pytest.fixture(scope="module")
def swept(first_run, tmp_path_factory):
    """A sweep whose store was then moved to an awkward path."""
    project = Project(shutil.copytree(first_run.folder, tmp_path_factory.mktemp("swept") / "before"))
    project.tsr("train", "-m", *TINY, "preprocessing=gray,rgb", "seed=0,1")
    return Project(project.folder.rename(project.folder.with_name("Maß 道 (1) ?%20")))


def test_the_report_of_four_trials(swept, browser):
    swept.tsr("report", "latest", "--out", "out")
    parent, trials = swept.sweep()
    text = open_offline(browser, swept.folder / "out/report.html")
    assert "preprocessing: " in text and "synthetic" in text
    assert re.search(r"tsr reproduce (\w+)", text)[1] in {run.id for run in trials}
    assert len((swept.folder / "out/report.csv").read_text().splitlines()) == 3
    assert parent.read("report/report.md") == (swept.folder / "out/report.md").read_bytes()


def test_the_report_of_two_hundred_trials(tmp_path, browser):
    grid = {"model": ["good", HOSTILE[0]], "lr": [0.001 * 1.3**n for n in range(20)]}
    trials = simulate(
        np.random.default_rng(0), grid, 5, mean=lambda settings: 0.85 + 0.05 * (settings["model"] == "good")
    )
    curves = {t.id: [t.metrics["val_acc"] * (1 - 0.5**epoch) for epoch in range(1, 11)] for t in trials}
    write_files(tmp_path, report_files(study_of(trials, curves)))
    text = open_offline(browser, tmp_path / "report.html")
    assert f"good scored highest on average over the other settings. It is clearly better than {HOSTILE[0]}" in text


def test_the_report_claims_no_order_across_validation_images(tmp_path, browser):
    trials = [
        trial({"data.root": root, "seed": seed}, right + seed, 200, {Tag.VALIDATION: root})
        for root, right in (("A", 120), ("B", 190))
        for seed in range(3)
    ]
    trials.append(trial({"data.root": "A", "seed": 3}, 0, 200, {Tag.VALIDATION: "A", Tag.CODE_CHANGED: "true"}))
    write_files(tmp_path, report_files(study_of(trials, {record.id: [0.5, 0.6] for record in trials})))
    text = open_offline(browser, tmp_path / "report.html")
    assert "data.root: no verdict, since its values were validated on different images" in text
    assert not re.search("clearly|highest|The best|tsr reproduce", text)
    assert text.index("60.50 (") < text.index("95.50 (") and "changed code of yours: data.root=A seed=3" in text


@pytest.mark.slow
def test_a_users_metric_leads_the_report_and_the_list_of_runs(tmp_path, monkeypatch, capsys, browser):
    monkeypatch.chdir(tmp_path)
    store = open_store(create=True)
    sweep = store.create("costs", SWEEP, {}, {})
    for number, (value, seed) in enumerate(itertools.product(("dear", "cheap"), range(2))):
        tags = {Tag.MONITOR: "val_cost", Tag.MONITOR_MODE: "min", Tag.TRIAL: str(number), Tag.VALIDATION: "one"}
        tags[Tag.SWEPT] = json.dumps({"a": value, "seed": seed})
        run, cost = (
            store.create(value, TRAINING, tags, {"val/per_class.csv": "images\n1\n99\n"}, sweep),
            -20 * (number // 2),
        )
        for epoch, above in enumerate((30, 0, 1)):
            store.client.log_metric(run.id, "epoch/val_cost", cost + above, step=epoch)
        run.log_once({"val_cost": cost - 5, "val_cost_se": 0.5, "test_cost": math.nan, "val_acc": 0.9 + cost / 100})
        run.end("FINISHED")
    report_command.run(["latest", "--out", "out"])
    assert "(val_cost), where lower is better." in capsys.readouterr().out
    text = open_offline(browser, tmp_path / "out/report.html")
    assert "a: cheap scored lowest in val_cost. It is clearly better than dear, by 20.0000 (" in text
    assert "-25.0000 (-26.0" in text
    best, _ = csv.DictReader((tmp_path / "out/report.csv").read_text().splitlines())
    assert (best["a"], best["val_cost"], best["peak_epoch"], best["ranked_by"]) == ("cheap", "-25.0", "2.0", "val_cost")
    assert collect(store, [sweep.record]).groups[0].mean("val_effective_images") == pytest.approx(4 / (1 + 1 / 99))
    runs_command.run(["latest", "--json"])
    rows = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert [(row["val_cost"], row["test_cost"]) for row in rows] == [(-25, None)] * 2 + [(-5, None)] * 2


def test_a_run_of_the_first_release_has_its_images_counted_from_its_files(swept, monkeypatch):
    parent, runs = swept.sweep()
    store = Store(str(swept.folder / "mlruns"))
    monkeypatch.setattr(store, "trials", lambda _: [replace(run.record, metrics={"val_acc": 1.0}) for run in runs])
    images = len(Predictions.from_bytes(runs[0].read("val/predictions.npz")))
    for group in collect(store, [parent.record]).groups:
        assert group.estimate("val_acc").low == pytest.approx(0.025 ** (1 / images))
