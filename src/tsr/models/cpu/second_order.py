"""Gradients that can be differentiated again, for layers whose own backward pass is opaque to autograd."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def plain_gradients(plain: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> tuple[Tensor | None, ...]:
    """The gradient of each input through `plain`, which is the layer in stock operations, with its graph."""
    # One input may depend on another, as when a layer is used twice. Views keep that path out of these gradients.
    views = [tensor.view_as(tensor) for tensor in inputs]
    found = iter(torch.autograd.grad(plain(*views), [v for v in views if v.requires_grad], grad, create_graph=True))
    return tuple(next(found) if view.requires_grad else None for view in views)
