"""Picking up an interrupted sweep."""

import json
import logging

from tsr.config.init_from import find_source
from tsr.config.plan import Plan
from tsr.runs.preflight import fit_to_machine, refind_data, with_working_kernels
from tsr.runs.provenance import Environment, environment, record_upgrade, records_of
from tsr.runs.resume import check_code, read_start, record_code
from tsr.runs.saved import try_saved
from tsr.sweeps.search import possible_configs
from tsr.sweeps.sweep import Sweep, check_launcher
from tsr.tracking.artifacts import ENVIRONMENT, PLAN
from tsr.tracking.run import Run
from tsr.tracking.store import Store

log = logging.getLogger(__name__)


def resume_sweep(
    store: Store, parent: Run, force: bool, allow_changed_code: bool = False, allow_job_commands: bool = False
) -> Sweep:
    plan = Plan.from_json(read_start(parent, PLAN))
    if parent.record.is_done and len(done := [r for r in store.trials(parent.record) if r.is_done]) == plan.size:
        log.info("it is FINISHED, so there is nothing to resume")
        return Sweep(store, parent, plan, done)
    check_launcher(plan, allow_job_commands)
    configs = [find_source(trial.config if plan.on_slurm else fit_to_machine(trial.config)) for trial in plan.trials]
    plan = plan.with_configs(configs)
    try_saved(configs := possible_configs(plan))
    plan = plan.with_configs(with_working_kernels([trial.config for trial in plan.trials]))
    now = environment(configs)
    finished = set() if plan.search else {record.trial for record in store.trials(parent.record) if record.is_done}
    left = environment(config for number, config in enumerate(configs) if number not in finished)
    check_code(left, [parent], allow_changed_code)
    plan = plan.with_configs(refind_data([trial.config for trial in plan.trials]))
    store.claim(parent, force)
    if not parent.has(ENVIRONMENT):  # 0.1.0 saved none, and a later one has not started a trial without it
        is_old = json.loads(parent.read(PLAN))["format"] == 1
        (Environment(versions={"tsr": "0.1.0"}) if is_old else now).save(parent)
    record_code(parent, now, allow_changed_code)
    record_upgrade(parent, records_of([parent]), now)
    sweep = Sweep(store, parent, plan, store.trials(parent.record), force)
    sweep.run()
    return sweep
