"""A trial epoch with a config's components, so that a bad value shows before a run exists."""

import json
import logging
import warnings
from contextlib import suppress
from typing import NamedTuple

import torch
from pytorch_lightning.callbacks import StochasticWeightAveraging
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.lr_scheduler import ReduceLROnPlateau

from tsr.config.schema import RunConfig
from tsr.errors import InputError, KernelError, blame
from tsr.inference.classifier import VIEW_FAULT
from tsr.runs.datasets import load_splits
from tsr.runs.provenance import code, versions
from tsr.runs.watchers import addons_of
from tsr.scope import once_per_call
from tsr.tasks.registry import task_of
from tsr.tasks.task import Rehearsal, Task
from tsr.training.addons import Addons
from tsr.training.checkpoint import require_storable
from tsr.training.fit import can_bundle, try_trainer
from tsr.training.module import DivergedError, TaskModule
from tsr.training.rates import harsh_rate
from tsr.training.recipe import within_limit

log = logging.getLogger(__name__)
BATCHES = 101  # in an epoch, until the data is known: no round share of them is exactly one, which OneCycleLR refuses
MOST_STEPS = 10_000  # of a schedule that are tried


class Tried(NamedTuple):
    multiply_adds: int  # for one image
    kernel_fault: str = ""  # why it works only with plain layers
    contiguous: bool = False  # whether it works only in that memory format, and `auto` must choose it


def try_components(config: RunConfig) -> Tried:
    """Build everything and train on noise, to meet any bad value now."""
    code(), versions()  # noted as the code is loaded, and once for all of a sweep's forks
    relevant = config.model_copy(update={"seed": 0}).changed("data", fold=None, fingerprint=None)
    return _try(json.dumps(relevant.model_dump()))


def try_on_data(config: RunConfig) -> None:
    """Try what depends on the training set: on its classes, or on the run's true length."""
    own_schedule = not config.scheduler or config.scheduler["_target_"].startswith("tsr.")
    shares = any(isinstance(limit, float) for limit in _limits(config).values())
    if shares or not own_schedule or task_of(config).depends_on_data:
        _try_on_data(json.dumps(config.model_copy(update={"seed": 0}).model_dump()))


@once_per_call
def _try(text: str) -> Tried:
    config = RunConfig.model_validate(json.loads(text))
    torch.set_num_threads(1)  # a process that has started OpenMP's threads cannot fork safely
    try:
        rehearsal = (task := task_of(config)).rehearse(None)
        rehearsal.module.batches = BATCHES
        _try_epoch(task, rehearsal)
    except KernelError as error:
        if config.trainer.kernels == "plain":
            raise
        return try_components(config.changed("trainer", kernels="plain"))._replace(kernel_fault=error.cause)
    except InputError as error:
        if VIEW_FAULT not in str(error) or config.trainer.memory_format == "contiguous":
            raise
        if config.trainer.memory_format != "auto":
            raise InputError(f"{error} Or set trainer.memory_format=contiguous.") from error
        return try_components(config.changed("trainer", memory_format="contiguous"))._replace(contiguous=True)
    return Tried(rehearsal.multiply_adds)


