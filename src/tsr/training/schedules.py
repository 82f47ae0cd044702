"""Learning-rate schedules that span the whole run, however long it is."""

import math
from collections.abc import Callable

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from tsr.components import Share


def linear(optimizer: Optimizer, total_steps: int, warmup: Share = 0.1) -> LambdaLR:
    """Up in a straight line, and then down in one, to zero."""
    return _warm_then(lambda done: 1 - done, optimizer, total_steps, warmup)


def cosine(optimizer: Optimizer, total_steps: int, warmup: Share = 0.0) -> LambdaLR:
    """Up in a straight line, and then down half a cosine, to zero."""
    return _warm_then(lambda done: (1 + math.cos(math.pi * done)) / 2, optimizer, total_steps, warmup)


def _warm_then(decay: Callable[[float], float], optimizer: Optimizer, total_steps: int, warmup: float) -> LambdaLR:
    rise = int(warmup * total_steps)
    return LambdaLR(optimizer, lambda i: (i + 1) / rise if i < rise else decay((i - rise) / (total_steps - rise)))
