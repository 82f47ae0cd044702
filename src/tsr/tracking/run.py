"""One run in the store: its status, numbers and description."""

import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from tsr.errors import TsrError, one_line
from tsr.folders import cache_folder
from tsr.tracking.client import DeniedError, restore_hint, store_call, to_record, without_passwords
from tsr.tracking.description import DESCRIPTION, PAGE, TRACEBACK, description, related_runs
from tsr.tracking.heartbeat import Heartbeat
from tsr.tracking.record import DELETED, FAILED, KILLED, PRUNED, RUNNING, RunRecord, Tag
from tsr.tracking.run_files import RunFiles
from tsr.tracking.views import sweep_view


class DeletedError(TsrError):
    """Someone has deleted the run in MLflow, which then takes no more changes to it."""


class Run(RunFiles):
    def __init__(self, client: MlflowClient, record: RunRecord) -> None:
        super().__init__(client, record)
        # Beside its artifacts if they are in a folder, where every user of the store finds it.
        place = self.folder.parent / "heartbeat" if self.folder else cache_folder() / "heartbeats" / self.id
        self._heartbeat = Heartbeat(place)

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
    def log_datasets(self, datasets: Iterable[Dataset]) -> None:
        """MLflow ignores those that the run has already."""
        inputs = [DatasetInput(dataset, [InputTag(MLFLOW_DATASET_CONTEXT, "training")]) for dataset in datasets]
        with self._changing():
            try:
                self.client.log_inputs(self.id, inputs)
            except MlflowException:  # of two runs that bring a new data set at once, one fails to create it
                self.client.log_inputs(self.id, inputs)

    @store_call()
    def curve(self, key: str) -> dict[int, float]:
        return dict(sorted((point.step, point.value) for point in self.client.get_metric_history(self.id, key)))

    def save(self, name: str, content: bytes | str) -> None:
        super().save(name, content)
        if PAGE.fullmatch(name):
            self.describe()

    def untag(self, tag: Tag) -> None:
        """A login that may not delete a tag empties it."""
        try:
            with store_call(), self._changing():
                self.client.delete_tag(self.id, tag)
        except DeniedError:
            self.log(tags={tag: ""})

    @store_call()
    def reopen(self, owner: str, status: str = RUNNING) -> None:
        self.log(tags={Tag.OWNER: owner})
        self._heartbeat.beat()
        if self.refresh().cause:
            self.untag(Tag.CAUSE)
            self.remove(TRACEBACK)
        with self._changing():
            self.client.update_run(self.id, status)
        self.refresh()
        self.describe()

    @store_call()
    def end(self, status: str, cause: str = "", when: float | None = None) -> None:
        """Close the run, unless it is closed already, or deleted. `when` is its end time, if that is not now."""
        if self.refresh().is_open:
            with suppress(DeletedError), self._changing():
                if cause:
                    self.log(tags={Tag.CAUSE: without_passwords(cause)[:2000]})
                self.describe(status)
                self.client.set_terminated(self.id, status, int(when * 1000) if when else None)
            self.refresh()
        self._heartbeat.clear()

    @store_call()
    def last_alive(self) -> float:
        """Without a heartbeat, as for a run of 0.1.0, this is when it last logged a metric or was closed."""
        run = self.client.get_run(self.id)
        times = [run.info.start_time, run.info.end_time or 0, *(m.timestamp for m in run.data.to_proto().metrics)]
        return min(time.time(), max(self._heartbeat.last(), max(times) / 1000))

    def describe(self, ending: str | None = None) -> None:
        """Bring tsr's lines in the description up to date, if the store allows it. `ending` is its next status."""
        with suppress(TsrError), store_call():
            if self.record.is_sweep and (ending or not self.record.is_open):
                sweep_view(self.client, self.record).save(self.client)  # to which it links
            pages = self.pages()
            related = {run_id: self._related(run_id) for run_id in related_runs(self.refresh()).values()}
            record = self.refresh() if related else self.record  # the user may just have saved a note
            if record.status == DELETED:
                return
            status = PRUNED if ending == KILLED and Tag.PRUNED in record.tags else ending or record.status
            text = description(replace(record, status=status), related, pages)
            if text != record.tags.get(DESCRIPTION, ""):
                self.log(tags={DESCRIPTION: text})
                self.record = replace(record, tags=record.tags | {DESCRIPTION: text})

    def _related(self, run_id: str) -> RunRecord | None:
        with suppress(DeniedError):
            return self._fetch(run_id)
        return None

    @contextmanager
    def truthful(self) -> Iterator[None]:
        """Whatever exception leaves the block, the run's status says so. Its heartbeat dates a sudden death."""
        try:
            with self._heartbeat.beating():
                yield
        except KeyboardInterrupt:
            self.end(KILLED, "interrupted")
            raise
        except BaseException as error:
            with suppress(TsrError):  # a full disk must not hide the first error
                self.end(FAILED, one_line(error))
                self.save(TRACEBACK, without_passwords(traceback.format_exc()))
            raise
        if not self.record.is_open:
            self._heartbeat.clear()  # it beat on after the run was closed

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
