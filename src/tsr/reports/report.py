"""Collecting a sweep's results, and turning them into files."""

import csv
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tsr.analysis.effects import Effect, effects
from tsr.analysis.groups import Group, group_trials
from tsr.analysis.sampling import EFFECTIVE_IMAGES, effective_images
from tsr.analysis.tables import to_csv
from tsr.errors import InputError, TsrError, one_line
from tsr.figures.report import group_numbers, report_page, trial_numbers
from tsr.files import write_files
from tsr.tracking.artifacts import CLASS_COUNTS
from tsr.tracking.client import store_call
from tsr.tracking.record import FINISHED, RunRecord, Tag, shared_monitor
from tsr.tracking.run import Run
from tsr.tracking.store import Store

log = logging.getLogger(__name__)
FOLDER = "report"
COUNTED_IN = {"train": CLASS_COUNTS, "val": "val/per_class.csv", "test": "test/per_class.csv"}


class Report(NamedTuple):
    page: Path
    trials: list[RunRecord]
    groups: list[Group]
    effects: list[Effect]


def collect(store: Store, sweep: RunRecord) -> tuple[list[RunRecord], list[Group]]:
    trials = store.trials(sweep)
    monitor = shared_monitor(trials)
    finished = [Run(store.client, trial) for trial in trials if trial.status == FINISHED]
    curves = {run.id: list(run.curve(f"epoch/{monitor.name}").values()) for run in finished}
    effective = any(f"{run.record.monitor.name}_se" in run.record.metrics for run in finished)
    counts: dict[str, dict[str, float]] = {}
    counted = {}
    for run in finished:
        data = run.record.tags.get(Tag.DATA, run.id)
        if data not in counts:
            counts[data] = _image_counts(run, effective)
        counted[run.id] = replace(run.record, metrics=counts[data] | run.record.metrics)
    return trials, group_trials(list(counted.values()), curves, monitor)


def write_report(store: Store, sweep: Run, out: Path | None = None) -> Report:
    """To a folder, and among the sweep's artifacts."""
    trials, groups = collect(store, sweep.record)
    found = effects(groups)
    files = report_files(sweep.record, trials, groups, found)
    out = out or Path("reports", sweep.record.short_id)
    try:
        write_files(out, files)
    except TsrError as error:
        raise InputError(f"{error} Name another folder with --out.") from error
    if store.writable:
        _attach(sweep, files)
    return Report((out / "report.html").resolve(), trials, groups, found)


def attach_report(store: Store, sweep: Run, status: str) -> None:
    """Among the artifacts of a sweep that is about to end with `status`. A failure here does not fail the sweep."""
    try:
        record = replace(sweep.refresh(), status=status)
        trials, groups = collect(store, record)
        _attach(sweep, report_files(record, trials, groups, effects(groups)))
    except Exception as error:
        log.warning(
            "the sweep has no report: %s. Try: tsr report %s", one_line(error).rstrip("."), sweep.record.reference
        )


@store_call()
def _attach(sweep: Run, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        sweep.save(f"{FOLDER}/{name}", content)
    for file in sweep.client.list_artifacts(sweep.id, FOLDER):
        if file.path.removeprefix(f"{FOLDER}/") not in files:
            sweep.remove(file.path)


def report_files(
    sweep: RunRecord, trials: list[RunRecord], groups: list[Group], found: list[Effect]
) -> dict[str, str | bytes]:
    page = report_page(sweep, trials, groups, found)
    tables = {"report.csv": to_csv(group_numbers(groups)), "trials.csv": to_csv(trial_numbers(trials, groups))}
    return {**page.files("report.html"), "report.md": page.markdown(), **tables}


def _image_counts(run: Run, effective: bool) -> dict[str, float]:
    """Those that are not among the run's metrics: the effective ones if asked for, and for a run of 0.1.0, all."""
    counts: dict[str, float] = {}
    for split, file in COUNTED_IN.items():
        if (effective or f"{split}_images" not in run.record.metrics) and run.has(file):
            sizes = [int(row["images"]) for row in csv.DictReader(run.read(file).decode().splitlines(True))]
            counts |= {f"{split}_images": sum(sizes), f"{split}_{EFFECTIVE_IMAGES}": effective_images(sizes)}
    return counts
