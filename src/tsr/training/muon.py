"""Muon (Jordan et al., 2024): momentum whose update to each weight matrix is made orthogonal."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from tsr.components import Amount, Share


class Muon(torch.optim.Optimizer):
    """Muon for convolution filters, and AdamW for the rest. `torch.optim.Muon` takes neither filters nor the rest."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: Amount = 0.035,
        momentum: Share = 0.9,
        weight_decay: Amount = 0.1,
        adam_lr: Amount = 0.015,
    ) -> None:
        params = list(params)
        filters = {"params": [p for p in params if p.ndim == 4]}
        rest: dict[str, Any] = {"params": [p for p in params if p.ndim != 4], "lr": adam_lr, "weight_decay": 0.0}
        super().__init__([filters, rest], {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            self._step_filters(self.param_groups[0])
            self._step_rest(self.param_groups[1])
        return loss

    def _step_filters(self, group: dict[str, Any]) -> None:
        for weight in (p for p in group["params"] if p.grad is not None):
            if not (state := self.state[weight]):
                state["velocity"] = torch.zeros_like(weight)
            state["velocity"].lerp_(weight.grad, 1 - group["momentum"])
            direction = weight.grad.lerp(state["velocity"], group["momentum"]).permute(0, 2, 3, 1)
            update = orthogonalise(direction.flatten(1)).view(direction.shape).permute(0, 3, 1, 2)
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])

    def _step_rest(self, group: dict[str, Any]) -> None:
        weights = [p for p in group["params"] if p.grad is not None]
        for weight in weights:
            if not (state := self.state[weight]):
                state.update(mean=torch.zeros_like(weight), square=torch.zeros_like(weight), step=torch.tensor(0.0))
        means, squares, steps = ([self.state[p][name] for p in weights] for name in ("mean", "square", "step"))
        adamw(
            weights, [p.grad for p in weights], means, squares, [], steps, foreach=True, amsgrad=False,
            beta1=0.9, beta2=0.99, lr=group["lr"], weight_decay=group["weight_decay"], eps=1e-8, maximize=False,
        )  # fmt: skip


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by five Newton-Schulz steps.

    The steps run on the small Gram matrix and are collected in `product`, so the wide matrix is touched only twice.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, product = matrix @ matrix.T, None
    for remaining in reversed(range(5)):
        step = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        step.diagonal().add_(3.4445)
        product = step if product is None else step @ product
        if remaining:
            gram = step @ gram @ step
    assert product is not None
    return product @ matrix
