"""Places in MLflow's UI, and the saved views behind them. By itself, its table shows no score and no trial.

A place is only the fragment of an address, so it holds under any host, port and prefix.
"""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from mlflow import MlflowClient

from tsr.tracking.client import DeniedError, store_call, to_record
from tsr.tracking.columns import CREATED, DURATION, NAME, USUAL_SETTINGS, history_columns, ranking_columns
from tsr.tracking.record import TRAINING, RunRecord, Tag, shared_monitor

WORKFLOW = "workflowType=machine_learning"  # or the UI opens its GenAI view, which lists no runs
SAVED = "mlflow.sharedViewState."  # a view is a tag of its experiment
RANKED, NEWEST, OF_SWEEP = "tsr", "tsr-newest", "tsr-sweep-"
COLOR = "mlflow.runColor"
PALETTE = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf")
SAMPLE = 100  # so many of the newest runs decide a view's columns


@dataclass(frozen=True)
class View:
    experiment: str
    key: str
    name: str
    search: Mapping[str, object]  # the filter and the order
    columns: Mapping[str, int]
    created: float = field(default_factory=time.time)  # the Views menu lists the newest first

    @property
    def place(self) -> str:
        return view_place(self.experiment, self.key)

    @property
    def unsaved_place(self) -> str:
        """The same runs in the same order. An address cannot choose the columns."""
        query = {key: value if isinstance(value, str) else json.dumps(value) for key, value in self.search.items()}
        return f"#/experiments/{quote(self.experiment)}/runs?{WORKFLOW}&{urlencode(query)}"

    def save(self, client: MlflowClient) -> None:
        """Unless the login may only read."""
        optional = [column for column in self.columns if column not in (NAME, CREATED, DURATION)]
        state = {**self.search, "selectedColumns": ["attributes.`Duration`", *optional]}
        state |= {"columnOrder": list(self.columns), "columnWidths": self.columns}
        saved = {"name": self.name, "createdAt": int(self.created * 1000), "state": json.dumps(state)}
        with suppress(DeniedError), store_call():
            client.set_experiment_tag(self.experiment, SAVED + self.key, json.dumps(saved))


def run_place(experiment: str, run_id: str, artifact: str = "") -> str:
    path = f"{run_id}/artifacts/{artifact}" if artifact else run_id
    return f"#/experiments/{quote(experiment)}/runs/{quote(path)}?{WORKFLOW}"


def view_place(experiment: str, key: str) -> str:
    return f"#/experiments/{quote(experiment)}/runs?{WORKFLOW}&viewStateShareKey={key}"


def trial_color(record: RunRecord) -> dict[str, str]:
    """A tag that gives neighbouring trials distinct curves in the charts. MLflow's own colours are often alike."""
    if Tag.TRIAL not in record.tags or COLOR in record.tags:
        return {}
    return {COLOR: PALETTE[record.trial % len(PALETTE)]}


def sweep_view(client: MlflowClient, sweep: RunRecord) -> View:
    """Its trials, the best first, with the settings that differ."""
    condition = f"tags.`{Tag.PARENT}` = '{sweep.id}'"
    trials = _newest(client, sweep.experiment_id, condition)
    columns = ranking_columns(trials, dict.fromkeys(key for trial in trials for key in trial.swept))
    name = f"{time.strftime('%b %d %H:%M', time.localtime(sweep.started))}, {sweep.name[:80]}"
    search = {"searchFilter": condition, **_best_first(trials)}
    return View(sweep.experiment_id, OF_SWEEP + sweep.id, name, search, columns, sweep.started)


def overviews(client: MlflowClient, experiment: str) -> list[View]:
    """All runs: ranked by the newest one's monitor, and by date with the trials under their sweep."""
    runs = _newest(client, experiment, f"tags.`{Tag.KIND}` = '{TRAINING}'")
    ranked = [run for run in runs if run.monitor == runs[0].monitor]
    differing = [key for key in USUAL_SETTINGS if len({run.params[key] for run in runs if key in run.params}) > 1]
    columns = ranking_columns(ranked, differing[:2], data_first=True)  # which leaves room for the names
    by_date = {"orderByKey": "attributes.start_time", "orderByAsc": False}
    return [
        View(experiment, RANKED, "All runs, the best first", _best_first(ranked), columns),
        View(experiment, NEWEST, "All runs, the newest first", by_date, history_columns(ranked)),
    ]


@store_call()
def saved_views(client: MlflowClient, experiment: str) -> set[str]:
    return {tag.removeprefix(SAVED) for tag in client.get_experiment(experiment).tags if tag.startswith(SAVED)}


def remove_view(client: MlflowClient, experiment: str, key: str) -> None:
    with suppress(DeniedError), store_call():
        client.delete_experiment_tag(experiment, SAVED + key)


@store_call()
def _newest(client: MlflowClient, experiment: str, condition: str) -> list[RunRecord]:
    return [to_record(run) for run in client.search_runs([experiment], condition, max_results=SAMPLE)]


def _best_first(runs: Sequence[RunRecord]) -> dict[str, object]:
    monitor = shared_monitor(runs)
    return {"orderByKey": f"metrics.`{monitor.name}`", "orderByAsc": not monitor.higher_is_better}
