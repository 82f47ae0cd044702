"""The callbacks, loggers and profiler that a config asks for, and those that tsr must refuse."""

from collections.abc import Collection
from dataclasses import dataclass, field
from inspect import isclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, callbacks, profilers
from pytorch_lightning.loggers import Logger, MLFlowLogger

from tsr.components import Spec, build_all, specs_in
from tsr.errors import InputError, suggest
from tsr.targets import Kind, locate
from tsr.training.averaging import EMA
from tsr.training.checkpoint import require_storable

CALLBACK = Kind("a callback", ("tsr.training.averaging",), Callback, strict=True)
LOGGER = Kind("a logger", ("tsr.training.loggers",), Logger, strict=True)
PROFILERS = {
    "simple": profilers.SimpleProfiler,
    "advanced": profilers.AdvancedProfiler,
    "pytorch": profilers.PyTorchProfiler,
}
REFUSED: dict[type, str] = {
    callbacks.BatchSizeFinder: "it changes the batch size, so the saved config would not say what was trained. "
    "Sweep over data.batch_size",
    callbacks.LearningRateFinder: "it changes the learning rate, so the saved config would not say what was trained. "
    "Search over optimizer.lr",
    callbacks.OnExceptionCheckpoint: "it would resume in the middle of an epoch, which is not exact. "
    "tsr saves each epoch itself: use tsr resume",
    MLFlowLogger: "tsr logs to MLflow itself, and this would make a second run, whose status may be wrong. "
    "To choose the store, set MLFLOW_TRACKING_URI",
}
# These set the final weights as training ends, and their own checkpoints do not resume exactly.
WHOLE_RUN = (callbacks.StochasticWeightAveraging, callbacks.ModelPruning)
AVERAGERS = (callbacks.StochasticWeightAveraging, callbacks.WeightAveraging)
FOR_VIEWS = "add trainer.memory_format=contiguous"


@dataclass(frozen=True)
class Addons:
    """Each is under its config key. Their files go to `folder`, unless they name another."""

    callbacks: dict[str, Callback] = field(default_factory=dict)
    loggers: dict[str, Logger] = field(default_factory=dict)
    profiler: profilers.Profiler | None = None
    folder: Path = Path()

    def __bool__(self) -> bool:
        return bool(self.callbacks or self.loggers or self.profiler)

    @property
    def may_write(self) -> bool:
        return bool(self.loggers or self.profiler or any(type(found) is not EMA for found in self.callbacks.values()))

    @property
    def can_resume(self) -> bool:
        return not any(isinstance(callback, WHOLE_RUN) for callback in self.callbacks.values())

    def check(self, scores: Collection[str], keep_best: bool, contiguous: bool) -> None:
        """`scores` are the names that tsr logs."""
        if len(twice := [key for key, callback in self.callbacks.items() if isinstance(callback, AVERAGERS)]) > 1:
            raise InputError(f"'{twice[0]}' and '{twice[1]}' both average the weights. Keep one.")
        others_may_log = any(not _is_stock(callback) for callback in self.callbacks.values())
        for key, addon in (self.callbacks | self.loggers).items():
            if reason := _objection(addon, keep_best, contiguous):
                raise InputError(f"'{key}' is refused: {reason}.")
            watched = getattr(addon, "monitor", None)
            if isinstance(watched, str) and watched.startswith(("test_", "test/")):
                raise InputError(f"'{key}' is refused: it monitors {watched}, and the test set must decide nothing.")
            if isinstance(watched, str) and watched not in (*scores, "epoch", "step") and not others_may_log:
                raise InputError(
                    f"'{key}.monitor' is {watched}, which this run does not log. {suggest(watched, scores)}"
                )
        for key, callback in self.callbacks.items():
            if _is_stock(callback):  # another's state may not exist before its setup
                require_storable(callback.state_dict(), key)


def build_addons(callbacks: Spec, loggers: Spec, profiler: str | None, folder: Path) -> Addons:
    for key, kind, section in (("callbacks", CALLBACK, callbacks), ("logger", LOGGER, loggers)):
        for place, spec in specs_in(section, key).items():  # before any is built, which may already reach a server
            target = locate(spec, kind, place)
            for reason in (why for refused, why in REFUSED.items() if isclass(target) and issubclass(target, refused)):
                raise InputError(f"'{place}' is refused: {reason}.")
    return Addons(
        build_all(callbacks, CALLBACK, "callbacks"),
        build_all(loggers, LOGGER, "logger", {"save_dir": str(folder)}, folder=folder),
        PROFILERS[profiler](dirpath=folder, filename="profile") if profiler else None,
        folder,
    )


def _objection(addon: Any, keep_best: bool, contiguous: bool) -> str | None:
    if isinstance(addon, WHOLE_RUN) and keep_best:
        return "it sets the weights as training ends, and trainer.keep=best would discard them. Add trainer.keep=last"
    if isinstance(addon, callbacks.ModelPruning) and not contiguous:
        return f"torch cannot prune weights that are stored channels last. To use it, {FOR_VIEWS}"
    if isinstance(addon, callbacks.Timer) and addon.time_remaining() is not None:
        return "a run that the clock stops cannot be repeated. Set trainer.max_epochs"
    if isinstance(addon, callbacks.ModelPruning) and not addon._make_pruning_permanent:
        return "a model file cannot hold its masks. Leave make_pruning_permanent on"
    return next((reason for kind, reason in REFUSED.items() if isinstance(addon, kind)), None)


def _is_stock(callback: Callback) -> bool:
    stock = type(callback).__module__.startswith(("pytorch_lightning.", "tsr."))
    return stock and not isinstance(callback, callbacks.LambdaCallback)
