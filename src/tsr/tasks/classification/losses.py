"""The options of the `loss` group. Labels are class ids, or a probability for each class."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.components import Amount
from tsr.errors import InputError

ClassWeights = Literal["balanced"] | list[Amount] | None


class CrossEntropy(nn.Module):
    """With `class_weights`, the mean in which each image counts by the weight of its class."""

    weights: Tensor | None

    def __init__(self, class_counts: Tensor, class_weights: ClassWeights = None, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        self.register_buffer("weights", _weights(class_weights, class_counts), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.weights is None:
            return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        return self.mean(
            F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing, reduction="none"), labels
        )

    def mean(self, losses: Tensor, labels: Tensor) -> Tensor:
        if self.weights is None:
            return losses.mean()
        weights = (labels * self.weights).sum(1) if labels.ndim > 1 else self.weights[labels]
        return (losses * weights).sum() / weights.sum().clamp(min=1e-12)


class Focal(CrossEntropy):
    """Lin et al., 2017: each class's term of the cross-entropy, times (1 - its probability) ** gamma."""

    def __init__(
        self,
        class_counts: Tensor,
        gamma: Amount = 2.0,
        class_weights: ClassWeights = None,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(class_counts, class_weights, label_smoothing)
        self.gamma = gamma

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        logs = logits.log_softmax(1)
        terms = (1 - logs.exp()).clamp(min=1e-7) ** self.gamma * logs  # at 0, a gamma below 1 has no finite gradient
        losses = -(labels * terms).sum(1) if labels.ndim > 1 else F.nll_loss(terms, labels, reduction="none")
        if self.label_smoothing:
            losses = torch.lerp(losses, -terms.mean(1), self.label_smoothing)
        return self.mean(losses, labels)


def _weights(setting: ClassWeights, counts: Tensor) -> Tensor | None:
    if setting == "balanced":  # as scikit-learn has it, so that each class counts the same in all
        return counts.sum() / (counts.count_nonzero() * counts.clamp(min=1))
    if setting is not None and (len(setting) != len(counts) or not any(setting)):
        raise InputError(f"'loss.class_weights' needs a weight for each of the {len(counts)} classes, not all zero.")
    return None if setting is None else torch.tensor(setting, dtype=torch.float32)
