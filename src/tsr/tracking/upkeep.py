"""Keeping what the UI shows true, for as long as `tsr ui` runs."""

import logging
import time
from collections.abc import Callable

from tsr.errors import TsrError
from tsr.scope import set_variables
from tsr.tracking.best import mend_best
from tsr.tracking.client import StoreError
from tsr.tracking.description import related_runs
from tsr.tracking.liveness import mark_dead_runs
from tsr.tracking.record import RunRecord
from tsr.tracking.run import Run
from tsr.tracking.store import Store
from tsr.tracking.ui import SWEEPS
from tsr.tracking.views import sweep_view

log = logging.getLogger(__name__)
SECONDS = 8  # between two rounds
BUSY_SHARE, LONGEST_PAUSE = 0.03, 15  # on a store with many sweeps, some rounds look only for dead runs
NEWEST_RUNS, NEWEST_SWEEPS = 50, 10


class Upkeep:
    def __init__(self, store: Store, renew_report: Callable[[Run], None]) -> None:
        self.renew_report = renew_report
        self.store, self.failing, self.next_mending = store, False, 0.0
        self.seen: dict[str, RunRecord] = {}
        self.viewed: set[str] = set()
        # The next round tries again. MLflow would wait for minutes, and Ctrl-C with it.
        set_variables(MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", MLFLOW_HTTP_REQUEST_TIMEOUT="20")

    def round(self) -> None:
        """A store that is locked or away is reported once, and tried again in the next."""
        try:
            if self.store.database and not self.store.database.exists():  # SQLite would create an empty one
                raise StoreError(f"{self.store.database} is gone.")
            if self.store.writable:
                mark_dead_runs(self.store)
                if (began := time.monotonic()) >= self.next_mending:
                    for sweep in mend_best(self.store):
                        self.renew_report(sweep)
                    self._describe_runs()
                    self.next_mending = began + min(LONGEST_PAUSE, (time.monotonic() - began) / BUSY_SHARE)
        except (TsrError, OSError) as error:
            if not self.failing:
                log.warning("%s. Trying again every %d seconds.", str(error).rstrip("."), SECONDS)
            self.failing = True
        else:
            if self.failing:
                log.info("the store answers again")
            self.failing = False

    def _describe_runs(self) -> None:
        """An editor that was opened while a run trained saves the lines of that time, and 0.1.0 wrote none."""
        found = self.store.search("", limit=NEWEST_RUNS) + self.store.search(SWEEPS, limit=NEWEST_SWEEPS)
        before, self.seen = self.seen, {record.id: record for record in found}
        gone = before.keys() - self.seen.keys()
        for record in self.seen.values():
            lost_link = not gone.isdisjoint(related_runs(record).values())
            if not record.is_open and (lost_link or record != before.get(record.id)):
                Run(self.store.client, record).describe()
            elif record.is_open and record.is_sweep and record.id not in self.viewed:
                (view := sweep_view(self.store.client, record)).save(self.store.client)  # for the Views menu
                if any(column.startswith("params.") for column in view.columns):  # or it has no trial yet
                    self.viewed.add(record.id)
