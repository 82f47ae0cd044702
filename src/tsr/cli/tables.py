"""Runs as text."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from statistics import fmean

from rich.cells import cell_len

from tsr.tracking.record import (
    DELETED,
    FINISHED,
    MAP_SCORES,
    SCORES,
    RunRecord,
    Tag,
    comparable,
    leader,
    ranked,
    ranking_note,
    score_text,
    seed_scores,
    shared_monitor,
    shown_scores,
)
from tsr.trust import resume_command


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns, never cut short. Control characters in users' text do not reach the terminal."""
    rows = [[re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = ((cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join("  ".join(cells).rstrip() for cells in padded)


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    print(format_table([list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]))


def print_runs(records: Sequence[RunRecord], dated: bool = False) -> None:
    usual = shown_scores(shared_monitor(records))
    # Accuracy always has its columns, except among detectors alone.
    always = () if all(record.map_scores or record.monitor.name in MAP_SCORES for record in records) else SCORES
    wanted = dict.fromkeys([*usual, *MAP_SCORES])
    scores = [name for name in wanted if name in always or any(name in record.metrics for record in records)]
    rows = [["run", "status", *scores, "epochs", "seconds", *(["started", "sweep"] if dated else []), "name"]]
    for record in records:
        metrics, numbers = record.metrics, [("epochs", ".0f"), ("seconds", ".1f")]
        cells = [score_text(metrics[name]) if name in metrics else "-" for name in scores]
        cells += [format(metrics[name], style) if name in metrics else "-" for name, style in numbers]
        if dated:
            cells += [f"{datetime.fromtimestamp(record.started):%Y-%m-%d %H:%M}", record.tags.get(Tag.PARENT, "-")[:8]]
        synthetic = dated and Tag.SYNTHETIC in record.tags and "synthetic" not in record.name
        name = (
            record.name
            + " (synthetic)" * synthetic
            + " (changed code)" * (Tag.CODE_CHANGED in record.tags)
            + (f"  ({record.cause})" if record.cause else "")
        )
        rows.append([record.short_id, record.status, *cells, name])
    print(format_table(rows))


def print_sweep(sweep: RunRecord, trials: list[RunRecord]) -> int:
    """The ranked table, and the best trial's command. Returns the exit status."""
    trials = ranked(trials)
    print_runs(trials)
    if sweep.status not in (FINISHED, DELETED):
        print(f"\n{sweep.cause}. To try them again: {resume_command(sweep.handle)}")
    if not comparable(trials):
        print("\nThe trials were validated on different images, so none is the best.")
        print(f"To compare their settings: tsr report {sweep.reference}")
    elif best := leader(trials):
        verdict = f"The best by validation is {best.short_id}"
        if scores := seed_scores(trials, shared_monitor(trials).name).get(best.id):
            mean = f"{score_text(fmean(scores))} over {len(scores)} seeds"
            verdict = f"The best config has a mean of {mean}, and its best trial is {best.short_id}"
        print(f"\n{ranking_note(trials)} {verdict}:\n{best.tags[Tag.COMMAND]}")
    return 0 if sweep.status == FINISHED else 1
