"""A run's artifacts: in a folder, or wherever MLflow keeps them."""

import shutil
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tsr.errors import InputError, TsrError
from tsr.files import write_file
from tsr.tracking.client import repeating, store_call
from tsr.tracking.description import EVALUATIONS, PAGE, REPORT
from tsr.tracking.local import path_of
from tsr.tracking.record import RunRecord


class RunFiles:
    def __init__(self, client: MlflowClient, record: RunRecord) -> None:
        self.client, self.record, self.id = client, record, record.id
        self.folder = path_of(record.artifact_uri) if record.artifact_uri.startswith(("file:", "/")) else None

    @store_call()
    def save(self, name: str, content: bytes | str) -> None:
        if self.folder:
            write_file(self.folder / name, content)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                path = PurePosixPath(name)
                write_file(Path(scratch, path.name), content)
                self._remote.log_artifact(str(Path(scratch, path.name)), "/".join(path.parts[:-1]) or None)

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
    def remove_all(self) -> None:
        """MLflow keeps them in ID/artifacts. A store that says otherwise must not get some other folder removed."""
        if not self.record.artifact_uri.rstrip("/").endswith(f"/{self.id}/artifacts"):
            raise TsrError(f"they are in {self.record.artifact_uri}, which is not a folder of its own")
        if not self.folder:
            self._remote.delete_artifacts()
        elif self.folder.parent.exists():
            shutil.rmtree(self.folder.parent)

    def pages(self) -> list[str]:
        """Those that its description links to. For a run that has none, this takes one listing."""
        names = []
        with suppress(Exception):  # each kind of artifact store has errors of its own
            names += (top := self._listing(""))
            folders = self._listing(EVALUATIONS) if EVALUATIONS in top else []
            for folder in [*folders, *{REPORT.partition("/")[0]}.intersection(top)]:
                names += self._listing(folder)
        return list(filter(PAGE.fullmatch, names))

    @cached_property
    def _remote(self) -> ArtifactRepository:
        return repeating(get_artifact_repository(self.record.artifact_uri, tracking_uri=self.client.tracking_uri))
