"""Picking up an interrupted sweep."""

import json
import logging
from collections.abc import Collection

from tsr.config.init_from import find_source
from tsr.config.plan import Plan
from tsr.errors import InputError
from tsr.runs.preflight import fit_to_machine, refind_data, with_working_kernels
from tsr.runs.provenance import Environment, environment, record_upgrade, records_of
from tsr.runs.resume import Permits, check_code, read_start, record_code
from tsr.runs.saved import try_saved
from tsr.sweeps.search import possible_configs
from tsr.sweeps.start import check_launcher
from tsr.sweeps.sweep import Sweep
from tsr.tracking.artifacts import ENVIRONMENT, PLAN
from tsr.tracking.record import RunRecord
from tsr.tracking.run import Run
from tsr.tracking.store import Store

log = logging.getLogger(__name__)


def resume_sweep(store: Store, parent: Run, permits: Permits) -> Sweep:
    plan = Plan.from_json(stored := read_start(parent, PLAN))
    if is_complete(store, parent.record, plan, trials := store.trials(parent.record)):
        log.info("it is FINISHED, so there is nothing to resume")
        return Sweep(store, parent, plan, trials)
    plan = on_this_machine(plan, permits)
    check_code(code_left(plan, trials), [parent], permits)
    plan = with_its_data(plan)
    take_over(store, parent, stored, plan, permits)
    sweep = Sweep(store, parent, plan, store.trials(parent.record), permits.force)
    sweep.run()
    return sweep


def is_complete(store: Store, sweep: RunRecord, plan: Plan, trials: list[RunRecord]) -> bool:
    """A search may have finished with fewer trials than it planned."""
    has_all = not store.deleted_trials(sweep, trials) if plan.search else len(trials) == plan.size
    return sweep.is_done and has_all and all(record.is_done for record in trials)


def on_this_machine(plan: Plan, permits: Permits) -> Plan:
    """A stored plan, whose launcher and components have been tried here."""
    check_launcher(plan, permits.job_commands)
    configs = [find_source(trial.config if plan.on_slurm else fit_to_machine(trial.config)) for trial in plan.trials]
    try_saved(possible_configs(plan.with_configs(configs)))
    return plan.with_configs(with_working_kernels(configs))


def with_its_data(plan: Plan) -> Plan:
    return plan.with_configs(refind_data([trial.config for trial in plan.trials]))


def code_left(plan: Plan, trials: Collection[RunRecord]) -> Environment:
    """What the trials that have yet to finish would run with."""
    if plan.search:
        return environment(possible_configs(plan))
    finished = {record.trial for record in trials if record.is_done}
    return environment(trial.config for number, trial in plan.numbered.items() if number not in finished)


def take_over(store: Store, parent: Run, stored: bytes, plan: Plan, permits: Permits) -> None:
    """`stored` is the plan's file as this command read it."""
    store.claim(parent, permits.force)
    with parent.truthful():
        if parent.read(PLAN) != stored:
            raise InputError("another command has extended this sweep in the meantime. Give yours again.")
        now = environment(possible_configs(plan))
        if not parent.has(ENVIRONMENT):  # 0.1.0 saved none, and a later one has not started a trial without it
            (Environment(versions={"tsr": "0.1.0"}) if json.loads(stored)["format"] == 1 else now).save(parent)
        record_code(parent, now, permits)
        record_upgrade(parent, records_of([parent]), now)
