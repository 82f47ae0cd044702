"""Picking up an interrupted run or sweep."""

import logging

from tsr.errors import InputError
from tsr.runs.artifacts import CONFIG, PLAN
from tsr.runs.config import RunConfig
from tsr.runs.datasets import find_data
from tsr.runs.plan import Plan
from tsr.runs.preflight import fit_to_machine, preflight, refind_data
from tsr.runs.rehearsal import try_components
from tsr.runs.sweep import Sweep, check_launcher
from tsr.runs.train import train_here
from tsr.tracking.record import FAILED, KILLED, RUNNING, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import Store

log = logging.getLogger(__name__)


def unfinished(store: Store) -> list[RunRecord]:
    """Sweeps and lone runs that did not finish, the newest first, and those that still run last."""
    records = [r for status in (KILLED, FAILED, RUNNING) for r in store.search(f"attributes.status = '{status}'")]
    return sorted((r for r in records if Tag.PARENT not in r.tags), key=lambda r: (r.is_open, -r.started))


def resume_run(store: Store, run: Run, force: bool) -> RunRecord:
    if run.record.is_done:
        log.info("it is %s, so there is nothing to resume", run.record.status)
        return run.record
    config = RunConfig.from_yaml(_read_start(run, CONFIG), CONFIG)
    (config,) = preflight([find_data(fit_to_machine(config))])
    store.claim(run, force)
    return train_here(run, config)


def resume_sweep(store: Store, parent: Run, force: bool) -> Sweep:
    plan = Plan.from_json(_read_start(parent, PLAN))
    if parent.record.is_done and len(done := [r for r in store.trials(parent.record) if r.is_done]) == plan.size:
        log.info("it is FINISHED, so there is nothing to resume")
        return Sweep(store, parent, plan, done)
    check_launcher(plan)
    configs = [trial.config if plan.on_slurm else fit_to_machine(trial.config) for trial in plan.trials]
    for config in configs:
        try_components(config)
    plan = plan.with_configs(refind_data(configs))
    store.claim(parent, force)
    sweep = Sweep(store, parent, plan, store.trials(parent.record), force)
    sweep.run()
    return sweep


def _read_start(run: Run, name: str) -> bytes:
    if not run.has(name):
        command = run.record.tags.get(Tag.COMMAND, "its command")
        raise InputError(f"{run.record.short_id} ended before it saved its {name}. Start it again: {command}")
    return run.read(name)
