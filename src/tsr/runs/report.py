"""Collecting a sweep's results, and turning them into files."""

from tsr.analysis.effects import Effect
from tsr.analysis.groups import Group, group_trials
from tsr.analysis.tables import to_csv
from tsr.figures.report import group_numbers, report_page, trial_numbers
from tsr.tracking.record import FINISHED, RunRecord
from tsr.tracking.run import Run
from tsr.tracking.store import Store


def collect(store: Store, sweep: RunRecord) -> tuple[list[RunRecord], list[Group]]:
    trials = store.trials(sweep)
    finished = [Run(store.client, trial) for trial in trials if trial.status == FINISHED]
    return trials, group_trials(trials, {run.id: list(run.curve("epoch/val_acc").values()) for run in finished})


def report_files(
    sweep: RunRecord, trials: list[RunRecord], groups: list[Group], found: list[Effect]
) -> dict[str, str | bytes]:
    page = report_page(sweep, trials, groups, found)
    tables = {"report.csv": to_csv(group_numbers(groups)), "trials.csv": to_csv(trial_numbers(trials))}
    return {**page.files("report.html"), "report.md": page.markdown(), **tables}
