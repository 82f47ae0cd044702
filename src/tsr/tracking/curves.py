"""One curve of each of many runs. MLflow's client would make a request for each run."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlflow import MlflowClient
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from sqlalchemy import NullPool, column, create_engine, select, table

from tsr.tracking.client import store_call
from tsr.tracking.server import DATABASES

# What MLflow's UI asks for its charts, and the limits of that.
BULK, RUNS_A_REQUEST, POINTS_A_REQUEST = "/ajax-api/2.0/mlflow/metrics/get-history-bulk", 100, 25_000
METRICS = table("metrics", *map(column, ("run_uuid", "key", "step", "value", "is_nan")))

Points = Iterator[tuple[str, int, float]]  # a run's id, a step and a value


@store_call()
def curves(client: MlflowClient, run_ids: Sequence[str], key: str) -> dict[str, list[float]]:
    """The values in the order of their steps, for the runs that have any."""
    uri = client.tracking_uri
    batches = [run_ids[start : start + RUNS_A_REQUEST] for start in range(0, len(run_ids), RUNS_A_REQUEST)]
    if uri.startswith(("sqlite:", *DATABASES)):
        points = _from_database(uri, batches, key)
    else:
        points = (point for batch in batches for point in _from_server(client, batch, key))
    found: dict[str, dict[int, float]] = defaultdict(dict)
    for run_id, step, value in points:
        found[run_id][step] = value
    return {run_id: [values[step] for step in sorted(values)] for run_id, values in found.items()}


def _from_database(uri: str, batches: Sequence[Sequence[str]], key: str) -> Points:
    fields = METRICS.c
    query = select(fields.run_uuid, fields.step, fields.value, fields.is_nan).where(fields["key"] == key)
    with create_engine(uri, poolclass=NullPool).connect() as connection:
        for batch in batches:
            for run_id, step, value, is_nan in connection.execute(query.where(fields.run_uuid.in_(batch))):
                yield run_id, step, math.nan if is_nan else value


def _from_server(client: MlflowClient, run_ids: Sequence[str], key: str) -> Points:
    uri, points = client.tracking_uri, None
    if len(run_ids) > 1 and uri.startswith(("http://", "https://")):
        asked = {"run_id": list(run_ids), "metric_key": key, "max_results": POINTS_A_REQUEST}
        answer = http_request(get_default_host_creds(uri), BULK, "GET", params=asked, raise_on_status=False)
        if answer.ok and "json" in answer.headers.get("Content-Type", ""):  # a proxy may pass only the REST API
            points = answer.json()["metrics"]
    if points is None:
        for run_id in run_ids:
            yield from ((run_id, point.step, point.value) for point in client.get_metric_history(run_id, key))
    elif len(points) < POINTS_A_REQUEST:
        yield from ((point["run_id"], point["step"], float(point["value"])) for point in points)
    else:  # the answer was cut short
        for half in (run_ids[: len(run_ids) // 2], run_ids[len(run_ids) // 2 :]):
            yield from _from_server(client, half, key)
