"""MLflow's client, with calls that a signal does not cut in half and errors that fit on a line."""

import logging
import os
import re
import shlex
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy.exc import SQLAlchemyError

from tsr.errors import InputError, TsrError
from tsr.interrupts import uninterrupted
from tsr.scope import set_variables, when_call_ends
from tsr.tracking.record import DELETED, KILLED, PRUNED, RunRecord, Tag

SETTINGS = {
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # its errors reach the user through tsr's
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # no connection may cross a fork
    # A request outlasts four minutes without a server, and tries more often than by default.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "8",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}


class StoreError(TsrError):
    pass


class DeniedError(InputError):
    """The server refuses the login, or this call with it."""


def configure_mlflow() -> None:
    """Until the call ends, and only what the user has not set."""
    if "MLFLOW_LOGGING_LEVEL" not in os.environ:  # which MLflow read as it was imported
        for logger in map(logging.getLogger, ("mlflow", "alembic")):
            when_call_ends(partial(logger.setLevel, logger.level))
            logger.setLevel(logging.CRITICAL)
    set_variables(**{name: value for name, value in SETTINGS.items() if name not in os.environ})


@contextmanager
def store_call() -> Iterator[None]:
    with uninterrupted():
        try:
            yield
        except (MlflowException, SQLAlchemyError, sqlite3.Error, RequestException) as error:
            if _http_status(error) in (401, 403):
                raise DeniedError(
                    "the MLflow server denies access. Check the login and its rights. It comes from "
                    "MLFLOW_TRACKING_URI, MLFLOW_TRACKING_USERNAME and _PASSWORD, or MLFLOW_TRACKING_TOKEN."
                ) from None
            cause = without_passwords(str(error)).strip().partition("\n")[0]
            raise StoreError(f"the MLflow store failed: {cause[:300]}") from None


def _http_status(error: Exception) -> int | None:
    if isinstance(error, MlflowException):
        return error.get_http_status_code()
    return getattr(getattr(error, "response", None), "status_code", None)


class _Repeating:
    def __init__(self, target: object) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        return partial(self._call, member) if callable(member) else member

    @staticmethod
    def _call(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except (MlflowException, RequestException) as error:
            if "Connection broken" not in str(error):  # MLflow keeps only the text of the cause
                raise
        return method(*arguments, **options)


def repeating[T](target: T) -> T:
    """MLflow waits for an absent server, but fails if one goes away in mid-answer. This makes such a call again."""
    return cast(T, _Repeating(target))


def without_passwords(text: str) -> str:
    text = re.sub(r"(\w://[^/\s:]*):\S*@", r"\1:***@", text)
    return re.sub(r"([?&]password=)[^&\s]*", r"\1***", text)


def restore_hint(uri: str, command: str) -> str:
    return f"To restore it: MLFLOW_TRACKING_URI={shlex.quote(without_passwords(uri))} mlflow {command}"


def to_record(run: Run) -> RunRecord:
    info, data = run.info, run.data
    status = PRUNED if info.status == KILLED and Tag.PRUNED in data.tags else info.status
    return RunRecord(
        info.run_id, info.run_name, status if info.lifecycle_stage == "active" else DELETED, info.start_time / 1000,
        data.params, data.metrics, data.tags, info.experiment_id, info.artifact_uri,
    )  # fmt: skip
