"""The page and the tables of `tsr report`."""

import math
from collections import Counter
from collections.abc import Sequence

from tsr.analysis.effects import Comparison, Effect
from tsr.analysis.groups import Group, rankings
from tsr.analysis.intervals import Estimate
from tsr.analysis.tables import Rows
from tsr.errors import listed
from tsr.figures.page import Page
from tsr.figures.scales import Scale
from tsr.figures.sweep_plots import curves_and_time, effect_plot, ranking
from tsr.monitor import Monitor
from tsr.tracking.record import (
    F1_SCORES,
    FINISHED,
    PRUNED,
    SCORES,
    RunRecord,
    Tag,
    held_out_scores,
    is_share,
    ranked,
    ranking_note,
    shared_monitor,
)

MAX_ALL_PAIRS = 6
MOST_LISTED = 8
VERDICTS = {True: "clear", False: "within noise", None: "no verdict"}


def report_page(
    sweep: RunRecord, trials: Sequence[RunRecord], groups: Sequence[Group], found: Sequence[Effect]
) -> Page:
    page = Page(f"Sweep {sweep.short_id}: {sweep.name}")
    counts = ", ".join(f"{count} {status.lower()}" for status, count in Counter(t.status for t in trials).most_common())
    synthetic = " The signs are synthetic, so the scores say nothing about real ones." * (Tag.SYNTHETIC in sweep.tags)
    page.text(f"The sweep is {sweep.status.lower()}. Trials: {counts or 'none'}.{synthetic}")
    page.code(sweep.tags.get(Tag.COMMAND, ""))
    if any(group.validation for group in groups):
        page.text(ranking_note(list(trials)))
    for note in notes(trials):
        page.text(note)
    if any(group.validation for group in groups):
        _add_findings(page, groups, found)
    if groups:
        _add_rankings(page, groups)
    _add_effects(page, found)
    if changed := [trial for trial in trials if Tag.CODE_CHANGED in trial.tags]:
        page.heading("Trials with changed code")
        page.table([_changed_row(trial, Scale(shared_monitor(trials).name)) for trial in changed])
    if others := [trial for trial in trials if trial.status != FINISHED]:
        page.heading("Trials that did not finish")
        others.sort(key=lambda trial: trial.status == PRUNED)
        page.table([{"run": t.short_id, "trial": t.name, "status": t.status, "cause": t.cause} for t in others])
    return page


def notes(trials: Sequence[RunRecord]) -> list[str]:
    """On the trials that did not all run under the same code, or whose score is no number."""
    remarks = {
        Tag.CODE_CHANGED: "Left out of all means, rankings and verdicts, since they ran with changed code of yours",
        Tag.UPGRADED: "Resumed after an upgrade of tsr or other packages, and counted with the rest",
    }
    named: dict[Tag, list[str]] = {tag: [] for tag in remarks}
    for trial in trials:
        if tag := next((tag for tag in remarks if tag in trial.tags), None):
            named[tag].append(f"{trial.name} ({trial.short_id})")
    found = [f"{remarks[tag]}: {listed(names, MOST_LISTED)}." for tag, names in named.items() if names]
    metric = shared_monitor(trials).name
    if undefined := [f"{t.name} ({t.short_id})" for t in trials if metric in t.metrics and t.score(metric) is None]:
        found.append(f"Not ranked or compared, since their {metric} is not finite: {listed(undefined, MOST_LISTED)}.")
    return found


def finding(effect: Effect) -> str:
    if (best := effect.best) is None:
        return f"{effect.setting}: {_across_images(effect.comparisons)}"
    lead = f"{effect.setting}: {best} scored {'highest' if effect.monitor.higher_is_better else 'lowest'}"
    if effect.monitor != Monitor():
        lead += f" in {Scale(effect.monitor.name).words}"
    if tied := [
        value for value, mean in effect.means.items() if value != best and math.isclose(mean, effect.means[best])
    ]:
        lead += f", level with {listed(tied, MOST_LISTED)}"
    own = [c for c in effect.comparisons if best in (c.better, c.worse)]
    if not own:
        return f"{lead}. There is no verdict, since none of its trials differs from another in this setting alone."
    if all(comparison.clear is None for comparison in own):
        if any(comparison.repeats > 1 for comparison in own):
            return f"{lead}. There is no verdict, since the trials have no standard error for it."
        return f"{lead}. A single repeat gives no verdict: sweep over seed=0,1,2 as well."
    parts = {
        "clearly better than": [c.worse for c in own if c.clear and c.better == best],
        "clearly worse, in the trials that pair up, than": [c.better for c in own if c.clear and c.worse == best],
        "within noise of": [c.worse if c.better == best else c.better for c in own if c.clear is False],
    }
    verdicts = "; and ".join(f"{words} {listed(values, MOST_LISTED)}" for words, values in parts.items() if values)
    return f"{lead}. It is {verdicts}."


