"""The sections that every task reads alike: the optimizer, its schedule, the stop rule and Lightning's loop."""

from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from inspect import isclass

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tsr.components import build, parameters_of
from tsr.config.schema import RunConfig
from tsr.monitor import Monitor
from tsr.targets import Kind, locate
from tsr.training.rates import rates_for_groups, with_scaled_rates
from tsr.training.recipe import Loop, Recipe

OPTIMIZER = Kind("an optimizer", ("torch.optim", "tsr.training.muon"), Optimizer)
TORCH_SCHEDULER = Kind("a scheduler", ("torch.optim.lr_scheduler",), LRScheduler)
SCHEDULE = Kind("a scheduler", ("tsr.training.schedules",))
STOP_RULE = Kind("a stop rule", ("tsr.training.stopping",))


def recipe_of(config: RunConfig, monitor: Monitor) -> Recipe:
    scheduler, each_step, trainer = None, False, config.trainer
    if spec := config.scheduler:
        kind = TORCH_SCHEDULER if str(spec.get("_target_")).startswith("torch.") else SCHEDULE
        target = locate(spec, kind, "scheduler")
        each_step = "total_steps" in parameters_of(target)
        if isclass(target) and issubclass(target, ReduceLROnPlateau) and spec.get("mode") == "max":
            spec = spec | {"mode": monitor.mode}  # `max` means the monitor's best
        scheduler = partial(_scheduler, spec, kind)
    return Recipe(
        optimizer=partial(_optimizer, config.optimizer),
        epochs=trainer.max_epochs,
        seed=config.seed,
        scheduler=scheduler,
        schedule_each_step=each_step,
        monitor=monitor,
        stop=build(config.stop, STOP_RULE, "stop") if config.stop else None,
        keep_best=trainer.keep == "best",
        bf16=trainer.precision == "bf16",
        extended_after=[0, *trainer.stages][-2],
        loop=Loop(**{field.name: getattr(trainer, field.name) for field in fields(Loop)}),
    )


def _optimizer(spec: dict[str, object], parameters: Iterable[nn.Parameter]) -> Optimizer:
    return with_scaled_rates(build(spec, OPTIMIZER, "optimizer", params=list(parameters)))


def _scheduler(spec: dict[str, object], kind: Kind, optimizer: Optimizer, total_steps: int) -> LRScheduler:
    spec = rates_for_groups(spec, optimizer) if kind is TORCH_SCHEDULER else spec
    return build(spec, kind, "scheduler", optimizer=optimizer, total_steps=total_steps)
