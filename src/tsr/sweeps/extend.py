"""Adding to a sweep. Once the larger plan is saved, the sweep is like any other that has trials left."""

import logging
import re
from collections.abc import Sequence

from tsr.config.compose import Composer
from tsr.config.extension import extended, without
from tsr.config.plan import Plan
from tsr.errors import InputError
from tsr.interrupts import uninterrupted
from tsr.runs.data_record import record_datasets
from tsr.runs.preflight import check
from tsr.runs.provenance import Environment
from tsr.runs.resume import Permits, check_code, read_start
from tsr.sweeps.resume import code_left, is_complete, on_this_machine, take_over, with_its_data
from tsr.sweeps.start import check_launcher, require_comparable, with_hardware
from tsr.sweeps.sweep import Sweep
from tsr.tracking.artifacts import PLAN
from tsr.tracking.names import Name
from tsr.tracking.record import Tag
from tsr.tracking.run import Run
from tsr.tracking.store import MAX_NAME, Store
from tsr.trust import trusted

log = logging.getLogger(__name__)
MAX_COMMANDS = 7000  # characters. MLflow takes 8,000 in a tag


def extend_sweep(
    store: Store, parent: Run, overrides: Sequence[str], name: Name | None, command: str, permits: Permits
) -> Sweep:
    whole = Plan.from_json(stored := read_start(parent, PLAN))
    trials = store.trials(parent.record)
    store.require_idle(parent, permits.force)
    if name and not overrides:
        store.rename(parent, name)
        return Sweep(store, parent, whole, trials)
    saved = without(whole, [line for line in overrides if line.startswith("~")])
    dropped = whole.numbered.keys() - saved.numbered.keys()
    if in_the_way := [record.short_id for record in trials if record.trial in dropped]:
        raise InputError(f"trials have that value. Delete them first: tsr delete {' '.join(in_the_way)}")
    composer = _composer(parent, saved)
    earlier = with_its_data(on_this_machine(saved, permits))
    plan = extended(earlier, composer, [line for line in overrides if not line.startswith("~")])
    if name:
        store.rename(parent, name)
    if plan.size == saved.size and is_complete(store, parent.record, whole, trials):
        log.info("it lacks none of that, so there is nothing to train")
        return Sweep(store, parent, saved, trials)
    if plan.launcher_settings != saved.launcher_settings:
        check_launcher(plan, consent=True)
    old, new = [t.config for t in earlier.trials], [t.config for t in plan.trials[len(saved.trials) :]]
    if new:
        new = with_hardware(plan, check(new))
        require_comparable([*old, *new], is_search=False)
    plan = plan.with_configs([*old, *new])
    left, began = code_left(plan, trials), Environment.of(parent)
    if began and began.user_code is not None:  # a new value may bring new files
        began = began.model_copy(update={"user_code": (left.user_code or {}) | began.user_code})
    check_code(left, [parent], permits, command, [began] if began else [])
    with uninterrupted():
        take_over(store, parent, stored, plan, permits)
        with parent.truthful():
            if began and began.user_code is not None:
                began.save(parent)
            parent.save(PLAN, plan.with_configs([*(trial.config for trial in saved.trials), *new]).to_json())
            record_datasets(parent, new)
            _retag(parent, saved, plan, command)
    sweep = Sweep(store, parent, plan, store.trials(parent.record), permits.force)
    sweep.run()
    return sweep


def _composer(parent: Run, plan: Plan) -> Composer:
    """Without the user's folder, a grid's new trials would silently miss the interpolations in it."""
    folder = re.search(
        r" (--config-dir|--config-path|-cd|-cp)[ =]('[^']*'|\S+)", parent.record.tags.get(Tag.COMMAND, "")
    )
    if folder and not (trusted().folders or plan.search):
        raise InputError(f"this sweep has configs of your own. Name their folder again: --config-dir {folder[2]}")
    return Composer(trusted().folders, None if plan.search else plan.trials[0].config_name)


def _retag(parent: Run, before: Plan, after: Plan, command: str) -> None:
    """Its commands so far, and its name, unless the user has chosen that."""
    tags: dict[str, object] = {}
    record = parent.record
    commands = record.tags.get(Tag.COMMAND, "").split("\n")
    if command not in commands and len(text := "\n".join([*commands, command])) <= MAX_COMMANDS:
        tags[Tag.COMMAND] = text
    synthetic = all(trial.config.data.is_synthetic for trial in after.trials)
    if Tag.NAME not in record.tags and record.name in (before.name, f"{before.name} (synthetic)"):
        tags[Tag.RUN_NAME] = (after.name + " (synthetic)" * synthetic)[:MAX_NAME]
    parent.log(tags=tags)
    if Tag.SYNTHETIC in record.tags and not synthetic:
        parent.untag(Tag.SYNTHETIC)
