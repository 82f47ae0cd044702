"""Reading all that a report needs from the store."""

import csv
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tsr.analysis.sampling import EFFECTIVE_IMAGES, effective_images
from tsr.analysis.search import Dimension, Search, draws_of
from tsr.analysis.study import Study
from tsr.monitor import Monitor
from tsr.reports.metric import chosen_monitor, with_errors
from tsr.tracking.artifacts import CLASS_COUNTS, PLAN
from tsr.tracking.curves import curves
from tsr.tracking.record import FINISHED, RunRecord, Tag, setting_text, shared_monitor
from tsr.tracking.run import Run
from tsr.tracking.store import Store

if TYPE_CHECKING:
    from tsr.config.plan import Plan

COUNTED_IN = {"train": CLASS_COUNTS, "val": "val/per_class.csv", "test": "test/per_class.csv"}


def collect(store: Store, asked: Sequence[RunRecord], metric: str | None = None) -> Study:
    """The study of these sweeps and runs."""
    sweeps = {record.id: record for record in asked if record.is_sweep}
    named = {record.id: record for record in asked if record.tags.get(Tag.PARENT) not in sweeps}
    ids = [record.id for record in asked]
    twice = {record.id: record for record in asked if ids.count(record.id) > 1 or record.id not in named}
    members = {id: store.trials(record) if record.is_sweep else [record] for id, record in named.items()}
    trials = [trial for found in members.values() for trial in found]
    monitor = chosen_monitor(store, trials, metric) if metric is not None else shared_monitor(trials)
    deleted = {id: numbers for id, sweep in sweeps.items() if (numbers := store.deleted_trials(sweep, members[id]))}
    searched = [id for id in sweeps if any(Tag.DRAWN in trial.tags for trial in members[id])]
    plans = {id: _plan_of(store, sweeps[id]) for id in {*searched, *deleted}}
    study = Study(
        list(named.values()),
        _with_counts(store, trials, monitor),
        monitor,
        curves(store.client, [trial.id for trial in trials if trial.status == FINISHED], f"epoch/{monitor.name}"),
        [_search(sweeps[id], plans[id], members[id], monitor) for id in searched],
        deleted,
        {id: {*plan.seeds, *(trial.config.seed for trial in plan.trials)} for id, plan in plans.items()},
        list(twice.values()),
        _defaults() if len(named) > 1 else {},
    )
    return with_errors(store, study)


def _plan_of(store: Store, sweep: RunRecord) -> "Plan":
    from tsr.config.plan import Plan  # Hydra, which a plain grid's report does without

    return Plan.from_json(Run(store.client, sweep).read(PLAN))


def _search(sweep: RunRecord, plan: "Plan", trials: Sequence[RunRecord], monitor: Monitor) -> Search:
    from tsr.config.distributions import distribution_of

    ranges: dict[str, Any] = {line.partition("=")[0]: distribution_of(line) for line in plan.space}
    options = dict.fromkeys(key for variant in plan.trials for key in variant.swept)
    values = {}
    for trial in trials:
        drawn, swept = json.loads(trial.tags[Tag.DRAWN]), trial.swept
        values[trial.id] = {key: setting_text(swept.get(key)) for key in options}
        values[trial.id] |= {key.lstrip("+"): drawn[key] for key in ranges}
    space = {
        key: Dimension(tuple(dict.fromkeys(setting_text(v.swept.get(key)) for v in plan.trials))) for key in options
    }
    for key, found in ranges.items():
        is_choice = hasattr(found, "choices")
        space[key.lstrip("+")] = (
            Dimension(found.choices) if is_choice else Dimension((), found.low, found.high, found.log)
        )
    space = {
        key: dimension
        for key, dimension in space.items()
        if len(dimension.choices) > 1 or dimension.low < dimension.high
    }
    seeds = max(1, len(plan.seeds))
    return Search(
        sweep,
        space,
        draws_of(trials, values, seeds, monitor),
        seeds,
        plan.search.n_trials if plan.search else 0,
        monitor,
    )


def _defaults() -> dict[str, str]:
    """The params of a config that sets nothing: what a run did before a key existed."""
    from tsr.config.schema import GROUPS, DataConfig, RunConfig

    choices = dict.fromkeys(GROUPS, "none") | {"loss": "cross_entropy"}
    params = RunConfig(choices=choices, data=DataConfig(), model={}, optimizer={}).params()  # type: ignore[arg-type]
    return {key: str(value) for key, value in params.items() if not key.startswith("loss.") or key == "loss._target_"}


def _with_counts(store: Store, trials: Sequence[RunRecord], monitor: Monitor) -> list[RunRecord]:
    """With the counts of images that they did not log: the effective ones if needed, and for runs of 0.1.0, all."""
    counts: dict[str, dict[str, float]] = {}
    found = []
    for trial in trials:
        if trial.status == FINISHED:
            if (data := trial.tags.get(Tag.DATA, trial.id)) not in counts:
                counts[data] = _image_counts(Run(store.client, trial), effective=monitor != Monitor())
            trial = replace(trial, metrics=counts[data] | trial.metrics)
        found.append(trial)
    return found


def _image_counts(run: Run, effective: bool) -> dict[str, float]:
    counts: dict[str, float] = {}
    for split, file in COUNTED_IN.items():
        if (effective or f"{split}_images" not in run.record.metrics) and run.has(file):
            sizes = [int(row["images"]) for row in csv.DictReader(run.read(file).decode().splitlines(True))]
            counts |= {f"{split}_images": sum(sizes), f"{split}_{EFFECTIVE_IMAGES}": effective_images(sizes)}
    return counts
