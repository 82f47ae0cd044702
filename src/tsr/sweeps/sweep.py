"""A sweep: a parent run, and a child for each trial.

A new sweep, a resumed one and an extended one take the same path: run each trial that has not finished.
"""

import json
import logging
from collections import deque
from contextlib import suppress
from typing import Any

import torch

from tsr.config.plan import Plan, Trial, name_of
from tsr.config.schema import RunConfig
from tsr.errors import TsrError
from tsr.interrupts import on_interrupt
from tsr.progress import Bar
from tsr.reports.report import attach_report
from tsr.runs.datasets import load_splits
from tsr.runs.preflight import fit_to_machine
from tsr.runs.train import save_results, start_run
from tsr.sweeps.launchers.base import Launcher
from tsr.sweeps.launchers.capacity import capacity
from tsr.sweeps.launchers.local import LocalLauncher
from tsr.sweeps.search import Search
from tsr.tasks.registry import task_of
from tsr.tracking.artifacts import CONFIG, MODEL
from tsr.tracking.best import name_best
from tsr.tracking.record import (
    DELETED,
    FAILED,
    FINISHED,
    KILLED,
    PRUNED,
    RunRecord,
    Tag,
    leader,
    ranked,
)
from tsr.tracking.run import DeletedError, Run
from tsr.tracking.store import MAX_NAME, Store
from tsr.training.hardware import set_up_process

log = logging.getLogger(__name__)


