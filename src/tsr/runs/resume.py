"""Picking up an interrupted run or sweep."""

import json
import logging
from collections.abc import Sequence

from tsr.errors import InputError
from tsr.runs.artifacts import ALLOWED_CODE, CONFIG, ENVIRONMENT, PLAN
from tsr.runs.config import RunConfig
from tsr.runs.datasets import find_data
from tsr.runs.finetune import find_source
from tsr.runs.plan import Plan
from tsr.runs.preflight import fit_to_machine, preflight, refind_data
from tsr.runs.provenance import Environment, changed_files, environment, parent_of, record_upgrade, records_of, refusal
from tsr.runs.saved import try_saved
from tsr.runs.search import possible_configs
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


def resume_run(store: Store, run: Run, force: bool, allow_changed_code: bool = False) -> RunRecord:
    if run.record.is_done:
        log.info("it is %s, so there is nothing to resume", run.record.status)
        return run.record
    config = find_source(fit_to_machine(RunConfig.from_yaml(_read_start(run, CONFIG), CONFIG)))
    try_saved([config])
    now = environment([config])
    _check_code(now, [run, *parent_of(run)], allow_changed_code)
    (config,) = preflight([find_data(config)])
    store.claim(run, force)
    _record_code(run, now, allow_changed_code)
    return train_here(run, config)


def resume_sweep(
    store: Store, parent: Run, force: bool, allow_changed_code: bool = False, allow_job_commands: bool = False
) -> Sweep:
    plan = Plan.from_json(_read_start(parent, PLAN))
    if parent.record.is_done and len(done := [r for r in store.trials(parent.record) if r.is_done]) == plan.size:
        log.info("it is FINISHED, so there is nothing to resume")
        return Sweep(store, parent, plan, done)
    check_launcher(plan, allow_job_commands)
    configs = [find_source(trial.config if plan.on_slurm else fit_to_machine(trial.config)) for trial in plan.trials]
    plan = plan.with_configs(configs)
    try_saved(configs := possible_configs(plan))
    now = environment(configs)
    finished = set() if plan.search else {record.trial for record in store.trials(parent.record) if record.is_done}
    left = environment(config for number, config in enumerate(configs) if number not in finished)
    _check_code(left, [parent], allow_changed_code)
    plan = plan.with_configs(refind_data([trial.config for trial in plan.trials]))
    store.claim(parent, force)
    if not parent.has(ENVIRONMENT):  # 0.1.0 saved none, and a later one has not started a trial without it
        is_old = json.loads(parent.read(PLAN))["format"] == 1
        (Environment(versions={"tsr": "0.1.0"}) if is_old else now).save(parent)
    _record_code(parent, now, allow_changed_code)
    record_upgrade(parent, records_of([parent]), now)
    sweep = Sweep(store, parent, plan, store.trials(parent.record), force)
    sweep.run()
    return sweep


def _check_code(now: Environment, family: Sequence[Run], allowed: bool) -> None:
    if changed := changed_files(now, records_of(family)):
        if not allowed:
            raise refusal(changed, family[0])
        log.warning("going on with changed code: %s.", ", ".join(changed))


def _record_code(run: Run, now: Environment, allowed: bool) -> None:
    """In the store, where a worker or a Slurm job finds it."""
    if allowed:
        now.save(run, ALLOWED_CODE)
    if (began := Environment.of(run)) and began.user_code is None and now.user_code:
        began.model_copy(update={"user_code": now.user_code}).save(run)


def _read_start(run: Run, name: str) -> bytes:
    if not run.has(name):
        command = run.record.tags.get(Tag.COMMAND, "its command")
        raise InputError(f"{run.record.short_id} ended before it saved its {name}. Start it again: {command}")
    return run.read(name)
