"""What the store knows about a run."""

import json
import math
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import Any

from tsr.monitor import Monitor


class Tag(StrEnum):
    FORMAT = "tsr.format"
    KIND = "tsr.kind"
    RUN_NAME = "mlflow.runName"
    PARENT = "mlflow.parentRunId"
    TRIAL = "tsr.trial"  # its number in the sweep
    SWEPT = "tsr.swept"  # what differs in it, as JSON
    DRAWN = "tsr.drawn"  # what a search drew for it, as JSON
    DRAW = "tsr.draw"  # the number of that config in its search. Trials that share it differ only in their seed
    BEST = "tsr.best_trial"
    DELETED_TRIALS = "tsr.deleted_trials"  # the numbers of those that `tsr delete` has removed for good
    PURGED = "tsr.purged"  # `tsr delete` has removed its files
    NAME = "tsr.name"  # the one that the user gave it, which stands for its id
    COMMAND = "tsr.command"
    OWNER = "tsr.owner"
    JOB = "tsr.slurm_job"
    CAUSE = "tsr.cause"
    PRUNED = "tsr.pruned"
    SYNTHETIC = "tsr.synthetic"
    DATA = "tsr.data_fingerprint"
    VALIDATION = "tsr.validation_fingerprint"  # of the images that it validates on, at any size or crop
    CODE_CHANGED = "tsr.code_changed"  # it was resumed with other code of the user's, who insisted
    UPGRADED = "tsr.upgraded"  # it was resumed with another tsr, or other packages
    MONITOR = "tsr.monitor"  # the metric that decides. A run of 0.1.0 has none, and follows val_acc
    MONITOR_MODE = "tsr.monitor_mode"  # max or min
    WEIGHTS = "tsr.weights_fingerprint"
    REPRODUCES = "tsr.reproduces"
    EXTENDS = "tsr.extends"  # the run that it trains on from
    IDENTICAL = "tsr.identical"


FORMAT = 1
TRAINING, SWEEP = "training", "sweep"
SCHEDULED, RUNNING, FINISHED, FAILED, KILLED, PRUNED = "SCHEDULED", "RUNNING", "FINISHED", "FAILED", "KILLED", "PRUNED"
DELETED = "DELETED"
SCORES = ("train_acc", "val_acc", "test_acc")
F1_SCORES = ("train_f1", "val_f1", "test_f1")
MAP_SCORES = ("val_map50", "test_map50", "val_map", "test_map")  # of detection


@dataclass(frozen=True)
class RunRecord:
    id: str
    name: str
    status: str  # MLflow's; or PRUNED, which it holds as KILLED with a tag; or DELETED, whatever it was before
    started: float
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]
    experiment_id: str = ""
    artifact_uri: str = ""

    @property
    def short_id(self) -> str:
        return self.id[:8]

    @property
    def handle(self) -> str:
        """What stands for it in a command."""
        return self.tags.get(Tag.NAME) or self.short_id

    @property
    def reference(self) -> str:
        """Its handle, ready for a shell."""
        return shlex.quote(self.handle)

    @property
    def is_sweep(self) -> bool:
        return self.tags.get(Tag.KIND) == SWEEP

    @property
    def kind_name(self) -> str:
        return "sweep" if self.is_sweep else "run"

    @property
    def is_open(self) -> bool:
        return self.status in (SCHEDULED, RUNNING)

    @property
    def is_done(self) -> bool:
        return self.status in (FINISHED, PRUNED)

    @property
    def trial(self) -> int:
        return int(self.tags[Tag.TRIAL])

    @property
    def draw(self) -> int:
        """Of a search's trial. Those of 0.1.0 each had a config of their own."""
        return int(self.tags.get(Tag.DRAW, self.trial))

    @property
    def swept(self) -> dict[str, Any]:
        return json.loads(self.tags.get(Tag.SWEPT, "{}"))

    @property
    def monitor(self) -> Monitor:
        return Monitor(self.tags.get(Tag.MONITOR, Monitor().name), self.tags.get(Tag.MONITOR_MODE) != "min")

    def score(self, metric: str) -> float | None:
        """None if the run lacks it, or it is not a finite number."""
        value = self.metrics.get(metric, math.nan)
        return value if math.isfinite(value) else None

    @property
    def is_tested(self) -> bool:
        return "test_acc" in self.metrics or "test_map50" in self.metrics

    @property
    def map_scores(self) -> list[str]:
        """Those that it has, which only detection logs."""
        return [name for name in MAP_SCORES if name in self.metrics]

    @property
    def cause(self) -> str:
        return self.tags.get(Tag.CAUSE, "")