def titled_rankings(groups: Sequence[Group]) -> list[tuple[str, list[Group]]]:
    """Each ranking, with a title if it is not the only one. Groups that have no peer on their images share a table."""
    found = rankings(groups)
    if len(found) == 1:
        return [("", found[0])]
    ordered = [ranking for ranking in found if len(ranking) > 1 and ranking[0].validation]
    titled = [(f"Validated on the same images, set {number}:", ranking) for number, ranking in enumerate(ordered, 1)]
    others = [group for ranking in found if len(ranking) == 1 or not ranking[0].validation for group in ranking]
    return titled + ([("Not ranked, since no two were validated on the same images:", others)] if others else [])


def group_table(groups: Sequence[Group]) -> Rows:
    """The monitor with its intervals, and then the plain means of accuracy and F1."""
    monitor = groups[0].monitor
    judged = held_out_scores(monitor)
    others = [name for name in (*SCORES[1:], *F1_SCORES[1:]) if name not in judged]
    keys = list(dict.fromkeys(key for group in groups for key in group.settings))
    timed = is_share(monitor.name) and monitor.higher_is_better
    top = max((value for group in groups for value in group.mean_curve if timed and value > 0), default=0)
    goal = max(1, math.floor(100 * top) - 2)
    rows = [
        {key: group.settings.get(key, "–") for key in keys}
        | {"trials": len(group.repeats)}
        | {_column(name, monitor): (e := group.estimate(name)) and Scale(name).text(e) for name in judged}
        | {_column(name, monitor): _points(group.mean(name)) for name in others}
        | {
            "gap": _points(group.gap),
            "peak": group.peak_epoch and f"{group.peak_epoch:g}",
            f"epochs to {goal}%" + " F1" * (monitor.name in F1_SCORES): group.epochs_to(goal / 100) if timed else None,
            "seconds": (e := group.estimate("seconds")) and f"{e.value:.1f}",
        }
        for group in groups
    ]
    filled = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return [{key: "–" if row[key] is None else row[key] for key in filled} for row in rows]


def comparison_table(effect: Effect) -> Rows:
    """All pairs, or where there are many values, the best against each of the others."""
    if len(effect.scores) <= MAX_ALL_PAIRS or not effect.comparisons:
        return [_comparison_row(c, effect.monitor) for c in effect.comparisons]
    chosen = effect.best or effect.comparisons[0].better
    return [_comparison_row(c, effect.monitor) for c in effect.comparisons if chosen in (c.better, c.worse)]


def group_numbers(groups: Sequence[Group]) -> Rows:
    """For the CSV file: plain fractions, with a column for each number."""
    rows = []
    for group in groups:
        sets = " ".join(str(number + 1) for number in sorted(group.validation))
        rows.append(
            {**group.settings, "trials": len(group.repeats)}
            | _estimates(group, (*SCORES, "seconds"))
            | {"gap": group.gap, "peak_epoch": group.peak_epoch, "validation_sets": sets}
            | _estimates(group, (*F1_SCORES, *held_out_scores(group.monitor)))
            | {"ranked_by": group.monitor.name}
        )
    return rows


def trial_numbers(trials: Sequence[RunRecord], groups: Sequence[Group]) -> Rows:
    """The best first, within each validation set."""
    sets = {trial.record.id: trial.validation + 1 for group in groups for trial in group.validated.values()}
    monitor = shared_monitor(trials)
    return [
        {"run_id": trial.id, "status": trial.status, **trial.swept}
        | {name: trial.metrics.get(name) for name in (*SCORES, "val_loss", "epochs", "kept_epoch", "seconds")}
        | {"cause": trial.cause, "validation_set": sets.get(trial.id), "code_changed": Tag.CODE_CHANGED in trial.tags}
        | {name: trial.metrics.get(name) for name in (*F1_SCORES, *held_out_scores(monitor))}
        | {"monitor": trial.monitor.name, "ranked_by": monitor.name}
        for trial in sorted(ranked(list(trials)), key=lambda trial: sets.get(trial.id, math.inf))
    ]


