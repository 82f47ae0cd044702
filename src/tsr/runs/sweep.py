"""A sweep: a parent run, and a child for each trial. Starting one is resuming one that has no children yet."""

import json
import logging
from contextlib import suppress

from tsr.components import trusted_folders
from tsr.errors import TsrError
from tsr.inference.classifier import Classifier
from tsr.interrupts import on_interrupt
from tsr.progress import Bar
from tsr.runs.artifacts import MODEL, PLAN
from tsr.runs.config import RunConfig
from tsr.runs.datasets import load_splits
from tsr.runs.local import LocalLauncher, most_at_once
from tsr.runs.plan import Plan
from tsr.runs.preflight import check, choose_hardware
from tsr.runs.search import Search
from tsr.runs.train import is_synthetic, score, start_run
from tsr.tracking.record import FAILED, FINISHED, SWEEP, RunRecord, Tag, ranked
from tsr.tracking.run import Run
from tsr.tracking.store import Store, open_store
from tsr.training.hardware import set_up_process

log = logging.getLogger(__name__)


def start_sweep(plan: Plan, command: str) -> "Sweep":
    """Check every trial, and only then create the sweep."""
    corners = [trial.config for trial in Search(plan, plan.search).corners()] if plan.search else []
    configs = check([*(trial.config for trial in plan.trials), *corners])
    configs = choose_hardware(configs, most_at_once(configs, plan.size, plan.launcher_settings["n_jobs"]))
    plan = plan.with_configs(configs[: len(plan.trials)])
    store = open_store(create=True)
    synthetic = all(map(is_synthetic, configs))
    tags = {Tag.COMMAND: command} | ({Tag.SYNTHETIC: "true"} if synthetic else {})
    parent = store.create(plan.name + " (synthetic)" * synthetic, SWEEP, tags, {PLAN: plan.to_json()})
    log.info("sweep %s: %s", parent.id, parent.record.name)
    return Sweep(store, parent, plan)


class Sweep:
    def __init__(self, store: Store, parent: Run, plan: Plan, force: bool = False) -> None:
        self.store, self.parent, self.plan, self.force = store, parent, plan, force
        self.records = {record.trial: record for record in store.trials(parent.record)}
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
            done = {number for number, record in self.records.items() if record.is_done}
            for number in done:
                self._learn_from(Run(self.store.client, self.records[number]))
            if waiting := [number for number in range(self.plan.size) if number not in done]:
                self._run_trials(waiting)
            self._close()
        return self.parent.record

    def _run_trials(self, waiting: list[int]) -> None:
        slots = most_at_once(self.configs, len(waiting), self.plan.launcher_settings["n_jobs"])
        log.info("%d of %d trials to run, %d at once", len(waiting), self.plan.size, slots)
        launcher = LocalLauncher(self.store.uri, slots)
        size, ended = self.plan.size, self.plan.size - len(waiting)
        try:
            with on_interrupt(launcher.stop), Bar("sweep", size, ended) as bar:
                while waiting or launcher.busy:
                    while waiting and launcher.busy < launcher.slots:
                        self._launch(launcher, waiting.pop(0))
                    for run in launcher.wait():
                        ended += 1
                        self._learn_from(run)
                        _announce(run.record, f"[{ended}/{size}]")
                    bar.update(ended + launcher.progress, f"{ended} of {size} trials")
        finally:
            with suppress(TsrError):
                launcher.stop()

    def _launch(self, launcher: LocalLauncher, number: int) -> None:
        record = self.records.get(number)
        tags: dict[Tag, object] = {Tag.TRIAL: number}
        if self.search:
            drawn = json.loads(record.tags[Tag.DRAWN]) if record else self.search.draw(number)
            trial, tags[Tag.DRAWN] = self.search.trial(drawn), json.dumps(drawn)
            config = trial.config.changed("data", fingerprint=load_splits(trial.config.data).fingerprint)
        else:
            trial = self.plan.trials[number]
            config = trial.config
        tags |= {Tag.SWEPT: json.dumps(trial.swept), Tag.COMMAND: trial.command(trusted_folders)}
        if record:
            run = Run(self.store.client, record)
            self.store.claim(run, self.force)
        else:
            run = start_run(self.store, config, trial.name or f"trial {number}", tags, self.parent)
        with run.truthful():
            launcher.launch(run, config, self.search.pruner(config.trainer.max_epochs) if self.search else None)

    def _learn_from(self, run: Run) -> None:
        self.records[run.record.trial] = run.record
        if self.search:
            self.search.tell(run, json.loads(run.record.tags[Tag.DRAWN]))

    def _close(self) -> None:
        best = self.ranking[0]
        if best.status == FINISHED and "val_acc" in best.metrics:
            if self.search and self.configs[0].trainer.test and "test_acc" not in best.metrics:
                self._test(self.search, Run(self.store.client, best))
            self.parent.log({"best_val_acc": best.metrics["val_acc"]}, tags={Tag.BEST: best.id})
        if failed := sum(not record.is_done for record in self.records.values()):
            self.parent.end(FAILED, f"{failed} of {self.plan.size} trials did not finish")
        else:
            self.parent.end(FINISHED)

    def _test(self, search: Search, best: Run) -> None:
        config = search.trial(json.loads(best.record.tags[Tag.DRAWN])).config
        if test := load_splits(config.data).test:
            set_up_process(config.trainer.device, int(config.trainer.threads))
            classifier = Classifier.from_bytes(best.read(MODEL)).to(config.trainer.device)
            best.log_once(score(best, classifier, {"test": test}))
            self.records[best.record.trial] = best.refresh()


def _announce(record: RunRecord, position: str) -> None:
    if record.status == FINISHED:
        result = f"val_acc {record.metrics['val_acc']:.4f}" if "val_acc" in record.metrics else "finished"
        log.info("%s %s: %s", position, record.name, result)
    elif record.is_done:
        log.info("%s %s: %s", position, record.name, record.cause)
    else:
        log.warning("%s %s (%s) %s: %s", position, record.name, record.short_id, record.status, record.cause)
