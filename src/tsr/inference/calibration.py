"""Temperature scaling (Guo et al., 2017): one divisor for the logits, so that a probability means what it says."""

import torch
from torch import Tensor
from torch.nn import functional as F


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The one with the least loss. The smoothing keeps a small set without mistakes from claiming certainty."""
    logits, labels, smoothing = logits.cpu(), labels.cpu(), 1 / (len(labels) + 2)

    def loss(temperature: float) -> float:
        return float(F.cross_entropy(logits / temperature, labels, label_smoothing=smoothing))

    candidates = torch.logspace(-2, 2, 65, base=2).tolist()
    nearest = candidates.index(min(candidates[::8], key=loss))
    return min(candidates[max(0, nearest - 7) : nearest + 8], key=loss)