def _try_epoch(task: Task, rehearsal: Rehearsal) -> None:
    """The module's own hooks, in Lightning's order. No callback's hook runs: it may write files or reach a server."""
    config, module, recipe = task.config, rehearsal.module, rehearsal.module.recipe
    module.configure_optimizers()
    _require_validation(config, isinstance(module.scheduler, ReduceLROnPlateau))
    if module.reevaluates and recipe.loop.accumulate_grad_batches > 1:
        raise InputError(
            "'trainer.accumulate_grad_batches' cannot be used: this optimizer evaluates a batch repeatedly."
        )
    addons = addons_of(config, "rehearsal")
    scores = [name for name in task.scores if config.data.val_share != 0 or not name.startswith("val_")]
    addons.check(scores, recipe.keep_best, config.trainer.memory_format == "contiguous")
    _protect_frozen_statistics(module, addons)
    if doubt := harsh_rate(module.optimizer):
        _warn_once(doubt)
    if not (bundled := can_bundle(module, addons)):
        with blame("callbacks", "cannot be used together"):
            try_trainer(module, addons)
    module.open_epoch()
    with blame("optimizer", "fails on this model"):
        _try_step(rehearsal, bundled)
    with blame("model", "fails in evaluation mode"), torch.no_grad():
        module.note("val", module.eval().examine(rehearsal.val))
    settings = [f"scheduler.{name}={value}" for name, value in config.scheduler.items() if name != "_target_"]
    # On noise, a score that is not finite says nothing about the data.
    with blame("scheduler", f"fails with {' '.join(settings) or 'its defaults'}"), suppress(DivergedError):
        module.close_split("val")
        module.close_epoch()
        if module.scheduler:
            module.lr_scheduler_step(module.scheduler)
    for key, part in (("optimizer", module.optimizer), ("scheduler", module.scheduler)):
        with blame(key, "has a state that no checkpoint can hold"):
            require_storable(part and part.state_dict(), key)
    with blame("stop"):
        merits: list[float] = []
        for epoch in range(1, min(recipe.epochs, 100)):
            merits.append(epoch / 100)
            if recipe.stop and recipe.stop(merits):
                break


def _try_step(rehearsal: Rehearsal, bundled: bool) -> None:
    module = rehearsal.module

    @torch.enable_grad()
    def closure() -> torch.Tensor:
        output = module.learn(rehearsal.train)
        module.optimizer.zero_grad()
        output["loss"].backward()
        module.note("train", output)
        return output["loss"].detach()

    if bundled:
        closure()
        module.optimizer.step()
    else:
        module.optimizer_step(0, 0, module.optimizer, closure)
    if not module.rates:
        raise InputError("'optimizer' ignores the closure that Lightning gives to its `step`. Call it there first.")


def _protect_frozen_statistics(module: TaskModule, addons: Addons) -> None:
    """SWA resets every batch norm, and one that stays in evaluation mode would not measure its statistics again."""
    for key in (key for key, found in addons.callbacks.items() if isinstance(found, StochasticWeightAveraging)):
        if any(isinstance(layer, _BatchNorm) and not layer.training for layer in module.train().modules()):
            raise InputError(f"'{key}' would erase the statistics of frozen batch norm layers. Use callbacks=ema.")


@once_per_call
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _require_validation(config: RunConfig, plateau: bool) -> None:
    if config.data.val_share == 0 and (config.stop or plateau):
        key = "stop" if config.stop else "scheduler"
        raise InputError(f"'{key}' follows the validation score, and data.val_share=0 leaves none. Set {key}=none.")


@once_per_call
def _try_on_data(text: str) -> None:
    config = RunConfig.model_validate(json.loads(text))
    task, splits = task_of(config), load_splits(config.data)
    rehearsal = task.rehearse(splits)
    module = rehearsal.module
    for (key, limit), batches in zip(_limits(config).items(), (module.batches, rehearsal.val_batches), strict=True):
        if batches and not within_limit(batches, limit):
            raise InputError(f"'trainer.{key}' is {limit}, which leaves none of the {batches} batches. Raise it.")
    if task.depends_on_data:
        _try_epoch(task, rehearsal)
    module.configure_optimizers()
    if module.scheduler and not isinstance(module.scheduler, ReduceLROnPlateau):
        recipe = module.recipe
        total = recipe.total_steps(module.batches) if recipe.schedule_each_step else recipe.epochs
        with blame("scheduler", f"fails within the run's {total:,} steps"), warnings.catch_warnings(action="ignore"):
            for _ in range(min(total, MOST_STEPS)):
                module.scheduler.step()


def _limits(config: RunConfig) -> dict[str, int | float | None]:
    return {key: getattr(config.trainer, key) for key in ("limit_train_batches", "limit_val_batches")}
