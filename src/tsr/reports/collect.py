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
from tsr.reports.metric import chosen_monitor, with_errors, with_f1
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
    trials = with_f1(store, [trial for found in members.values() for trial in found], metric)
    by_id = {trial.id: trial for trial in trials}
    members = {id: [by_id[trial.id] for trial in found] for id, found in members.items()}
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


def _plan_of(store: Store, sweep: RunRecord) -> Plan:
    from tsr.config.plan import Plan  # Hydra, which a plain grid's report does without

    return Plan.from_json(Run(store.client, sweep).read(PLAN))


def _search(sweep: RunRecord, plan: Plan, trials: Sequence[RunRecord], monitor: Monitor) -> Search:
    """The plan has a trial for each combination of group options, and a line for each other key."""
    from tsr.config.distributions import distribution_of

    assert plan.search
    space, values = {}, {trial.id: json.loads(trial.tags[Tag.DRAWN]) for trial in trials}
    for key in dict.fromkeys(key for variant in plan.trials for key in variant.swept):
        options = [setting_text(variant.swept.get(key)) for variant in plan.trials]
        space[key] = Dimension(tuple(dict.fromkeys(options)))
        for drawn in values.values():
            drawn[key] = options[drawn["variant"]]
    for line in plan.space:
        written = line.partition("=")[0]
        space[key := written.lstrip("+")] = _dimension(distribution_of(line))
        for drawn in values.values():
            drawn[key] = drawn[written]
    varied = {key: found for key, found in space.items() if len(found.choices) > 1 or found.low < found.high}
    seeds = max(1, len(plan.seeds))
    return Search(sweep, varied, draws_of(trials, values, seeds, monitor), seeds, plan.search.n_trials, monitor)


def _dimension(distribution: Any) -> Dimension:
    if hasattr(distribution, "choices"):
        return Dimension(distribution.choices)
    return Dimension((), distribution.low, distribution.high, distribution.log)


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
            rows = csv.DictReader(run.read(file).decode().splitlines(True))
            sizes = [int(row.get("images") or row["signs"]) for row in rows]  # a detector's classes have signs
            counts |= {f"{split}_images": sum(sizes), f"{split}_{EFFECTIVE_IMAGES}": effective_images(sizes)}
    return counts
