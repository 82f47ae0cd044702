"""Faster forms of stock layers. Each is tested against the plain one."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.errors import KernelError, one_line
from tsr.models.cpu.winograd import Winograd, tile_for


class PlainConvPool(nn.Conv2d):
    """Convolution without padding, 2×2 max pooling, then ReLU, which has a quarter of the work in that order."""

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(super().forward(x), 2).relu()


class ConvPool(PlainConvPool):
    def __init__(self, channels: int, filters: int, kernel: int) -> None:
        super().__init__(channels, filters, kernel)

    def forward(self, x: Tensor) -> Tensor:
        # Wide layers suit the stock convolution, and classifying a few images does not repay loading the loops.
        worthwhile = self.in_channels <= 16 and (torch.is_grad_enabled() or len(x) > 4)
        fits = x.ndim == 4 and x.shape[1] == self.in_channels and len(x) > 0 and min(x.shape[2:]) > self.kernel_size[0]
        if worthwhile and fits and _plain_cpu(x):  # the loops check no bounds
            return _loops("sparse").SparseConvPool.apply(x, self.weight, self.bias)
        return super().forward(x)


class Conv3(nn.Conv2d):
    """A 3×3 convolution with padding and no bias."""

    def __init__(self, channels: int, filters: int, stride: int = 1) -> None:
        super().__init__(channels, filters, 3, stride, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # Moving the tiles about costs more than it saves in a narrow layer, and gains little from more threads.
        wide = self.in_channels >= 48 and self.in_channels * self.out_channels >= 2048 * torch.get_num_threads() ** 2
        if wide and self.stride == (1, 1) and _plain_cpu(x) and len(x) and (tile := tile_for(x)):
            return Winograd.apply(x, self.weight, tile)
        return super().forward(x)


class Dropout(nn.Dropout):
    """On a CPU, drawing the mask is the main cost."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and x.is_cpu):
            return super().forward(x)
        mask = torch.empty_like(x, dtype=torch.float32)
        fill = _loops("kernels").dropout_mask()
        fill(mask.as_strided([mask.numel()], [1]).numpy(), int(torch.randint(2**63 - 1, ())), self.p)
        return x * mask.to(x.dtype)


def use_plain_layers(network: nn.Module) -> None:
    """Turn each fast layer into the one that it is derived from, with the same weights."""
    for layer in network.modules():
        if type(layer) in (ConvPool, Conv3, Dropout):
            layer.__class__ = type(layer).__bases__[0]


@contextmanager
def plain_layers(network: nn.Module) -> Iterator[None]:
    """As `use_plain_layers`, for a while."""
    kinds = [(layer, type(layer)) for layer in network.modules()]
    use_plain_layers(network)
    changed = [(layer, kind) for layer, kind in kinds if type(layer) is not kind]
    try:
        yield
    finally:
        for layer, kind in changed:
            layer.__class__ = kind


def _loops(name: str) -> Any:
    """Imported when it is first needed, since most networks need no Numba."""
    try:
        return importlib.import_module(f"tsr.models.cpu.{name}")
    except Exception as error:
        raise KernelError(f"{one_line(error):.150}") from error


def _plain_cpu(x: Tensor) -> bool:
    """Whether this is ordinary fp32 arithmetic on a CPU, and not being traced for export."""
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu") and not traced
