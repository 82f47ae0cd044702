"""How to train, whatever the task."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pytorch_lightning import seed_everything
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tsr.components import parameters_of
from tsr.monitor import Monitor


@dataclass(frozen=True)
class Loop:
    """Arguments of Lightning's Trainer."""

    gradient_clip_val: float | None = None
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"
    accumulate_grad_batches: int = 1
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    log_every_n_steps: int = 50

    @property
    def is_plain(self) -> bool:
        """Whether every batch is used, each for one ordinary step."""
        limited = self.limit_train_batches is not None or self.limit_val_batches is not None
        return not (self.gradient_clip_val or self.accumulate_grad_batches > 1 or limited)


@dataclass(frozen=True)
class Recipe:
    """`scheduler` takes the optimizer and the number of steps in the whole run."""

    optimizer: Callable[[Iterable[nn.Parameter]], Optimizer]
    epochs: int
    seed: int = 0
    scheduler: Callable[[Optimizer, int], LRScheduler] | None = None
    schedule_each_step: bool = False
    monitor: Monitor = field(default_factory=Monitor)
    stop: Callable[[Sequence[float]], bool] | None = None
    keep_best: bool = True
    bf16: bool = False
    loop: Loop = Loop()
    extended_after: int = 0  # these epochs were trained on the schedule of a shorter run

    def total_steps(self, batches: int) -> int:
        """The optimizer's steps, if an epoch has so many batches."""
        used = max(1, within_limit(batches, self.loop.limit_train_batches))
        return self.epochs * math.ceil(used / self.loop.accumulate_grad_batches)


def within_limit(batches: int, limit: int | float | None) -> int:
    """As in Lightning, a whole number is a count, and a float is a share."""
    return batches if limit is None else min(batches, limit) if isinstance(limit, int) else int(batches * limit)


def seed_epoch(seed: int, epoch: int) -> None:
    """All randomness follows from the seed and the epoch, so a resumed run needs no saved random state."""
    seed_everything(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]), verbose=False)


def needs_closure(optimizer: Optimizer) -> bool:
    """Whether it evaluates a batch several times, as LBFGS does."""
    closure = parameters_of(type(optimizer).step).get("closure")
    return closure is not None and closure.default is closure.empty
