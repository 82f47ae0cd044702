"""Reading many runs from the store."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import ViewType

from tsr.tracking.client import to_record
from tsr.tracking.record import RunRecord

EXPERIMENTS_A_QUERY = 500  # databases limit the values in one statement, some to about 1,000


def search_runs(client: MlflowClient, condition: str, limit: int | None, deleted: bool = False) -> Iterator[RunRecord]:
    """Unsorted, and with a `limit`, at least that many of the newest."""
    views = (ViewType.ALL, ViewType.DELETED_ONLY) if deleted else (ViewType.ACTIVE_ONLY, ViewType.ACTIVE_ONLY)
    experiments = [found.experiment_id for found in all_pages(partial(client.search_experiments, views[0]))]
    for start in range(0, len(experiments), EXPERIMENTS_A_QUERY):
        some = experiments[start : start + EXPERIMENTS_A_QUERY]
        runs = all_pages(partial(client.search_runs, some, condition, views[1], limit or 20_000))
        yield from map(to_record, itertools.islice(runs, limit))


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))
