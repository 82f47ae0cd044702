"""Averaging a model's weights over its training."""

import torch
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor

from tsr.components import Share


class EMA(WeightAveraging):
    """An exponential moving average, which is validated and kept in place of the weights that are trained.

    After n steps the decay is at most (1 + n) / (10 + n), so that a short run does not keep its random start.
    """

    def __init__(self, decay: Share = 0.999) -> None:
        def update(averages: list[Tensor], weights: list[Tensor], steps: Tensor) -> None:
            if averages[0].is_floating_point():
                torch._foreach_lerp_(averages, weights, 1 - min(decay, (1 + int(steps)) / (10 + int(steps))))
            else:  # batch norm's counters
                torch._foreach_copy_(averages, weights)

        super().__init__(multi_avg_fn=update)