def setting_text(value: Any, digits: int = 6) -> str:
    """A swept value as an override would spell it."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def score_text(value: float, sign: str = "") -> str:
    """Four decimals, unless they would hide a small number or drag out a large one."""
    return f"{value:{sign}.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:{sign}.3e}"


def is_share(metric: str) -> bool:
    """Whether it is known to lie between 0 and 1. A user's metric may have any range, whatever its name."""
    return metric in SCORES or metric in F1_SCORES or metric in MAP_SCORES


def held_out_scores(monitor: Monitor) -> tuple[str, str]:
    """The monitor's names on the validation set and on the test set."""
    return monitor.name, f"test_{monitor.name.removeprefix('val_')}"


def shown_scores(monitor: Monitor) -> list[str]:
    """The columns of a table of runs."""
    if monitor.name in MAP_SCORES:
        return list(MAP_SCORES)
    return list(dict.fromkeys([*SCORES, *F1_SCORES[1:], *held_out_scores(monitor)]))


def comparable(records: list[RunRecord]) -> bool:
    """Whether those that say so were all validated on the same images."""
    return len({record.tags[Tag.VALIDATION] for record in records if Tag.VALIDATION in record.tags}) < 2


def shared_monitor(records: Iterable[RunRecord]) -> Monitor:
    """Theirs if they all agree, else the default."""
    monitors = _monitors(records)
    return monitors.pop() if len(monitors) == 1 else Monitor()


def ranking_note(records: list[RunRecord]) -> str:
    monitor = shared_monitor(records)
    order = "" if monitor.higher_is_better else ", the lowest first"
    reason = ", since the runs do not all have the same trainer.monitor" if len(_monitors(records)) > 1 else ""
    return f"Ranked by {monitor.name}{order}{reason}."


def ranked(records: list[RunRecord], monitor: Monitor | None = None) -> list[RunRecord]:
    """Finished runs first, by their shared monitor and then validation loss. Those that mix two codes come after.

    The trials of one search go by the mean over their config's seeds, and a config that lacks some comes after.
    """
    by = monitor or shared_monitor(records)
    repeats = seed_scores(records, by.name)

    def rank(record: RunRecord) -> tuple[float, ...]:
        score = record.score(by.name)
        scores = math.inf if score is None else -by.merit(score), record.score("val_loss") or 0
        if score is not None and (shared := repeats.get(record.id)):
            return False, False, -len(shared), -by.merit(fmean(shared)), record.draw, *scores
        return record.status != FINISHED, Tag.CODE_CHANGED in record.tags, 0, *scores, record.started

    return sorted(records, key=rank)


def seed_scores(records: list[RunRecord], metric: str) -> dict[str, list[float]]:
    """If these are the trials of one search with several seeds: for each that counts, the scores of all its seeds."""
    if len({record.tags.get(Tag.PARENT) for record in records}) > 1 or not any(Tag.DRAW in r.tags for r in records):
        return {}
    by_draw, scores = defaultdict(list), {}
    for record in records:
        counts = record.status == FINISHED and Tag.CODE_CHANGED not in record.tags
        if counts and (score := record.score(metric)) is not None:
            by_draw[record.draw].append(score)
            scores[record.id] = by_draw[record.draw]
    return scores if len(scores) > len(by_draw) else {}


def leader(ranking: list[RunRecord]) -> RunRecord | None:
    """The first of the ranked runs, if it finished with a score. It is the best only if they are `comparable`."""
    first = ranking[0]
    return first if first.status == FINISHED and first.score(shared_monitor(ranking).name) is not None else None


def _monitors(records: Iterable[RunRecord]) -> set[Monitor]:
    """A run that has neither a monitor nor a score has no say."""
    return {record.monitor for record in records if Tag.MONITOR in record.tags or Monitor().name in record.metrics}