def _add_findings(page: Page, groups: Sequence[Group], found: Sequence[Effect]) -> None:
    page.heading("Findings")
    first, *others = rankings([group for group in groups if group.validation])
    if others:
        page.text("No group is named the best, since they were not all validated on the same images.")
    else:
        page.text(f"The best by {Scale(first[0].monitor.name).words}: {first[0].name}.")
    for effect in found:
        page.text(finding(effect))
    if not others:
        trial = ranked(first[0].trials, first[0].monitor)[0]
        which = "its best trial" if len(first[0].validation) == 1 else "one of its trials"
        page.text(f"Either of these trains {which}, {trial.name}, again:")
        page.code(f"tsr reproduce {trial.id}\n{trial.tags.get(Tag.COMMAND, '')}")


def _add_rankings(page: Page, groups: Sequence[Group]) -> None:
    validated = [group for group in groups if group.validation]
    scale = Scale(groups[0].monitor.name)
    page.heading("Ranking")
    page.text(
        "Trials that differ only in a seed or the fold form a group. Scores are means, and F1 is macro-F1. The 95% "
        "intervals allow for the seeds, the folds and the sampling of images. Gap = training accuracy − validation "
        f"accuracy. The peak is the median epoch of the best {scale.words}. "
        + ("Test scores play no part in the order." if validated else "Without validation scores, there is no order.")
    )
    for number, (title, members) in enumerate(titled_rankings(groups), 1):
        if title:
            page.text(title)
        page.table(group_table(members))
        if counts := sorted({count for group in members for count in group.values("val_images")}):
            span = f"{counts[0]:,.0f}" + f" to {counts[-1]:,.0f}" * (len(counts) > 1)
            page.text(f"Validation images for each trial: {span}.")
        if drawn := [group for group in members if group.validation]:
            suffix = f"_{number}" * (number > 1)
            page.picture(f"ranking{suffix}", f"{scale.title} of each group", ranking(drawn))
    if validated:
        page.picture("curves", f"Learning curves, and {scale.words} against time", curves_and_time(validated))


def _add_effects(page: Page, found: Sequence[Effect]) -> None:
    if any(effect.comparisons or effect.same_images for effect in found):
        page.heading("Effects")
        page.text(
            f"Differences in {Scale(found[0].monitor.name).words} "
            "between trials that agree in everything else and were validated on "
            "the same images. A difference is clear if its interval excludes zero. The intervals allow for the seeds "
            "and folds that were swept, and for the luck of having these validation images and not others like them. "
            "They hold together at 95% or more, over all comparisons on this page. They take the images as "
            "independent, which frames of one sign are not. Within noise does not mean equal: more seeds narrow the "
            "intervals, down to what the number of images allows."
        )
    for number, effect in enumerate(found, 1):
        if effect.comparisons or effect.same_images:
            page.text(finding(effect))
        if effect.same_images:
            description = f"{Scale(effect.monitor.name).title} by {effect.setting}"
            page.picture(f"effect_{number}", description, effect_plot(effect))
        page.table(comparison_table(effect))


def _across_images(comparisons: Sequence[Comparison]) -> str:
    if not comparisons:
        return (
            "no verdict, since its values were validated on different images, and some images are easier than others. "
            "To compare the models, run tsr evaluate on the same data for each."
        )
    lead = "its values were not all validated on the same images. In the trials that were,"
    if clear := [f"{c.better} is clearly better than {c.worse}" for c in comparisons if c.clear]:
        return f"{lead} {listed(clear, MOST_LISTED)}."
    if any(comparison.clear is False for comparison in comparisons):
        return f"{lead} the differences are within noise."
    if any(comparison.repeats > 1 for comparison in comparisons):
        return f"{lead} there is no verdict, since they have no standard error."
    return f"{lead} a single repeat gives no verdict."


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


def _changed_row(trial: RunRecord, scale: Scale) -> dict[str, object]:
    score = trial.score(scale.metric)
    text = "–" if score is None else scale.text(Estimate(score))
    return {"run": trial.short_id, "trial": trial.name, "status": trial.status, scale.column: text}


def _comparison_row(comparison: Comparison, monitor: Monitor) -> dict[str, object]:
    scale, sides = Scale(monitor.name), ("higher", "lower") if monitor.higher_is_better else ("lower", "higher")
    return {
        sides[0]: comparison.better,
        sides[1]: comparison.worse,
        scale.difference_column: scale.text(comparison.difference, "+"),
        "repeats": comparison.repeats,
        "verdict": VERDICTS[comparison.clear],
    }
