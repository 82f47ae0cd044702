"""A metric that a report is asked to rank by, in place of the runs' monitor: its name, direction and noise."""

import csv
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from tsr.analysis.jackknife import standard_error
from tsr.analysis.scores import macro_f1
from tsr.analysis.study import Study
from tsr.errors import InputError, TsrError, suggest
from tsr.inference.predictions import Predictions
from tsr.monitor import Monitor
from tsr.tracking.artifacts import CONFIG
from tsr.tracking.record import FINISHED, RunRecord
from tsr.tracking.run import Run
from tsr.tracking.store import Store

HIGHER_IS_BETTER = {"val_acc": True, "val_f1": True, "val_loss": False, "val_map50": True, "val_map": True}
PREDICTIONS = "val/predictions.npz"
MOST_RESAMPLED = 100  # trials. Of more, one stands for its group: seeds hardly change a standard error


def chosen_monitor(store: Store, trials: Sequence[RunRecord], wanted: str) -> Monitor:
    """`wanted` is like val_f1 or f1. After a colon may follow max or min, for a metric that does not say."""
    name, _, mode = wanted.partition(":")
    if mode not in ("", "max", "min"):
        raise InputError(f"--metric is '{wanted}', but only max or min may follow the colon.")
    name = _logged_name(trials, name)
    logged = [trial for trial in trials if name in trial.metrics]
    _require_one_meaning(logged, name)
    known = {trial.monitor.higher_is_better for trial in logged if trial.monitor.name == name}
    higher = HIGHER_IS_BETTER.get(name, known.pop() if len(known) == 1 else None)
    if higher is None:
        higher = mode == "max" if mode else _own_direction(store, logged[0], name)
    if mode not in ("", (monitor := Monitor(name, higher)).mode):
        raise InputError(f"--metric is '{wanted}', but a {'higher' if higher else 'lower'} {name} is better.")
    return monitor


def with_f1(store: Store, trials: Sequence[RunRecord], wanted: str | None) -> list[RunRecord]:
    """Runs of 0.1.0 logged no macro-F1. It takes two files of each, so it is read only to rank or to fill a gap."""
    lacking = [t for t in trials if t.status == FINISHED and not t.metrics.keys() & {"val_f1", "test_f1"}]
    asked = (wanted or "").partition(":")[0] in ("f1", "val_f1")
    if not asked and len(lacking) == sum(trial.status == FINISHED for trial in trials):
        return list(trials)
    found = {trial.id: _saved_f1(Run(store.client, trial)) for trial in lacking}
    return [replace(t, metrics=t.metrics | found[t.id]) if t.id in found else t for t in trials]


def with_errors(store: Store, study: Study) -> Study:
    """A run logs the standard error of its own monitor. That of another metric comes from its predictions."""
    name, errors = study.monitor.name, {}
    if study.monitor == Monitor():
        return study
    lacking = [
        [t for t in group.trials if name in t.metrics and f"{name}_se" not in t.metrics] for group in study.groups
    ]
    if sum(map(len, lacking)) > MOST_RESAMPLED:
        lacking = [trials[:1] for place, trials in enumerate(lacking) if len(trials) > 1 or place < MOST_RESAMPLED]
    for run in (Run(store.client, trial) for trials in lacking for trial in trials):
        with suppress(InputError):  # a file is gone, or the metric's code is not trusted. Then there is no verdict
            errors[run.id] = {f"{name}_se": _standard_error(run, name.removeprefix("val_"))}
    trials = [replace(trial, metrics=trial.metrics | errors.get(trial.id, {})) for trial in study.trials]
    return replace(study, trials=trials) if errors else study


def _saved_f1(run: Run) -> dict[str, float]:
    """A class has an empty cell if it neither occurs nor was predicted, and macro-F1 leaves it out too."""
    found = {}
    for split in ("val", "test"):
        if f"{split}_acc" in run.record.metrics:
            with suppress(InputError):  # the file is gone
                rows = csv.DictReader(run.read(f"{split}/per_class.csv").decode().splitlines(True))
                found[f"{split}_f1"] = fmean(float(row["f1"]) for row in rows if row["f1"])
    return found


def _standard_error(run: Run, name: str) -> float:
    """As a run would have logged it. Only a metric of the user's takes torch."""
    predictions = Predictions.from_bytes(run.read(PREDICTIONS))
    probabilities, labels, predicted = predictions.probabilities, predictions.labels, predictions.predicted
    if name == "f1":
        return standard_error(lambda rows: macro_f1(labels[rows], predicted[rows]), labels)
    if name == "loss":
        return standard_error(lambda rows: Predictions(probabilities[rows], labels[rows], ()).loss, labels)
    from tsr.config.schema import RunConfig
    from tsr.tasks.classification.metrics import build_metrics, final_scores

    section = RunConfig.from_yaml(run.read(CONFIG), CONFIG).metrics
    metrics = build_metrics({key: spec for key, spec in section.items() if key == name}, probabilities.shape[1])
    return final_scores(predictions, metrics, name)[f"{name}_se"] if metrics else math.nan


def _logged_name(trials: Sequence[RunRecord], wanted: str) -> str:
    names = set().union(*(trial.metrics for trial in trials))
    known = [name for name in names if name.startswith("val_") and not name.endswith("_se") and name != "val_images"]
    for name in (wanted, f"val_{wanted}"):
        if name in known:
            return name
    if not known:
        raise InputError(f"--metric is '{wanted}', but none of these runs has a validation score. Leave it out.")
    split, _, rest = wanted.partition("_")
    if split in ("test", "train"):
        why = (
            "a choice made on test scores makes them too good"
            if split == "test"
            else "training scores reward overfitting"
        )
        raise InputError(
            f"--metric is '{wanted}', but only validation may rank: {why}. {suggest(f'val_{rest}', known)}"
        )
    offer = suggest(wanted if split == "val" else f"val_{wanted}", known)
    raise InputError(f"--metric is '{wanted}', which is not a validation metric of these runs. {offer}")


def _require_one_meaning(trials: Sequence[RunRecord], name: str) -> None:
    key = f"metrics.{name.removeprefix('val_')}"
    if len({frozenset(item for item in t.params.items() if item[0].startswith(f"{key}.")) for t in trials}) > 1:
        raise InputError(f"the runs differ in '{key}', so {name} cannot rank them. Choose another metric.")


def _own_direction(store: Store, trial: RunRecord, name: str) -> bool:
    """Only the torchmetrics metric itself knows, so this takes torch."""
    from tsr.config.schema import RunConfig
    from tsr.tasks.registry import task_of

    try:
        config = RunConfig.from_yaml(store.run(trial.id).read(CONFIG), CONFIG)
        return task_of(config.changed("trainer", monitor=name, monitor_mode=None)).monitor.higher_is_better
    except TsrError as error:
        raise InputError(f"cannot tell if a higher {name} is better. Say --metric {name}:max or {name}:min.") from error
