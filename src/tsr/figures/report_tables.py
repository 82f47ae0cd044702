"""A report's tables: for its page, its CSV files and LaTeX."""

import math
from collections.abc import Sequence

from tsr.analysis.effects import Comparison, Effect
from tsr.analysis.groups import Group, rankings
from tsr.analysis.intervals import Estimate
from tsr.analysis.latex import HEAD, to_latex
from tsr.analysis.settings import ABSENT
from tsr.analysis.study import Study
from tsr.analysis.tables import Rows
from tsr.figures.scales import Scale
from tsr.monitor import Monitor
from tsr.tracking.record import F1_SCORES, MAP_SCORES, SCORES, RunRecord, Tag, held_out_scores, is_share, ranked

MAX_ALL_PAIRS = 6
MAX_IN_LATEX = 35  # rows: what a float fits on a page
MAX_SIDE_BY_SIDE = 6
VERDICTS = {True: "clear", False: "within noise", None: "no verdict"}


def titled_rankings(groups: Sequence[Group]) -> list[tuple[str, list[Group]]]:
    """Each ranking, with a title if it is not the only one. Groups that have no peer on their images share a table."""
    found = rankings(groups)
    if len(found) == 1:
        return [("", found[0])]
    ordered = [ranking for ranking in found if len(ranking) > 1 and ranking[0].validation]
    titled = [(f"Validated on the same images, set {number}:", ranking) for number, ranking in enumerate(ordered, 1)]
    others = [group for ranking in found if len(ranking) == 1 or not ranking[0].validation for group in ranking]
    return titled + ([("Not ranked, since no two were validated on the same images:", others)] if others else [])


def group_table(groups: Sequence[Group], most: int | None = None) -> Rows:
    """The monitor with its intervals, and then the plain means of accuracy and F1."""
    monitor = groups[0].monitor
    others = [name for name in (*SCORES[1:], *F1_SCORES[1:], *MAP_SCORES) if name not in held_out_scores(monitor)]
    timed = is_share(monitor.name) and monitor.higher_is_better
    top = max((value for group in groups for value in group.mean_curve if timed and value > 0), default=0)
    goal = max(1, math.floor(100 * top) - 2)
    rows = [
        head
        | _judged(group)
        | {_column(name, monitor): _points(group.mean(name)) for name in others}
        | {
            "gap": _points(group.gap),
            "peak": group.peak_epoch and f"{group.peak_epoch:g}",
            f"epochs to {goal}%" + Scale(monitor.name).suffix: group.epochs_to(goal / 100) if timed else None,
            "seconds": None if (seconds := group.mean("seconds")) is None else f"{seconds:.1f}",
        }
        for head, group in zip(_heads(groups), groups[:most], strict=False)
    ]
    return _filled(rows)


def comparison_table(effect: Effect) -> Rows:
    """All pairs, or for whole configs and many values, the best against each of the others."""
    if effect.keys and len(effect.comparisons) <= math.comb(MAX_ALL_PAIRS, 2):
        return [_comparison_row(c, effect.monitor) for c in effect.comparisons]
    chosen = effect.best or effect.comparisons[0].better
    return [_comparison_row(c, effect.monitor) for c in effect.comparisons if chosen in (c.better, c.worse)]


def group_numbers(groups: Sequence[Group]) -> Rows:
    """For the CSV file: plain fractions, with a column for each number."""
    rows = []
    for group in groups:
        sets = " ".join(str(number + 1) for number in sorted(group.validation))
        rows.append(
            {**group.settings, "trials": len(group.counted)}
            | _estimates(group, (*SCORES, "seconds"))
            | {"gap": group.gap, "peak_epoch": group.peak_epoch, "validation_sets": sets}
            | _estimates(group, (*F1_SCORES, *MAP_SCORES, *held_out_scores(group.monitor)))
            | {"ranked_by": group.monitor.name}
        )
    return rows


def trial_numbers(study: Study) -> Rows:
    """The best first, within each validation set."""
    sets = {trial.record.id: trial.validation + 1 for group in study.groups for trial in group.validated.values()}
    firsts = {copy.id: first.id for group in study.groups for copy, first in group.copies}
    sets |= {copy: sets[first] for copy, first in firsts.items() if first in sets}
    monitor, settings = study.monitor, study.settings.by_run if len(study.named) > 1 else {}
    return [
        {"run_id": trial.id, "status": trial.status, **settings.get(trial.id, {}), **trial.swept}
        | {name: trial.metrics.get(name) for name in (*SCORES, "val_loss", "epochs", "kept_epoch", "seconds")}
        | {"cause": trial.cause, "validation_set": sets.get(trial.id), "code_changed": Tag.CODE_CHANGED in trial.tags}
        | {name: trial.metrics.get(name) for name in (*F1_SCORES, *trial.map_scores, *held_out_scores(monitor))}
        | {"monitor": trial.monitor.name, "ranked_by": monitor.name}
        | {"sweep": trial.tags.get(Tag.PARENT), "repeats_run": firsts.get(trial.id)}
        for trial in sorted(ranked(list(study.trials), monitor), key=lambda trial: sets.get(trial.id, math.inf))
    ]


