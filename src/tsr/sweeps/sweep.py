"""A sweep: a parent run, and a child for each trial.

A new sweep and a resumed one take the same path: run each trial that has not finished.
"""

import json
import logging
from contextlib import suppress

import torch

from tsr.config.hydra_node import require_slurm
from tsr.config.plan import Plan, Trial
from tsr.config.schema import RunConfig
from tsr.errors import InputError, TsrError
from tsr.interrupts import on_interrupt
from tsr.processes import usable_cores
from tsr.progress import Bar
from tsr.runs.datasets import load_splits
from tsr.runs.preflight import check, choose_hardware, fit_to_machine, rule_out_bf16
from tsr.runs.provenance import record_sweep
from tsr.runs.train import is_synthetic, save_results, start_run
from tsr.sweeps.launchers.base import Launcher
from tsr.sweeps.launchers.job_commands import require_consent
from tsr.sweeps.launchers.local import LocalLauncher, most_at_once
from tsr.sweeps.search import Search, possible_configs
from tsr.tasks.registry import task_of
from tsr.tracking.artifacts import CONFIG, MODEL, PLAN
from tsr.tracking.record import (
    DELETED,
    FAILED,
    FINISHED,
    SWEEP,
    RunRecord,
    Tag,
    comparable,
    leader,
    ranked,
    shared_monitor,
)
from tsr.tracking.run import DeletedError, Run
from tsr.tracking.store import Store, open_store
from tsr.training.hardware import set_up_process

log = logging.getLogger(__name__)


