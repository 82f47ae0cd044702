"""Collecting a sweep's results, and turning them into files."""

import csv
from dataclasses import replace

from tsr.analysis.effects import Effect
from tsr.analysis.groups import Group, group_trials
from tsr.analysis.tables import to_csv
from tsr.figures.report import group_numbers, report_page, trial_numbers
from tsr.tracking.artifacts import CLASS_COUNTS
from tsr.tracking.record import FINISHED, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import Store

COUNTED_IN = {"train_images": CLASS_COUNTS, "val_images": "val/per_class.csv", "test_images": "test/per_class.csv"}


def collect(store: Store, sweep: RunRecord) -> tuple[list[RunRecord], list[Group]]:
    trials = store.trials(sweep)
    finished = [Run(store.client, trial) for trial in trials if trial.status == FINISHED]
    curves = {run.id: list(run.curve("epoch/val_acc").values()) for run in finished}
    counts: dict[str, dict[str, float]] = {}
    counted = {}
    for run in finished:
        data = run.record.tags.get(Tag.DATA, run.id)
        if data not in counts:
            counts[data] = _image_counts(run)
        counted[run.id] = replace(run.record, metrics=counts[data] | run.record.metrics)
    return trials, group_trials(list(counted.values()), curves)


def report_files(
    sweep: RunRecord, trials: list[RunRecord], groups: list[Group], found: list[Effect]
) -> dict[str, str | bytes]:
    page = report_page(sweep, trials, groups, found)
    tables = {"report.csv": to_csv(group_numbers(groups)), "trials.csv": to_csv(trial_numbers(trials, groups))}
    return {**page.files("report.html"), "report.md": page.markdown(), **tables}


def _image_counts(run: Run) -> dict[str, float]:
    """Those that are not among the run's metrics. A run of 0.1.0 has none there."""
    return {
        metric: sum(int(row["images"]) for row in csv.DictReader(run.read(file).decode().splitlines(True)))
        for metric, file in COUNTED_IN.items()
        if metric not in run.record.metrics and run.has(file)
    }
