"""The page of `tsr report`."""

from tsr.analysis.study import Study
from tsr.analysis.tables import Rows
from tsr.errors import listed
from tsr.figures.advice import advice, training_again
from tsr.figures.findings import findings
from tsr.figures.learning_curve import add_learning_curves
from tsr.figures.page import Page
from tsr.figures.remarks import remarks, tally, users_notes
from tsr.figures.report_tables import (
    comparison_table,
    copy_table,
    follower_table,
    group_table,
    run_row,
    titled_rankings,
)
from tsr.figures.scales import Scale
from tsr.figures.search import add_search
from tsr.figures.sweep_plots import curves_and_time, effect_plot, ranking
from tsr.tracking.record import FINISHED, PRUNED, Tag

MOST_DRAWN = 6  # rankings


def report_page(study: Study) -> Page:
    page = Page(_title(study))
    _add_sources(page, study)
    for remark in remarks(study):
        page.text(remark)
    _add_findings(page, study)
    if notes := users_notes(study):
        page.heading("Notes")
        for about, note in notes:
            page.text(about)
            page.code(note)
    for number, search in enumerate(study.searches, 1):
        add_search(page, search, f"_{number}" * (len(study.named) > 1))
    add_learning_curves(page, study)
    if study.groups:
        _add_rankings(page, study)
    _add_effects(page, study)
    _add_uncounted(page, study)
    return page


def _title(study: Study) -> str:
    first, *others = study.named
    if others:
        return f"Comparison of {listed([record.tags.get(Tag.NAME, record.short_id) for record in study.named])}"
    return f"{first.kind_name.capitalize()} {first.short_id}: {first.name}"


def _add_sources(page: Page, study: Study) -> None:
    rows = []
    for record in study.named:
        members = [trial for trial in study.trials if trial.tags.get(Tag.PARENT) == record.id]
        trials = tally(members, len(study.deleted.get(record.id, ()))) if record.is_sweep else "–"
        kind = record.kind_name
        rows.append({"id": record.short_id, "kind": kind, "name": record.name, "status": record.status.lower()})
        rows[-1] |= {"trials": trials} if study.sweeps else {}
    if len(rows) > 1:
        page.table(rows)
    else:
        page.text(f"The {kind} is {rows[0]['status']}." + f" Trials: {trials}." * bool(study.sweeps))
    page.code("\n".join(record.tags.get(Tag.COMMAND, "") for record in study.named))
    if synthetic := [record for record in study.trials if Tag.SYNTHETIC in record.tags]:
        whose = "The signs" if len(synthetic) == len(study.trials) else "Some runs' signs"
        page.text(f"{whose} are synthetic, so the scores say nothing about real ones.")


def _add_findings(page: Page, study: Study) -> None:
    if sentences := findings(study):
        page.heading("Findings")
        for sentence in sentences:
            page.text(sentence)
    if steps := [*advice(study), *filter(None, [training_again(study)])]:
        page.heading("Next steps")
        for sentences, commands in steps:
            for sentence in sentences:
                page.text(sentence)
            if commands:
                page.code("\n".join(commands))


def _add_rankings(page: Page, study: Study) -> None:
    scale, validated = Scale(study.monitor.name), study.validated
    page.heading("Ranking")
    has_accuracy = not any(trial.map_scores for trial in study.counted)
    page.text(
        "Trials that differ only in a seed or the fold form a group. Scores are means. The 95% intervals allow for the "
        "seeds, the folds and the sampling of images. "
        + "F1 is macro-F1. Gap = training accuracy − validation accuracy. " * has_accuracy
        + f"The peak is the median epoch of the best {scale.words}. "
        + ("Test scores play no part in the order." if validated else "Without validation scores, there is no order.")
    )
    for number, (title, members) in enumerate(titled_rankings(study.groups), 1):
        if title:
            page.text(title)
        page.table(_unbroken(group_table(members)))
        if counts := sorted({count for group in members for count in group.values("val_images")}):
            span = f"{counts[0]:,.0f}" + f" to {counts[-1]:,.0f}" * (len(counts) > 1)
            page.text(f"Validation images for each trial: {span}.")
        drawn = [group for group in members if group.validation]
        if drawn and number <= MOST_DRAWN and (len(drawn) > 1 or len(drawn[0].counted) > 1):
            page.picture("ranking" + f"_{number}" * (number > 1), f"{scale.title} of each group", ranking(drawn))
    if validated:
        page.picture("curves", f"{scale.title} by epoch, and against time", curves_and_time(validated))
    if followers := follower_table(study):
        page.text("These keys differ too, as the settings above bring them along:")
        page.table(followers)


def _unbroken(rows: Rows) -> Rows:
    """A heading like "val F1 %" stays on one line. The Markdown gets plain spaces back."""
    names = {key: key.replace(" ", "\N{NO-BREAK SPACE}") if key.endswith(" %") else key for key in rows[0]}
    return [{names[key]: cell for key, cell in row.items()} for row in rows]


def _add_effects(page: Page, study: Study) -> None:
    if not (compared := [effect for effect in study.effects if effect.comparisons]):
        return
    page.heading("Effects")
    page.text(
        f"Differences in {Scale(study.monitor.name).words} between trials that agree in everything else and were "
        "validated on the same images. A difference is clear if its interval excludes zero. The intervals allow for "
        "the seeds and folds that were swept, and for the luck of having these validation images and not others like "
        "them. They hold together at 95% or more, over all comparisons in this section. They take the images as "
        "independent, which frames of one sign are not. Within noise does not mean equal: more seeds narrow the "
        "intervals, down to what the number of images allows."
    )
    for number, effect in enumerate(compared, 1):
        page.subheading(effect.title if effect.keys else f"The leading configs{effect.where}")
        if effect.same_images and effect.averaged:  # or it would repeat the ranking's
            description = f"{Scale(effect.monitor.name).title} by {effect.title}"
            page.picture(f"effect_{number}", description, effect_plot(effect))
        page.table(comparison_table(effect))


def _add_uncounted(page: Page, study: Study) -> None:
    scale = Scale(study.monitor.name)
    changed = [run_row(trial, scale) for trial in study.trials if Tag.CODE_CHANGED in trial.tags]
    unfinished = sorted((t for t in study.trials if t.status != FINISHED), key=lambda trial: trial.status == PRUNED)
    sections = {
        "Runs that repeat another": copy_table(study),
        "Trials with changed code": changed,
        "Configs that lack seeds": [run_row(trial, scale) for trial in study.short_of_seeds],
        "Trials that did not finish": [
            {"run": trial.short_id, "trial": trial.name, "status": trial.status, "cause": trial.cause}
            for trial in unfinished
        ],
    }
    for heading, rows in sections.items():
        if rows:
            page.heading(heading)
            page.table(rows)