class Sweep:
    def __init__(self, store: Store, parent: Run, plan: Plan, trials: list[RunRecord], force: bool = False) -> None:
        self.store, self.parent, self.plan, self.force = store, parent, plan, force
        self.records = {record.trial: record for record in trials}
        self.grid = plan.numbered
        self.taken: set[int] = set()  # the trials that were done or under way when this command began
        self.search = Search(plan, plan.search, trials) if plan.search else None

    @property
    def configs(self) -> list[RunConfig]:
        return [trial.config for trial in self.plan.trials]

    @property
    def ranking(self) -> list[RunRecord]:
        return ranked(list(self.records.values()))

    def run(self) -> RunRecord:
        """Run the trials that are not done, and close the parent."""
        with self.parent.truthful():
            self._relabel()
            launcher = self._launcher()
            adopted = self._adopt(launcher)
            done = {number for number, record in self.records.items() if record.is_done}
            for number in sorted(done):
                self._learn_from(Run(self.store.client, self.records[number]))
            self.taken = done | adopted
            firsts = range(self.search.settings.n_trials) if self.search else list(self.grid)
            due = [*(repeat for first in firsts for repeat in self._repeats(first, FINISHED)), *firsts]
            if (waiting := deque(number for number in due if number not in self.taken)) or adopted:
                self._run_trials(launcher, waiting, len(done) + sum(len(self._repeats(n, PRUNED)) for n in done))
            self._close()
        return self.parent.record

    def _repeats(self, number: int, *statuses: str) -> range:
        """The other seeds of a search's config, if this trial is its first, and has ended with such a status."""
        record = self.records.get(number)
        if self.search and record and record.draw == number and record.status in statuses:
            return self.search.numbers(number)[1:]
        return range(0)

    def _relabel(self) -> None:
        """After an extension, the earlier trials may differ in a key that was not swept when they began."""
        for number, record in self.records.items():
            if self.search:
                swept = record.swept | self.search.seed_of(number)
            else:
                swept = self.grid[number].swept if number in self.grid else record.swept
            if swept.keys() != record.swept.keys():
                run, is_renamed = Run(self.store.client, record), record.name != _name(record.swept, number)
                name: dict[str, object] = {} if is_renamed else {Tag.RUN_NAME: _name(swept, number)}
                with suppress(DeletedError):
                    began = swept if record.params else None  # one that has not begun will log its params itself
                    run.log_once(params=began, tags={Tag.SWEPT: json.dumps(swept), **name})
                self.records[number] = run.refresh()

    def _launcher(self) -> Launcher:
        if self.plan.on_slurm:
            from tsr.sweeps.launchers.slurm import SlurmLauncher

            return SlurmLauncher(self.plan)
        left = self.plan.size - sum(record.is_done for record in self.records.values())
        return LocalLauncher(self.store.uri, capacity(self.plan, self.configs, left))

    def _adopt(self, launcher: Launcher) -> set[int]:
        """The trials that are still under way. The other open ones may have finished since they were listed."""
        adopted = set()
        for run in [Run(self.store.client, record) for record in self.records.values() if record.is_open]:
            if launcher.adopt(run):
                adopted.add(run.record.trial)
            else:
                self.records[run.record.trial] = run.refresh()
        return adopted

    def _run_trials(self, launcher: Launcher, waiting: deque[int], ended: int) -> None:
        """`ended` also counts the trials that a search has no need of."""
        size = self.plan.size
        under_way = f"; {launcher.busy} of them under way already" if launcher.busy else ""
        at_most = "up to " if self.search else ""
        log.info("%s%d of %d trials to run, %d at once%s", at_most, size - ended, size, launcher.slots, under_way)
        try:
            with on_interrupt(launcher.stop), Bar("sweep", size, ended) as bar:
                while waiting or launcher.busy:
                    deleted = []
                    while waiting and launcher.has_room:
                        number = waiting.popleft()
                        if not (trial := self.search.numbered(number) if self.search else self.grid[number]):
                            ended += max(1, len(self.plan.seeds))
                            continue
                        run, trial = self._prepare(number, trial)
                        try:
                            self._launch(launcher, run, trial)
                        except DeletedError:
                            deleted.append(run)
                    for run in [*deleted, *(launcher.wait() if launcher.busy else [])]:
                        self._learn_from(run)
                        number = run.record.trial
                        waiting.extendleft(n for n in self._repeats(number, FINISHED)[::-1] if n not in self.taken)
                        ended += 1 + len(self._repeats(number, PRUNED, FAILED, KILLED, DELETED))
                        _announce(run.record, f"[{ended}/{size}]")
                    bar.update(ended + launcher.progress, f"{ended} of {size} trials")
        finally:
            with suppress(TsrError):
                launcher.close()

    def _prepare(self, number: int, trial: Trial) -> tuple[Run, Trial]:
        tags: dict[Tag, object] = {Tag.TRIAL: number}
        if self.search:
            tags |= self.search.tags(number)
            config = trial.config.changed("data", fingerprint=load_splits(trial.config.data).fingerprint)
            trial = trial.model_copy(update={"config": config})
        if record := self.records.get(number):
            return Run(self.store.client, record), trial
        tags |= {Tag.SWEPT: json.dumps(trial.swept), Tag.COMMAND: trial.command()}
        return start_run(self.store, trial.config, _name(trial.swept, number), tags, self.parent), trial

    def _launch(self, launcher: Launcher, run: Run, trial: Trial) -> None:
        if (number := run.record.trial) in self.records:
            self.store.claim(run, self.force)
        with run.truthful():
            pruner = self.search.pruner(number, trial.config.trainer.max_epochs) if self.search else None
            launcher.launch(run, trial, pruner)

    def _learn_from(self, run: Run) -> None:
        self.records[run.record.trial] = run.record
        if self.search:
            self.search.tell(run)

    def _close(self) -> None:
        present = {record.id for record in self.store.trials(self.parent.record)}
        for number, record in self.records.items():
            if record.id not in present:
                self.records[number] = Run(self.store.client, record).refresh()
        if (best := leader(self.ranking)) and self.search and self.configs[0].trainer.test:
            for record in filter(None, map(self.records.get, self.search.numbers(best.draw))):
                if record.status == FINISHED and not record.is_tested:
                    self._test(self.search, Run(self.store.client, record))
        name_best(self.parent, self.ranking)
        missing = [record.status for record in self.records.values() if not record.is_done]
        fate = "did not finish" + ", or were deleted" * (DELETED in missing)
        status = FAILED if missing else FINISHED
        if self.parent.refresh().status != DELETED:
            attach_report(self.store, self.parent, status)  # first, so that every finished sweep has it
        self.parent.end(status, f"{len(missing)} of {len(self.records)} trials {fate}" if missing else "")
        if self.parent.record.status == DELETED:
            log.warning("the sweep was deleted in MLflow, and its trials went on. %s", self.parent.restore_hint)

    def _test(self, search: Search, run: Run) -> None:
        config = search.trial(search.drawn[run.record.draw], run.record.trial).config
        if (splits := load_splits(config.data)).test:
            trainer = fit_to_machine(RunConfig.from_yaml(run.read(CONFIG), CONFIG)).trainer
            set_up_process(trainer.device, int(trainer.threads))
            task = task_of(config.model_copy(update={"trainer": trainer}))
            save_results(run, task.test(run.read(MODEL), splits, torch.device(trainer.device)))
            self.records[run.record.trial] = run.refresh()


def _name(swept: dict[str, Any], number: int) -> str:
    return name_of(swept)[:MAX_NAME] or f"trial {number}"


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
