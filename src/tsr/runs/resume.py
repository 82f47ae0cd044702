"""Picking up an interrupted run."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from tsr.config.init_from import find_source
from tsr.config.schema import RunConfig
from tsr.errors import InputError
from tsr.runs.datasets import find_data
from tsr.runs.preflight import fit_to_machine, preflight
from tsr.runs.provenance import Environment, changed_files, environment, parent_of, records_of, refusal
from tsr.runs.saved import try_saved
from tsr.runs.train import train_here
from tsr.tracking.artifacts import ALLOWED_CODE, CONFIG
from tsr.tracking.record import FAILED, KILLED, RUNNING, RunRecord, Tag
from tsr.tracking.run import Run
from tsr.tracking.store import Store
from tsr.trust import resume_command

log = logging.getLogger(__name__)


class Permits(NamedTuple):
    """What the user has allowed a command that takes up stored work."""

    force: bool = False  # to take over what another machine left RUNNING
    changed_code: bool = False
    job_commands: bool = False


def unfinished(store: Store) -> list[RunRecord]:
    """Sweeps and lone runs that did not finish, the newest first, and those that still run last."""
    records = [r for status in (KILLED, FAILED, RUNNING) for r in store.search(f"attributes.status = '{status}'")]
    return sorted((r for r in records if Tag.PARENT not in r.tags), key=lambda r: (r.is_open, -r.started))


def resume_run(store: Store, run: Run, permits: Permits) -> RunRecord:
    if run.record.is_done:
        log.info("it is %s, so there is nothing to resume", run.record.status)
        return run.record
    config = find_source(fit_to_machine(RunConfig.from_yaml(read_start(run, CONFIG), CONFIG)))
    try_saved([config])
    now = environment([config])
    check_code(now, [run, *parent_of(run)], permits)
    (config,) = preflight([find_data(config)])
    store.claim(run, permits.force)
    record_code(run, now, permits)
    return train_here(run, config)


def check_code(
    now: Environment, family: Sequence[Run], permits: Permits, command: str = "", began: list[Environment] | None = None
) -> list[str]:
    """The files that have changed, if that is permitted. `command` is the one to give again, if not `tsr resume`."""
    if changed := changed_files(now, records_of(family) if began is None else began):
        if not permits.changed_code:
            raise refusal(changed, command or resume_command(family[0].record.handle))
        log.warning("going on with changed code: %s.", ", ".join(changed))
    return changed


def record_code(run: Run, now: Environment, permits: Permits) -> None:
    """In the store, where a worker or a Slurm job finds it."""
    if permits.changed_code:
        now.save(run, ALLOWED_CODE)
    if (began := Environment.of(run)) and began.user_code is None and now.user_code:
        began.model_copy(update={"user_code": now.user_code}).save(run)


def read_start(run: Run, name: str) -> bytes:
    if not run.has(name):
        command = run.record.tags.get(Tag.COMMAND, "its command")
        raise InputError(f"{run.record.short_id} ended before it saved its {name}. Start it again: {command}")
    return run.read(name)
