"""Mixing each image of a batch with another, and their labels with them."""

import math
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from tsr.components import Probability

Positive = Annotated[float, Field(gt=0)]


class Mixed(NamedTuple):
    """Labels that hold by `share` and by the rest. The loss is taken for each, so it need not know of mixing."""

    first: Tensor
    second: Tensor
    share: float


class _Mix(nn.Module):
    capturable = False  # it draws in Python, which the replay of a CUDA graph would skip

    def __init__(self, alpha: float, p: float) -> None:
        super().__init__()
        self.shares, self.p = torch.distributions.Beta(alpha, alpha), p

    def forward(self, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor | Mixed]:
        if float(torch.rand(())) >= self.p:
            return pixels, labels
        # A batch is in random order, so each image's neighbour is as good a partner as any.
        pixels, share = self.mix(pixels, pixels.roll(1, 0), float(self.shares.sample()))
        return pixels, Mixed(labels, labels.roll(1, 0), share)

    def mix(self, pixels: Tensor, others: Tensor, share: float) -> tuple[Tensor, float]:
        raise NotImplementedError


class Mixup(_Mix):
    """Zhang et al., 2018: a weighted mean of two images."""

    def __init__(self, alpha: Positive = 0.2, p: Probability = 1.0) -> None:
        super().__init__(alpha, p)

    def mix(self, pixels: Tensor, others: Tensor, share: float) -> tuple[Tensor, float]:
        return torch.lerp(others, pixels, share), share


class CutMix(_Mix):
    """Yun et al., 2019: a rectangle of the other image. The labels follow the area that is left inside the border."""

    def __init__(self, alpha: Positive = 1.0, p: Probability = 0.5) -> None:
        super().__init__(alpha, p)

    def mix(self, pixels: Tensor, others: Tensor, share: float) -> tuple[Tensor, float]:
        spans, area = [], 1.0
        for side in pixels.shape[2:]:
            middle, reach = int(torch.randint(side, ())), round(side * math.sqrt(1 - share) / 2)
            spans.append(span := slice(max(0, middle - reach), min(side, middle + reach)))
            area *= (span.stop - span.start) / side
        mixed = pixels.clone()
        mixed[:, :, *spans] = others[:, :, *spans]
        return mixed, 1 - area


def mixed_loss(loss: nn.Module, logits: Tensor, labels: Tensor | Mixed) -> Tensor:
    if isinstance(labels, Mixed):
        return labels.share * loss(logits, labels.first) + (1 - labels.share) * loss(logits, labels.second)
    return loss(logits, labels)