def latex_tables(study: Study) -> str:
    """One for each ranking, with the monitor on the validation and test sets."""
    tables = []
    for title, groups in titled_rankings(study.groups):
        shown = groups[:MAX_IN_LATEX]
        is_ranked = len(groups) > 1 and bool(groups[0].validation) and len(rankings(groups)) == 1
        heads = _heads(shown)
        rows = _filled([head | _judged(group) for head, group in zip(heads, shown, strict=True)])
        caption = {
            f"{title.removesuffix(':')}.": title,
            f"Ranked by {Scale(study.monitor.name).words}.": is_ranked,
            "Means over the trials, with 95% intervals in brackets.": any(len(g.counted) > 1 for g in shown),
            f"The first {len(shown)} of {len(groups):,}.": len(groups) > len(shown),
            "The signs are synthetic.": any(Tag.SYNTHETIC in t.tags for group in shown for t in group.trials),
        }
        text = " ".join(sentence for sentence, applies in caption.items() if applies) or "Scores."
        tables.append(to_latex(rows, text, left=len(heads[0]) - 1, bold_first=is_ranked))
    return "\n".join([HEAD, *tables]) if tables else "% No trial has finished, so there is no table.\n"


def follower_table(study: Study) -> Rows:
    """For a few groups side by side: the keys that differ since their settings do."""
    if len(study.groups) > MAX_SIDE_BY_SIDE:
        return []
    values = {group.name: study.settings.followers[group.trials[0].id] for group in study.groups}
    keys = sorted(set().union(*values.values()))
    rows = [{"key": key} | {name: found.get(key, ABSENT) for name, found in values.items()} for key in keys]
    return [row for row in rows if len(set(row.values())) > 2]


def copy_table(study: Study) -> Rows:
    def weights(copy: RunRecord, first: RunRecord) -> str:
        own, other = copy.tags.get(Tag.WEIGHTS), first.tags.get(Tag.WEIGHTS)
        return ABSENT if not (own and other) else "identical" if own == other else "different"

    scale = Scale(study.monitor.name)
    return [
        run_row(copy, scale)
        | {"repeats": first.short_id, f"its {scale.column}": run_row(first, scale)[scale.column]}
        | {"weights": weights(copy, first)}
        for group in study.groups
        for copy, first in group.copies
    ]


def run_row(record: RunRecord, scale: Scale) -> dict[str, object]:
    text = ABSENT if (score := record.score(scale.metric)) is None else scale.text(Estimate(score))
    return {"run": record.short_id, "name": record.name, "status": record.status, scale.column: text}


def _heads(groups: Sequence[Group]) -> list[dict[str, object]]:
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    return [{key: group.settings.get(key, ABSENT) for key in keys} | {"trials": len(group.counted)} for group in groups]


def _judged(group: Group) -> dict[str, object]:
    names = held_out_scores(group.monitor)
    return {_column(name, group.monitor): (e := group.estimate(name)) and Scale(name).text(e) for name in names}


def _filled(rows: Rows) -> Rows:
    """Without the columns that are empty."""
    keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return [{key: ABSENT if row[key] is None else row[key] for key in keys} for row in rows]


def _column(metric: str, monitor: Monitor) -> str:
    """Accuracy goes without saying only where it decides."""
    return f"{metric.replace('_', ' ')} %" if metric in SCORES and monitor != Monitor() else Scale(metric).column


def _points(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.2f}"


def _estimates(group: Group, metrics: Sequence[str]) -> dict[str, object]:
    columns: dict[str, object] = {}
    for name in metrics:
        if estimate := group.estimate(name):
            columns |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return columns


def _comparison_row(comparison: Comparison, monitor: Monitor) -> dict[str, object]:
    scale, sides = Scale(monitor.name), ("higher", "lower") if monitor.higher_is_better else ("lower", "higher")
    return {
        sides[0]: comparison.better,
        sides[1]: comparison.worse,
        scale.difference_column: scale.text(comparison.difference, "+"),
        "repeats": comparison.repeats,
        "verdict": VERDICTS[comparison.clear],
    }
