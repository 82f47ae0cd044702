"""What `tsr.train`, `tsr.sweep` and `tsr.results` return."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsr.scope import call_scope
from tsr.tracking.artifacts import CONFIG, MODEL
from tsr.tracking.record import RunRecord, comparable, leader
from tsr.trust import Trust, resume_command, trust

if TYPE_CHECKING:
    import pandas as pd

    from tsr.inference.recogniser import Recogniser
    from tsr.tracking.store import Store

NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?")
CONSTANTS = {"True": True, "False": False}
HASHES = ("data.fingerprint", "init_hash", "init_from", "data.seen_by")  # text, even if all their characters are digits


class _Stored:
    def __init__(self, record: RunRecord, store: str, consent: Trust) -> None:
        self.record, self.store, self.consent = record, store, consent

    @property
    def id(self) -> str:
        """MLflow's, which every command takes."""
        return self.record.id

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def status(self) -> str:
        return self.record.status

    @contextmanager
    def _opened(self) -> "Iterator[Store]":
        from tsr.tracking.store import Store

        with call_scope():
            yield Store(self.store)


class Run(_Stored):
    """A training run in the store."""

    @property
    def metrics(self) -> dict[str, float]:
        """The scores of the kept weights, such as `val_acc` and `test_f1`, and the run's sizes and costs."""
        return dict(self.record.metrics)

    @property
    def config(self) -> Any:
        """The saved config, as a read-only OmegaConf node: `config.optimizer.lr` or `config["optimizer"]["lr"]`."""
        from tsr.config.schema import RunConfig

        with self._opened() as store:
            return RunConfig.from_yaml(store.run(self.id).read(CONFIG), CONFIG).to_node()

    @property
    def curves(self) -> "pd.DataFrame":
        """A row for each epoch, from 1, and the columns `train_loss`, `val_acc`, `val_f1`, `lr` and so on."""
        import pandas as pd

        with self._opened() as store:
            run, keys = store.run(self.id), sorted(key for key in self.record.metrics if key.startswith("epoch/"))
            return pd.DataFrame({key.removeprefix("epoch/"): run.curve(key) for key in keys}).rename_axis("epoch")

    def load(self, whole: bool = False, allow_changed_code: bool = False) -> "Recogniser":
        """The run's model, ready to `predict`, as `tsr.load` gives one.

        Args:
            whole: take each photo as it is, without detecting the sign.
            allow_changed_code: load it although the code of your own model has been edited since.
        """
        from tsr.inference.classifier import Classifier
        from tsr.inference.recogniser import Recogniser
        from tsr.runs.provenance import require_model_code

        with self._opened() as store:
            consent = self.consent
            trust(consent.folders, [*consent.modules, *consent.typed], stay_importable=True)
            run = store.run(self.id)
            if not allow_changed_code:
                require_model_code(run)
            return Recogniser(Classifier.from_bytes(run.read(MODEL), f"the model of run {self.id[:8]}"), whole)

    def __repr__(self) -> str:
        monitor = self.record.monitor.name
        score = f", {monitor}={self.record.metrics[monitor]:.4f}" if monitor in self.record.metrics else ""
        return f"<tsr.Run {self.record.short_id} {self.name!r}: {self.status}{score}>"


class Sweep(_Stored):
    """A grid or a search in the store."""

    def __init__(self, record: RunRecord, ranking: list[RunRecord], store: str, consent: Trust) -> None:
        super().__init__(record, store, consent)
        self.ranking, self.resume_command = ranking, resume_command(record.handle)

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial, the best by validation first, with the columns of `tsr.results`."""
        return table_of(self.ranking)

    @property
    def best(self) -> Run | None:
        """The best trial by validation. None if no trial has a score, or they were validated on different images."""
        first = leader(self.ranking)
        return Run(first, self.store, self.consent) if first and comparable(self.ranking) else None

    def report(self, out: str | os.PathLike[str] | None = None, metric: str | None = None) -> Path:
        """Write the report, as `tsr report` does, and return the path of its page.

        Args:
            out: the folder for the page, and the files beside it. By default `reports/` and the start of the id.
            metric: the validation metric that ranks, such as `val_f1`. By default the trials' `trainer.monitor`.
        """
        from tsr.reports.report import write_report

        with self._opened() as store:
            return write_report(store, [store.run(self.id)], Path(out) if out else None, metric).page

    def __repr__(self) -> str:
        return f"<tsr.Sweep {self.record.short_id} {self.name!r}: {self.status}, {len(self.ranking)} trials>"


def table_of(records: Sequence[RunRecord]) -> "pd.DataFrame":
    import pandas as pd

    heads = pd.DataFrame([(r.id, r.name, r.status) for r in records], columns=["run_id", "name", "status"])
    params = pd.DataFrame([r.swept | {key: _typed(key, text) for key, text in r.params.items()} for r in records])
    metrics = pd.DataFrame([record.metrics for record in records])
    params = params.drop(columns=[*heads, *metrics], errors="ignore")
    return pd.concat([heads, params.sort_index(axis=1), metrics.sort_index(axis=1)], axis=1)


def _typed(key: str, text: str) -> object:
    """MLflow holds params as text. Lists and null stay so: pandas cannot group by one, and would drop the other."""
    if NUMBER.fullmatch(text) and key not in HASHES:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    return CONSTANTS.get(text, text)
