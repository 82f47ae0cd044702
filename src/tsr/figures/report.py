"""The page and the tables of `tsr report`."""

import math
from collections import Counter
from collections.abc import Sequence

from tsr.analysis.effects import Comparison, Effect
from tsr.analysis.groups import Group
from tsr.analysis.tables import Rows
from tsr.figures.page import Page
from tsr.figures.sweep_plots import curves_and_time, effect_plot, ranking
from tsr.tracking.record import FINISHED, PRUNED, SCORES, RunRecord, Tag, ranked

MAX_ALL_PAIRS = 6
VERDICTS = {True: "clear", False: "within noise", None: "no verdict"}


def report_page(
    sweep: RunRecord, trials: Sequence[RunRecord], groups: Sequence[Group], found: Sequence[Effect]
) -> Page:
    page = Page(f"Sweep {sweep.short_id}: {sweep.name}")
    counts = ", ".join(f"{count} {status.lower()}" for status, count in Counter(t.status for t in trials).most_common())
    synthetic = " The signs are synthetic, so the scores say nothing about real ones." * (Tag.SYNTHETIC in sweep.tags)
    page.text(f"The sweep is {sweep.status.lower()}. Trials: {counts or 'none'}.{synthetic}")
    page.code(sweep.tags.get(Tag.COMMAND, ""))
    validated = [group for group in groups if group.values("val_acc")]
    if validated:
        page.heading("Findings")
        best = ranked(list(validated[0].trials.values()))[0]
        page.text(f"The best by validation accuracy: {validated[0].name}.")
        for effect in found:
            page.text(finding(effect))
        page.text(f"Either of these trains its best trial, {best.name}, again:")
        page.code(f"tsr reproduce {best.id}\n{best.tags.get(Tag.COMMAND, '')}")
    if groups:
        page.heading("Ranking")
        page.text(
            "Trials that differ only in seed or fold form a group. Accuracies are means, with 95% intervals. The gap "
            "is training less validation accuracy, and the peak is the median epoch of the best validation accuracy. "
            + (
                "Test scores play no part in the order."
                if validated
                else "Without validation scores, there is no order."
            )
        )
        page.table(group_table(groups))
    if validated:
        page.picture("ranking", "Validation accuracy of each group", ranking(validated))
        page.picture("curves", "Learning curves, and accuracy against time", curves_and_time(validated))
    _add_effects(page, found)
    if others := [trial for trial in trials if trial.status != FINISHED]:
        page.heading("Trials that did not finish")
        others.sort(key=lambda trial: trial.status == PRUNED)
        page.table([{"run": t.short_id, "trial": t.name, "status": t.status, "cause": t.cause} for t in others])
    return page


def finding(effect: Effect) -> str:
    best = next(iter(effect.accuracies))
    own = [c for c in effect.comparisons if best in (c.better, c.worse)]
    if all(comparison.clear is None for comparison in own):
        return f"{effect.setting}: {best} scored highest. One seed gives no verdict: sweep over seed=0,1,2 as well."
    parts = {
        "clearly better than": [c.worse for c in own if c.clear and c.better == best],
        "clearly worse, in the trials that pair up, than": [c.better for c in own if c.clear and c.worse == best],
        "within noise of": [c.worse if c.better == best else c.better for c in own if c.clear is False],
    }
    verdicts = "; and ".join(f"{words} {_listed(values)}" for words, values in parts.items() if values)
    return f"{effect.setting}: {best} scored highest. It is {verdicts}."


def group_table(groups: Sequence[Group]) -> Rows:
    top = max((group.mean_curve.max() for group in groups if group.curves), default=0)
    goal = max(1, math.floor(100 * top) - 2)
    keys = list(dict.fromkeys(key for group in groups for key in group.settings))
    rows = [
        {key: group.settings.get(key, "–") for key in keys}
        | {"trials": len(group.trials)}
        | {f"{split} %": (e := group.estimate(f"{split}_acc")) and e.percent() for split in ("val", "test")}
        | {
            "gap": None if group.gap is None else f"{100 * group.gap:.2f}",
            "peak": group.peak_epoch and f"{group.peak_epoch:g}",
            f"epochs to {goal}%": group.epochs_to(goal / 100),
            "seconds": (e := group.estimate("seconds")) and f"{e.value:.1f}",
        }
        for group in groups
    ]
    filled = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return [{key: "–" if row[key] is None else row[key] for key in filled} for row in rows]


def comparison_table(effect: Effect) -> Rows:
    """All pairs, or where there are many values, the best against each of the others."""
    best, few = next(iter(effect.accuracies)), len(effect.accuracies) <= MAX_ALL_PAIRS
    return [_comparison_row(c) for c in effect.comparisons if few or best in (c.better, c.worse)]


def group_numbers(groups: Sequence[Group]) -> Rows:
    """For the CSV file: plain fractions, with a column for each number."""
    rows = []
    for group in groups:
        row: dict[str, object] = {**group.settings, "trials": len(group.trials)}
        for name in (*SCORES, "seconds"):
            if estimate := group.estimate(name):
                row |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
        rows.append(row | {"gap": group.gap, "peak_epoch": group.peak_epoch})
    return rows


def trial_numbers(trials: Sequence[RunRecord]) -> Rows:
    return [
        {"run_id": trial.id, "status": trial.status, **trial.swept}
        | {name: trial.metrics.get(name) for name in (*SCORES, "val_loss", "epochs", "kept_epoch", "seconds")}
        | {"cause": trial.cause}
        for trial in ranked(list(trials))
    ]


def _add_effects(page: Page, found: Sequence[Effect]) -> None:
    if found:
        page.heading("Effects")
        page.text(
            "Differences in validation accuracy between trials that agree in everything else, paired by seed and fold. "
            "The intervals hold together at 95%, over all comparisons on this page. A difference is clear if its "
            "interval excludes zero. Within noise does not mean equal: more seeds narrow the intervals."
        )
    for number, effect in enumerate(found, 1):
        page.text(finding(effect))
        page.picture(f"effect_{number}", f"Validation accuracy by {effect.setting}", effect_plot(effect))
        page.table(comparison_table(effect))


def _comparison_row(comparison: Comparison) -> dict[str, object]:
    return {
        "higher": comparison.better,
        "lower": comparison.worse,
        "difference, points": comparison.difference.percent("+"),
        "repeats": comparison.repeats,
        "verdict": VERDICTS[comparison.clear],
    }


def _listed(values: list[str]) -> str:
    return ", ".join(values[:8]) + (f" and {len(values) - 8} more" if len(values) > 8 else "")
