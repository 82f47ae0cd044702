"""Muon (Jordan et al., 2024): momentum whose update to each weight matrix is made orthogonal."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from tsr.components import Amount, Share

MAX_PADDED = 2**26  # values. For ResNet-50 the padding would take 2 GB, and most of the arithmetic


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
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "capturable": False}
        super().__init__([filters, rest], defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                weights = [p for p in group["params"] if p.grad is not None]
                if filters := [p for p in weights if p.ndim == 4]:
                    self._step_filters(group, filters)
                if rest := [p for p in weights if p.ndim != 4]:
                    self._step_rest(group, rest)
        return loss

    def _step_filters(self, group: dict[str, Any], weights: list[Tensor]) -> None:
        grads, velocities = _grads(weights), self._state(weights, "velocity", torch.zeros_like)
        torch._foreach_lerp_(velocities, grads, 1 - group["momentum"])
        directions = [d.permute(0, 2, 3, 1) for d in torch._foreach_lerp(grads, velocities, group["momentum"])]
        matrices = zip(orthogonalise_all([d.flatten(1) for d in directions], group["lr"]), directions, strict=True)
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(weights, [m.contiguous().view(d.shape).permute(0, 3, 1, 2) for m, d in matrices])

    def _step_rest(self, group: dict[str, Any], weights: list[Tensor]) -> None:
        means, squares = (self._state(weights, name, torch.zeros_like) for name in ("mean", "square"))
        adamw(
            weights, _grads(weights), means, squares, [],
            self._state(weights, "step", lambda weight: weight.new_zeros(())), fused=True, amsgrad=False,
            beta1=0.9, beta2=0.99, lr=group["lr"], weight_decay=group["weight_decay"], eps=1e-8, maximize=False,
        )  # fmt: skip

    def _state(self, weights: list[Tensor], name: str, start: Callable[[Tensor], Tensor]) -> list[Tensor]:
        for weight in weights:
            state = self.state[weight]
            state[name] = state[name].to(weight.device) if name in state else start(weight)
        return [self.state[weight][name] for weight in weights]


def _grads(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def orthogonalise_all(matrices: list[Tensor], scale: float | Tensor) -> list[Tensor]:
    """On a GPU, zeros pad the matrices to one shape, which changes no result and takes a sixth of the kernels."""
    shape = len(matrices), *map(max, zip(*(m.shape for m in matrices), strict=True))
    if matrices[0].is_cpu or math.prod(shape) > MAX_PADDED:
        return [orthogonalise(matrix[None])[0].mul_(scale) for matrix in matrices]
    stack = matrices[0].new_zeros(shape)
    for layer, matrix in zip(stack, matrices, strict=True):
        layer[: len(matrix), : matrix.shape[1]] = matrix
    return [layer[: len(m), : m.shape[1]] for layer, m in zip(orthogonalise(stack) * scale, matrices, strict=True)]


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring all singular values of each matrix in a stack near 1, by five Newton-Schulz steps.

    The steps run on the small Gram matrix and are collected in `product`, so the wide matrix is touched only twice.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    gram, product = matrices @ matrices.mT, None
    for remaining in reversed(range(5)):
        step = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        step.diagonal(dim1=1, dim2=2).add_(3.4445)
        product = step if product is None else step @ product
        if remaining:
            gram = step @ gram @ step
    assert product is not None
    return product @ matrices
