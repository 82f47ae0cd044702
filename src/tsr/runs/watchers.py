"""What joins the training loop to a run: its checkpoints, curves and progress, pruning, and callbacks' metrics."""

import logging
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from tsr.config.schema import RunConfig
from tsr.errors import TsrError
from tsr.files import write_file
from tsr.tracking.artifacts import CHECKPOINT, LAST_EPOCH, PROFILE
from tsr.tracking.run import Run
from tsr.training.addons import Addons, build_addons
from tsr.training.checkpoint import Checkpoint, dump_checkpoint
from tsr.training.last_epoch import dump_last_epoch
from tsr.training.module import TaskModule

log = logging.getLogger(__name__)
Report = Callable[[float, str], None]
Pruner = Callable[[Sequence[float]], bool] | None  # judges the merit of each epoch so far
LOGS = "logs"
# Runs are ranked and compared by these, so nothing else may be logged under them.
RESERVED = re.compile(
    r"(train|val|test|best)_.*|(epoch|evaluation)/.*|epochs|kept_epoch|seconds|parameters|multiply_adds"
)


class PrunedError(Exception):
    """A search's pruner has stopped this trial."""


def addons_of(config: RunConfig, name: str) -> Addons:
    return build_addons(config.callbacks, config.logger, config.trainer.profiler, Path(LOGS, name).absolute())


@contextmanager
def log_folder(run: Run, addons: Addons) -> Iterator[None]:
    """Give the user's callbacks a folder. Afterwards say what is in it, and attach the profiler's report."""
    folder = addons.folder
    if addons.may_write:
        with suppress(TsrError):  # whatever needs the folder will say that it cannot write
            write_file(folder / ".gitignore", "*\n")  # or every later run would count as an uncommitted change
    yield
    if addons.profiler and (report := folder / "fit-profile.txt").is_file():
        run.save(PROFILE, content := report.read_bytes())
        log.info("%s", content.decode(errors="replace"))
    if addons.may_write and folder.is_dir():
        if [path.name for path in folder.iterdir()] == [".gitignore"]:
            shutil.rmtree(folder)
        else:
            log.info("Lightning's files are in %s", folder)


class Record:
    """The checkpoint comes first. So a kill may leave a curve behind it, which `log_curves` mends, but never ahead."""

    def __init__(self, run: Run, module: TaskModule, pruner: Pruner, is_last: bool) -> None:
        self.run, self.module, self.pruner = run, module, pruner
        self.is_last, self.goes_on = is_last, False  # of the run's stages, and to the next one
        self.logged = set(run.curve("epoch/lr"))

    def epoch_done(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint and not self.goes_on:  # or the stage's final weights would replace what the next one needs
            self.run.save(CHECKPOINT, dump_checkpoint(checkpoint))
        self.log_curves()
        if self.pruner and not (checkpoint or {}).get("finished") and self.pruner(self.module.merits):
            raise PrunedError

    def keep_last(self, checkpoint: Checkpoint) -> None:
        if self.is_last:
            is_final = bool(self.module.batch_sizes)  # no callback will put a last touch to the weights
            kept = self.module.best_weights or (self.module.model.state_dict() if is_final else {})
            self.run.save(LAST_EPOCH, dump_last_epoch(checkpoint, kept))
        else:
            self.run.save(CHECKPOINT, dump_checkpoint(checkpoint))
        self.goes_on = not self.is_last

    def log_curves(self) -> None:
        for step, epoch in enumerate(self.module.history, 1):
            if step not in self.logged:
                self.run.log({f"epoch/{name}": value for name, value in epoch.items() if name != "seconds"}, step)
                self.logged.add(step)


class Progress(Callback):
    def __init__(self, report: Report) -> None:
        self.report = report

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        done, name = len(module.history), module.recipe.monitor.name
        score = f", {name} {module.history[-1][name]:.4f}" if done and name in module.history[-1] else ""
        share = (done + (index + 1) / trainer.num_training_batches) / trainer.max_epochs
        self.report(share, f"epoch {done + 1}/{trainer.max_epochs}{score}")


class RunLogger(Logger):
    """Takes what callbacks log to the MLflow run, each epoch. Like MLFlowLogger, it has `experiment` and `run_id`."""

    name = version = ""

    def __init__(self, run: Run, curves: Collection[str], folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.run, self.experiment, self.run_id = run, run.client, run.id
        self.skipped = {"epoch", *curves}  # the run has these by epoch
        self.waiting: list[tuple[str, float, int]] = []
        self.stored: dict[str, Collection[int]] = {}

    @property
    def save_dir(self) -> str:
        """What `trainer.log_dir` gives."""
        return str(self.folder)

    def log_hyperparams(self, *arguments: Any, **options: Any) -> None:
        """The run has its params."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for name in metrics.keys() - self.skipped:
            key = "/".join(part for part in re.sub(r"[^\w. /-]", "_", name).split("/") if part.strip("."))[:200] or "_"
            key = f"callback/{key}" if RESERVED.fullmatch(key) else key
            key = "step/train_loss" if name == "train_loss_step" else key
            self.waiting.append((key, float(metrics[name]), int(step or 0)))

    def save(self) -> None:
        """A resumed run repeats the steps after its checkpoint, and some of them may be stored already."""
        for key in {point[0] for point in self.waiting} - self.stored.keys():
            self.stored[key] = self.run.curve(key).keys()
        points, self.waiting = [point for point in self.waiting if point[2] not in self.stored[point[0]]], []
        if points:
            self.run.log_points(points)

    def finalize(self, status: str) -> None:
        if status == "success":
            self.save()
