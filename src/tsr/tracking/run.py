"""One run in the store: its status, numbers and files."""

import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from tsr.errors import InputError, TsrError, one_line
from tsr.files import write_file
from tsr.tracking.client import DeniedError, repeating, restore_hint, store_call, to_record, without_passwords
from tsr.tracking.description import DESCRIPTION, EVALUATIONS, PAGE, REPORT, TRACEBACK, description, related_runs
from tsr.tracking.local import path_of
from tsr.tracking.record import DELETED, FAILED, KILLED, PRUNED, RUNNING, RunRecord, Tag


class DeletedError(TsrError):
    """Someone has deleted the run in MLflow, which then takes no more changes to it."""


class Run:
    def __init__(self, client: MlflowClient, record: RunRecord) -> None:
        self.client, self.record, self.id = client, record, record.id
        self.folder = path_of(record.artifact_uri) if record.artifact_uri.startswith(("file:", "/")) else None

    @store_call()
    def refresh(self) -> RunRecord:
        self.record = self._fetch(self.id) or replace(self.record, status=DELETED)  # and purged, by mlflow gc
        return self.record

    @store_call()
    def _fetch(self, run_id: str) -> RunRecord | None:
        try:
            return to_record(self.client.get_run(run_id))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    @store_call()
    def log(
        self,
        metrics: Mapping[str, float] | None = None,
        step: int = 0,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        now = int(time.time() * 1000)
        with self._changing():
            self.client.log_batch(
                self.id,
                [Metric(key, value, now, step) for key, value in (metrics or {}).items()],
                [Param(key, str(value)[:MAX_PARAM_VAL_LENGTH]) for key, value in (params or {}).items()],
                [RunTag(str(key), str(value)) for key, value in (tags or {}).items()],
                synchronous=True,
            )

    @store_call()
    def log_points(self, points: Iterable[tuple[str, float, int]]) -> None:
        """Each is a metric's name, its value and its step."""
        now = int(time.time() * 1000)
        with self._changing():
            self.client.log_batch(
                self.id, [Metric(key, value, now, step) for key, value, step in points], synchronous=True
            )

    def log_once(
        self,
        metrics: Mapping[str, float] | None = None,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        """Log what the run does not have yet. An earlier attempt may have been killed just after logging it."""
        record = self.refresh()
        metrics = {key: value for key, value in (metrics or {}).items() if key not in record.metrics}
        params = {key: value for key, value in (params or {}).items() if key not in record.params}
        self.log(metrics, params=params, tags=tags)

    @store_call()
    def curve(self, key: str) -> dict[int, float]:
        return dict(sorted((point.step, point.value) for point in self.client.get_metric_history(self.id, key)))

    @store_call()
    def save(self, name: str, content: bytes | str) -> None:
        if self.folder:
            write_file(self.folder / name, content)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                path = PurePosixPath(name)
                write_file(Path(scratch, path.name), content)
                self._remote.log_artifact(str(Path(scratch, path.name)), "/".join(path.parts[:-1]) or None)
        if PAGE.fullmatch(name):
            self.describe()

    @store_call()
    def has(self, name: str) -> bool:
        return (self.folder / name).exists() if self.folder else name in self._listing(name.rpartition("/")[0])

    def _listing(self, folder: str) -> list[str]:
        if self.folder:
            return [path.relative_to(self.folder).as_posix() for path in (self.folder / folder).glob("*")]
        return [file.path for file in self._remote.list_artifacts(folder or None)]

    @store_call()
    def read(self, name: str) -> bytes:
        if not self.has(name):
            raise InputError(f"run {self.record.short_id} ({self.record.status}) has no {name}.")
        if self.folder:
            return (self.folder / name).read_bytes()
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self._remote.download_artifacts(name, scratch)).read_bytes()

    @store_call()
    def remove(self, name: str) -> None:
        """Tidy up, if that is allowed. The right to write to a server or a bucket does not include it."""
        with suppress(Exception):  # each kind of artifact store has errors of its own
            if self.folder:
                (self.folder / name).unlink(missing_ok=True)
            elif self.has(name):
                self._remote.delete_artifacts(name)

    @store_call()
    def reopen(self, owner: str, status: str = RUNNING) -> None:
        self.log(tags={Tag.OWNER: owner})
        if self.refresh().cause:
            try:
                with store_call(), self._changing():
                    self.client.delete_tag(self.id, Tag.CAUSE)
            except DeniedError:
                self.log(tags={Tag.CAUSE: ""})
            self.remove(TRACEBACK)
        with self._changing():
            self.client.update_run(self.id, status)
        self.refresh()
        self.describe()

    @store_call()
    def end(self, status: str, cause: str = "") -> None:
        """Close the run, unless it is closed already, or deleted."""
        if self.refresh().is_open:
            with suppress(DeletedError), self._changing():
                if cause:
                    self.log(tags={Tag.CAUSE: without_passwords(cause)[:2000]})
                self.describe(status)
                self.client.set_terminated(self.id, status)
            self.refresh()

    def describe(self, ending: str | None = None) -> None:
        """Bring tsr's lines in the description up to date, if the store allows it. `ending` is its next status."""
        with suppress(TsrError), store_call():
            pages = self._pages()
            related = {run_id: self._related(run_id) for run_id in related_runs(self.refresh()).values()}
            record = self.refresh() if related else self.record  # the user may just have saved a note
            if record.status == DELETED:
                return
            status = PRUNED if ending == KILLED and Tag.PRUNED in record.tags else ending or record.status
            if (text := description(replace(record, status=status), related, pages)) != record.tags.get(
                DESCRIPTION, ""
            ):
                self.log(tags={DESCRIPTION: text})
                self.record = replace(record, tags=record.tags | {DESCRIPTION: text})

    def _related(self, run_id: str) -> RunRecord | None:
        with suppress(DeniedError):
            return self._fetch(run_id)
        return None

    def _pages(self) -> list[str]:
        """One listing for a run that has none."""
        names = []
        with suppress(Exception):  # each kind of artifact store has errors of its own
            names += (top := self._listing(""))
            folders = self._listing(EVALUATIONS) if EVALUATIONS in top else []
            for folder in [*folders, *{REPORT.partition("/")[0]}.intersection(top)]:
                names += self._listing(folder)
        return list(filter(PAGE.fullmatch, names))

    @contextmanager
    def truthful(self) -> Iterator[None]:
        """Whatever exception leaves the block, the run's status says so."""
        try:
            yield
        except KeyboardInterrupt:
            self.end(KILLED, "interrupted")
            raise
        except BaseException as error:
            with suppress(TsrError):  # a full disk must not hide the first error
                self.end(FAILED, one_line(error))
                self.save(TRACEBACK, without_passwords(traceback.format_exc()))
            raise

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            if error.get_http_status_code() in (400, 404) and self.refresh().status == DELETED:
                raise DeletedError(f"{self.record.short_id} was deleted in MLflow. {self.restore_hint}") from None
            raise

    @property
    def restore_hint(self) -> str:
        return restore_hint(self.client.tracking_uri, f"runs restore --run-id {self.id}")

    @cached_property
    def _remote(self) -> ArtifactRepository:
        return repeating(get_artifact_repository(self.record.artifact_uri, tracking_uri=self.client.tracking_uri))
