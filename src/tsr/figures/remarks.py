"""What the reader of a report should know before its findings: what was counted, and what was not."""

from collections import Counter
from collections.abc import Sequence

from tsr.analysis.groups import FOLDS
from tsr.analysis.settings import DATA_VERSION, DEFAULT, FOLD, circumstances
from tsr.analysis.study import Study
from tsr.errors import counted, listed
from tsr.figures.scales import Scale
from tsr.tracking.description import notes_of
from tsr.tracking.record import F1_SCORES, SCORES, RunRecord, Tag, held_out_scores, shared_monitor

MOST_LISTED = 8


def tally(trials: Sequence[RunRecord], deleted: int = 0) -> str:
    counts = Counter(trial.status.lower() for trial in trials) + Counter(deleted=deleted)
    return ", ".join(f"{count:,} {status}" for status, count in counts.most_common()) or "none"


def remarks(study: Study) -> list[str]:
    return [*_on_ranking(study), *_on_deleted(study), *_on_runs(study), *_on_gaps(study), *_on_settings(study)]


def users_notes(study: Study) -> list[tuple[str, str]]:
    """What was written in the MLflow UI, each with a phrase that says on what."""
    return [
        (f"Note on {record.kind_name} {_label(record)}:", note)
        for record in [*study.sweeps, *study.trials]
        if (note := notes_of(record))
    ]


def _on_ranking(study: Study) -> list[str]:
    monitor = study.monitor
    if not study.validated:
        return []
    order = f"where {'higher' if monitor.higher_is_better else 'lower'} is better"
    lead = f"This report ranks by {Scale(monitor.name).words} ({monitor.name}), {order}."
    if monitor == shared_monitor(study.trials):
        if all(trial.monitor == monitor for trial in study.counted):
            return [lead]
        return [f"{lead} That is the default, since the runs do not all have the same trainer.monitor."]
    own = sorted({t.monitor.name for t in study.counted if t.params.get("trainer.keep") != "last"} - {monitor.name})
    kept = f" The runs kept the weights of their best {' or '.join(own)}, and those were scored." * bool(own)
    return [lead + kept]


def _on_deleted(study: Study) -> list[str]:
    return [
        f"{counted(len(numbers), 'trial')} of sweep {sweep.reference} {'was' if len(numbers) == 1 else 'were'} "
        "deleted. This report covers the rest, so it is too hopeful if trials were deleted for their low scores."
        for sweep in study.sweeps
        if (numbers := study.deleted.get(sweep.id))
    ]


def _on_runs(study: Study) -> list[str]:
    metric, changed = study.monitor.name, [trial for trial in study.trials if Tag.CODE_CHANGED in trial.tags]
    scored = [trial for trial in study.counted if "val_acc" in trial.metrics or metric in trial.metrics]
    cases = {
        "Left out, since they have not finished": [trial for trial in study.trials if not trial.is_done],
        "Left out of all means, rankings and verdicts, since they ran with changed code of yours": changed,
        "Resumed after an upgrade of tsr or other packages, and counted with the rest": [
            trial for trial in study.trials if Tag.UPGRADED in trial.tags and Tag.CODE_CHANGED not in trial.tags
        ],
        f"Not ranked or compared, since their {metric} is not finite": [
            trial for trial in scored if metric in trial.metrics and trial.score(metric) is None
        ],
        f"Not ranked or compared, since they did not log {metric}": [t for t in scored if metric not in t.metrics],
        "Not ranked or compared, since their config lacks some of its search's seeds": study.short_of_seeds,
        "Named more than once, or also through its sweep, and counted once": study.named_twice,
        "Not counted as repeats, since an earlier run has the same config and seed": [
            copy for group in study.groups for copy, _ in group.copies
        ],
    }
    return [f"{case}: {listed(list(map(_label, runs)), MOST_LISTED)}." for case, runs in cases.items() if runs]


def _on_gaps(study: Study) -> list[str]:
    partial = [
        name
        for name in dict.fromkeys([*SCORES, *F1_SCORES[1:], *held_out_scores(study.monitor)])
        if any(len({t.record.score(name) is None for t in group.counted.values()}) > 1 for group in study.groups)
    ]
    remark = f"A group has no mean of {' or '.join(partial)} where only some of its trials have one. See trials.csv."
    return [remark] if partial else []


def _on_settings(study: Study) -> list[str]:
    found = []
    settings = {item for group in study.groups for item in group.settings.items()}
    keys = {key for key, _ in settings}
    if differences := circumstances(study.counted, keys):
        named = "; ".join(f"{key} ({listed(values)})" for key, values in differences.items())
        found.append(
            f"The runs also differ in {named}. That can move a score as another seed does, and is no setting here."
        )
    if (FOLD, FOLDS) in settings:
        found.append(f"Trials with {FOLD}=null are judged apart from the folds, since their split is not one of them.")
    if DATA_VERSION in keys:
        found.append(f"Runs with the same data settings had different images. '{DATA_VERSION}' tells them apart.")
    if len(study.named) > 1 and (marked := sorted(key for key, value in settings if value == DEFAULT and "." in key)):
        found.append(f"In {listed(marked)}, '{DEFAULT}' is the value that a run's own options bring.")
    return found


def _label(record: RunRecord) -> str:
    return f"{record.name} ({record.short_id})"