def start_sweep(plan: Plan, command: str) -> "Sweep":
    """Check every trial, and only then create the sweep."""
    check_launcher(plan, consent=True)
    corners = [trial.config for trial in Search(plan, plan.search).corners()] if plan.search else []
    configs = check([*(trial.config for trial in plan.trials), *corners])
    _require_comparable(configs, is_search=bool(plan.search))
    if plan.on_slurm:  # the rest is chosen on the node that trains
        configs = rule_out_bf16(configs)
    else:
        at_once = most_at_once(configs, plan.size, plan.launcher_settings["n_jobs"])
        configs = choose_hardware(configs, usable_cores() // at_once)
    plan = plan.with_configs(configs[: len(plan.trials)])
    store = open_store(create=True)
    synthetic = all(map(is_synthetic, configs))
    tags = {Tag.COMMAND: command} | ({Tag.SYNTHETIC: "true"} if synthetic else {})
    parent = store.create(plan.name + " (synthetic)" * synthetic, SWEEP, tags, {PLAN: plan.to_json()})
    record_sweep(parent, possible_configs(plan))
    log.info("sweep %s: %s", parent.id, parent.record.name)
    return Sweep(store, parent, plan, [])


def _require_comparable(configs: list[RunConfig], is_search: bool) -> None:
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


class Sweep:
    def __init__(self, store: Store, parent: Run, plan: Plan, trials: list[RunRecord], force: bool = False) -> None:
        self.store, self.parent, self.plan, self.force = store, parent, plan, force
        self.records = {record.trial: record for record in trials}
        self.search = Search(plan, plan.search, len(self.records)) if plan.search else None

    @property
    def configs(self) -> list[RunConfig]:
        return [trial.config for trial in self.plan.trials]

    @property
    def ranking(self) -> list[RunRecord]:
        return ranked(list(self.records.values()))

    def run(self) -> RunRecord:
        """Run the trials that are not done, and close the parent."""
        with self.parent.truthful():
            launcher = self._launcher()
            adopted = self._adopt(launcher)
            done = {number for number, record in self.records.items() if record.is_done}
            for number in done:
                self._learn_from(Run(self.store.client, self.records[number]))
            if len(done) < self.plan.size:
                self._run_trials(launcher, sorted(set(range(self.plan.size)) - done - adopted))
            self._close()
        return self.parent.record

    def _launcher(self) -> Launcher:
        if self.plan.on_slurm:
            from tsr.sweeps.launchers.slurm import SlurmLauncher

            return SlurmLauncher(self.plan)
        left = self.plan.size - sum(record.is_done for record in self.records.values())
        return LocalLauncher(self.store.uri, most_at_once(self.configs, left, self.plan.launcher_settings["n_jobs"]))

    def _adopt(self, launcher: Launcher) -> set[int]:
        """The trials that are still under way. The other open ones may have finished since they were listed."""
        adopted = set()
        for run in [Run(self.store.client, record) for record in self.records.values() if record.is_open]:
            if launcher.adopt(run):
                adopted.add(run.record.trial)
            else:
                self.records[run.record.trial] = run.refresh()
        return adopted

    def _run_trials(self, launcher: Launcher, waiting: list[int]) -> None:
        size, ended = self.plan.size, self.plan.size - len(waiting) - launcher.busy
        under_way = f"; {launcher.busy} of them under way already" if launcher.busy else ""
        log.info("%d of %d trials to run, %d at once%s", size - ended, size, launcher.slots, under_way)
        try:
            with on_interrupt(launcher.stop), Bar("sweep", size, ended) as bar:
                while waiting or launcher.busy:
                    deleted = []
                    while waiting and launcher.has_room:
                        run, trial = self._prepare(waiting.pop(0))
                        try:
                            self._launch(launcher, run, trial)
                        except DeletedError:
                            deleted.append(run)
                    for run in [*deleted, *launcher.wait()]:
                        ended += 1
                        self._learn_from(run)
                        _announce(run.record, f"[{ended}/{size}]")
                    bar.update(ended + launcher.progress, f"{ended} of {size} trials")
        finally:
            with suppress(TsrError):
                launcher.close()

    def _prepare(self, number: int) -> tuple[Run, Trial]:
        record = self.records.get(number)
        tags: dict[Tag, object] = {Tag.TRIAL: number}
        if self.search:
            drawn = json.loads(record.tags[Tag.DRAWN]) if record else self.search.draw(number)
            trial, tags[Tag.DRAWN] = self.search.trial(drawn), json.dumps(drawn)
            config = trial.config.changed("data", fingerprint=load_splits(trial.config.data).fingerprint)
            trial = trial.model_copy(update={"config": config})
        else:
            trial = self.plan.trials[number]
            config = trial.config
        tags |= {Tag.SWEPT: json.dumps(trial.swept), Tag.COMMAND: trial.command()}
        if record:
            return Run(self.store.client, record), trial
        return start_run(self.store, config, trial.name or f"trial {number}", tags, self.parent), trial

    def _launch(self, launcher: Launcher, run: Run, trial: Trial) -> None:
        if run.record.trial in self.records:
            self.store.claim(run, self.force)
        with run.truthful():
            launcher.launch(run, trial, self.search.pruner(trial.config.trainer.max_epochs) if self.search else None)

    def _learn_from(self, run: Run) -> None:
        self.records[run.record.trial] = run.record
        if self.search:
            self.search.tell(run, json.loads(run.record.tags[Tag.DRAWN]))

    def _close(self) -> None:
        present = {record.id for record in self.store.trials(self.parent.record)}
        for number, record in self.records.items():
            if record.id not in present:
                self.records[number] = Run(self.store.client, record).refresh()
        if best := leader(self.ranking):
            name = shared_monitor(self.ranking).name
            if self.search and self.configs[0].trainer.test and "test_acc" not in best.metrics:
                self._test(self.search, Run(self.store.client, best))
            with suppress(DeletedError):
                if comparable(self.ranking):
                    self.parent.log({f"best_{name}": best.metrics[name]}, tags={Tag.BEST: best.id})
        if missing := [record.status for record in self.records.values() if not record.is_done]:
            fate = "did not finish" + ", or were deleted" * (DELETED in missing)
            self.parent.end(FAILED, f"{len(missing)} of {self.plan.size} trials {fate}")
        else:
            self.parent.end(FINISHED)
        if self.parent.record.status == DELETED:
            log.warning("the sweep was deleted in MLflow, and its trials went on. %s", self.parent.restore_hint)

    def _test(self, search: Search, best: Run) -> None:
        config = search.trial(json.loads(best.record.tags[Tag.DRAWN])).config
        if (splits := load_splits(config.data)).test:
            trainer = fit_to_machine(RunConfig.from_yaml(best.read(CONFIG), CONFIG)).trainer
            set_up_process(trainer.device, int(trainer.threads))
            task = task_of(config.model_copy(update={"trainer": trainer}))
            save_results(best, task.test(best.read(MODEL), splits, torch.device(trainer.device)))
            self.records[best.record.trial] = best.refresh()


def _announce(record: RunRecord, position: str) -> None:
    if record.status == FINISHED:
        name = record.monitor.name
        result = f"{name} {record.metrics[name]:.4f}" if name in record.metrics else "finished"
        log.info("%s %s: %s", position, record.name, result)
    elif record.is_done:
        log.info("%s %s: %s", position, record.name, record.cause)
    elif record.status == DELETED:
        log.warning("%s %s (%s) was deleted in MLflow", position, record.name, record.short_id)
    else:
        log.warning("%s %s (%s) %s: %s", position, record.name, record.short_id, record.status, record.cause)
