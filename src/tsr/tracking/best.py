"""The trial that a sweep names as its best, which is never one that was deleted."""

import math
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import TYPE_CHECKING

from tsr.tracking.client import DeniedError
from tsr.tracking.record import RunRecord, Tag, comparable, leader, ranked, seed_scores, shared_monitor
from tsr.tracking.run import DeletedError, Run

if TYPE_CHECKING:
    from tsr.tracking.store import Store

IDS_A_QUERY = 200


def name_best(sweep: Run, trials: list[RunRecord]) -> None:
    """Tag the sweep with its best trial and log that score, or take both back if it has no best."""
    ranking = ranked(trials)
    with suppress(DeletedError):
        if ranking and comparable(ranking) and (best := leader(ranking)):
            name = shared_monitor(ranking).name
            score = fmean(seed_scores(ranking, name).get(best.id, [best.metrics[name]]))
            sweep.log({f"best_{name}": score}, tags={Tag.BEST: best.id})
        elif sweep.refresh().tags.get(Tag.BEST):
            scores = [name for name in sweep.record.metrics if name.startswith("best_")]
            sweep.log(dict.fromkeys(scores, math.nan))  # MLflow cannot remove a metric
            sweep.untag(Tag.BEST)
    if not sweep.record.is_open:  # or it will, as it ends
        sweep.describe()


def mend_best(store: Store, sweeps: Sequence[RunRecord] | None = None) -> list[Run]:
    """Choose again for those of these sweeps, or of all, whose best trial was deleted in MLflow. Returns them."""
    if not store.writable:
        return []
    sweeps = store.search(f"tags.`{Tag.BEST}` != ''") if sweeps is None else sweeps
    by_best = {best: sweep for sweep in sweeps if (best := sweep.tags.get(Tag.BEST, "")).isalnum()}  # for a query
    ids = list(by_best)
    for start in range(0, len(ids), IDS_A_QUERY):
        listed = ", ".join(f"'{best}'" for best in ids[start : start + IDS_A_QUERY])
        for present in store.search(f"attributes.run_id IN ({listed})"):
            by_best.pop(present.id, None)
    mended = []
    with suppress(DeniedError):  # a login may have the right to read only
        for sweep in by_best.values():
            name_best(run := Run(store.client, sweep), store.trials(sweep))
            run.refresh()
            mended.append(run)
    return mended
