"""Checking a plan, and starting its sweep."""

import logging
from collections.abc import Sequence

from tsr.config.hydra_node import require_slurm
from tsr.config.plan import Plan
from tsr.config.schema import RunConfig
from tsr.errors import InputError
from tsr.processes import usable_cores
from tsr.runs.preflight import check, choose_hardware, rule_out_bf16
from tsr.runs.provenance import record_sweep
from tsr.sweeps.launchers.capacity import capacity
from tsr.sweeps.launchers.fork_server import expect_workers
from tsr.sweeps.launchers.job_commands import require_consent
from tsr.sweeps.search import Search, possible_configs
from tsr.sweeps.sweep import Sweep
from tsr.tasks.registry import task_of
from tsr.tracking.artifacts import PLAN
from tsr.tracking.record import SWEEP, Tag
from tsr.tracking.store import open_store

log = logging.getLogger(__name__)


def start_sweep(plan: Plan, command: str) -> Sweep:
    """Check every trial, and only then create the sweep."""
    check_launcher(plan, consent=True)
    corners = [trial.config for trial in Search(plan, plan.search).corners()] if plan.search else []
    configs = check([*(trial.config for trial in plan.trials), *corners])
    require_comparable(configs, is_search=bool(plan.search))
    plan = plan.with_configs(with_hardware(plan, configs)[: len(plan.trials)])
    store = open_store(create=True)
    synthetic = all(config.data.is_synthetic for config in configs)
    tags = {Tag.COMMAND: command} | ({Tag.SYNTHETIC: "true"} if synthetic else {})
    name = plan.given_name or plan.name + " (synthetic)" * synthetic
    parent = store.create(name, SWEEP, tags, {PLAN: plan.to_json()})
    record_sweep(parent, possible_configs(plan))
    log.info("sweep %s: %s", parent.id, parent.record.name)
    return Sweep(store, parent, plan, [])


def with_hardware(plan: Plan, configs: Sequence[RunConfig]) -> list[RunConfig]:
    if plan.on_slurm:  # the rest is chosen on the node that trains
        return rule_out_bf16(configs)
    return choose_hardware(configs, usable_cores() // capacity(plan, configs, plan.size).workers)


def require_comparable(configs: Sequence[RunConfig], is_search: bool) -> None:
    if len(monitors := {task_of(config).monitor for config in configs}) > 1 and is_search:
        raise InputError("a search needs one score to improve, so its trials cannot differ in 'trainer.monitor'.")
    for name in (monitor.name.removeprefix("val_") for monitor in monitors):
        if len({repr(config.metrics[name]) for config in configs if config.metrics.get(name)}) > 1:
            raise InputError(
                f"the trials differ in 'metrics.{name}', which ranks them. Give each form of the metric its own name."
            )


def check_launcher(plan: Plan, consent: bool) -> None:
    """With `consent`, the plan's jobs may run the commands in its settings."""
    if plan.on_slurm:
        require_slurm()
        from tsr.sweeps.launchers.slurm import check_cluster

        require_consent(plan.launcher_settings, consent)
        check_cluster(plan.launcher_settings)
    else:
        expect_workers()
