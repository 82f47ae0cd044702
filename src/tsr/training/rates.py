"""Lower learning rates for some weights, under any optimizer and schedule. A weight asks for one by its `lr_scale`."""

from collections import defaultdict
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from tsr.errors import InputError
from tsr.training.recipe import needs_closure

SCALE = "lr_scale"
# OneCycleLR, CyclicLR and ReduceLROnPlateau take rates of their own, and would give each group the same.
SCHEDULED_RATES = ("max_lr", "base_lr", "min_lr")


def with_scaled_rates(optimizer: Optimizer) -> Optimizer:
    """Move such weights to further groups. The first keeps the config's rate, which is the one that a run logs."""
    for group in list(optimizer.param_groups):
        by_scale: dict[float, list[Tensor]] = defaultdict(list)
        for weight in group["params"]:
            by_scale[getattr(weight, SCALE, 1)].append(weight)
        if by_scale.keys() <= {1}:
            continue
        if needs_closure(optimizer):
            raise InputError(f"{type(optimizer).__name__} has one learning rate for all layers. Set model.lr_scale=1.")
        group["params"] = by_scale.pop(1, [])
        for scale, weights in by_scale.items():
            optimizer.add_param_group(group | {"params": weights, "lr": group["lr"] * scale, SCALE: scale})
    return optimizer


def rates_for_groups(scheduler: dict[str, Any], optimizer: Optimizer) -> dict[str, Any]:
    """The settings of one of torch's schedulers, with each rate as a list."""
    scales = [group.get(SCALE, 1) for group in optimizer.param_groups]
    rates = {name: scheduler[name] for name in SCHEDULED_RATES if isinstance(scheduler.get(name), int | float)}
    if set(scales) == {1}:
        return scheduler
    return scheduler | {name: [rate * scale for scale in scales] for name, rate in rates.items()}
