"""Lower learning rates for some weights, under any optimizer and schedule. A weight asks for one by its `lr_scale`."""

from collections import defaultdict
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from tsr.errors import InputError
from tsr.training.muon import Muon
from tsr.training.recipe import needs_closure

SCALE = "lr_scale"
# OneCycleLR, CyclicLR and ReduceLROnPlateau take rates of their own, and would give each group the same.
SCHEDULED_RATES = ("max_lr", "base_lr", "min_lr")
MOST_FOR_DENSE = 0.001  # pretrained transformers are usually fine-tuned at a tenth of this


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


def harsh_rate(optimizer: Optimizer) -> str | None:
    """Muon's `adam_lr` is meant for biases and a classifier, and a transformer is nearly all dense layers."""
    if not isinstance(optimizer, Muon):
        return None
    groups = optimizer.param_groups
    rates = {w: g.get("initial_lr", g["lr"]) for g in groups for w in g["params"] if hasattr(w, SCALE)}
    dense = [weight for weight in rates if weight.ndim == 2 and weight.requires_grad]
    if (
        2 * sum(map(Tensor.numel, dense)) <= sum(map(Tensor.numel, rates))
        or (rate := rates[dense[0]]) <= MOST_FOR_DENSE
    ):
        return None
    return (
        f"this model is mostly dense layers, which Muon leaves to AdamW. Its rate of {rate:.2g} may undo the "
        "pretraining. Use optimizer=adamw, or lower 'optimizer.adam_lr'."
    )
