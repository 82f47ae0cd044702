"""Writing a report's files: to a folder, and among its sweep's artifacts."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tsr.analysis.study import Study
from tsr.analysis.tables import to_csv
from tsr.errors import InputError, TsrError, one_line
from tsr.output import write_page
from tsr.reports.collect import collect
from tsr.tracking.client import DeniedError, store_call
from tsr.tracking.record import shared_monitor
from tsr.tracking.run import Run
from tsr.tracking.store import Store

log = logging.getLogger(__name__)
FOLDER, PAGE, MARKDOWN = "report", "report.html", "report.md"
MOST_IN_NAME = 4

Files = Mapping[str, str | bytes]


class Report(NamedTuple):
    page: Path
    study: Study


def write_report(store: Store, runs: Sequence[Run], out: Path | None = None, metric: str | None = None) -> Report:
    """To a folder. The report of one sweep, by its own monitor, is also attached to it."""
    study = collect(store, [run.record for run in runs], metric)
    files, own_metric = report_files(study), study.monitor == shared_monitor(study.trials)
    out = out or Path("reports", _folder_name(study) + f"-{study.monitor.name}" * (not own_metric))
    try:
        _remove_pictures(out)
        write_page(out, PAGE, files)
    except TsrError as error:
        raise InputError(f"{error} Name another folder with --out.") from error
    if store.writable and own_metric and len(runs) == len(study.sweeps) == 1:
        with suppress(DeniedError):  # a login may have the right to read only
            _attach(runs[0], files)
    return Report((out / PAGE).resolve(), study)


def attach_report(store: Store, sweep: Run, status: str) -> None:
    """Among the artifacts of a sweep that is about to end with `status`. A failure here does not fail the sweep."""
    try:
        _attach(sweep, report_files(collect(store, [replace(sweep.refresh(), status=status)])))
    except Exception as error:
        cause = one_line(error).rstrip(".")
        log.warning("the sweep has no report: %s. Try: tsr report %s", cause, sweep.record.reference)


def report_files(study: Study) -> Files:
    # Not before now: a sweep's trials would inherit tsr's settings for matplotlib.
    from tsr.figures.report import report_page
    from tsr.figures.report_tables import group_numbers, latex_tables, trial_numbers

    page = report_page(study)
    tables = {"report.csv": to_csv(group_numbers(study.groups)), "trials.csv": to_csv(trial_numbers(study))}
    return {**page.files(PAGE), MARKDOWN: page.markdown(), **tables, "report.tex": latex_tables(study)}


def _folder_name(study: Study) -> str:
    ids = sorted(record.short_id for record in study.named)
    if len(ids) > MOST_IN_NAME:
        ids = [ids[0], "and", str(len(ids) - 1), "more", hashlib.sha256("".join(ids).encode()).hexdigest()[:6]]
    return "-".join(ids)


def _remove_pictures(folder: Path) -> None:
    """Those of an earlier report, which the new one may lack. The folder's other files are the user's."""
    with suppress(OSError):
        earlier = (folder / MARKDOWN).read_text(errors="replace")
        for name in re.findall(
            r"^!\[.*\]\(((?:ranking|curves|learning_curve|effect|search)[a-z_\d]*\.png)\)$", earlier, re.MULTILINE
        ):
            (folder / name).unlink(missing_ok=True)


@store_call()
def _attach(sweep: Run, files: Files) -> None:
    for name, content in files.items():
        sweep.save(f"{FOLDER}/{name}", content)
    for file in sweep.client.list_artifacts(sweep.id, FOLDER):
        if file.path.removeprefix(f"{FOLDER}/") not in files:
            sweep.remove(file.path)
