"""Faster forms of stock layers. Each is tested against the plain one."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ConvPool(nn.Conv2d):
    """Convolution without padding, 2×2 max pooling, then ReLU, which has a quarter of the work in that order."""

    def __init__(self, channels: int, filters: int, kernel: int) -> None:
        super().__init__(channels, filters, kernel)

    def forward(self, x: Tensor) -> Tensor:
        even = all((side - self.kernel_size[0]) % 2 for side in x.shape[2:])
        plain_fp32 = x.dtype == self.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if x.is_cpu and even and plain_fp32 and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            return _SparseConvPool.apply(x, self.weight, self.bias)
        return F.max_pool2d(super().forward(x), 2).relu()


class _SparseConvPool(torch.autograd.Function):
    """ConvPool through the loops of kernels.py, which is imported late: most networks need no Numba."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        from tsr.models import kernels

        x, weight = _nhwc(x), _nhwc(weight)
        y = _convolve(x, weight, bias)
        count, height, width, filters = y.shape
        pooled = torch.empty(count * height // 2, width // 2, filters)
        corners = torch.empty_like(pooled, dtype=torch.uint8)
        kernels.pool(y.view(-1, 2, width // 2, 2, filters).numpy(), pooled.numpy(), corners.numpy())
        pooled, corners = (tensor.view(count, height // 2, width // 2, filters) for tensor in (pooled, corners))
        context.save_for_backward(x, weight, pooled, corners)
        return _nchw(pooled)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        from tsr.models import kernels

        x, weight, pooled, corners = context.saved_tensors
        to_input, (filters, kernel, _, channels) = context.needs_input_grad[0], weight.shape
        row = kernel * channels
        pixels = F.pad(x.flatten(), (0, kernels.LANES))
        taps = F.pad(weight.flatten(2), (0, kernels.padded(row) - row))
        grads = torch.zeros(len(pixels) * to_input), torch.zeros_like(taps), torch.zeros(filters)
        arrays = (tensor.numpy() for tensor in (pixels, taps, pooled, corners, _nhwc(grad), *grads))
        kernels.backward(kernel, channels, to_input)(*arrays)
        grad_x = _nchw(grads[0][: x.numel()].view(x.shape)) if to_input else None
        return grad_x, _nchw(grads[1][..., :row].reshape(weight.shape)), grads[2]


def _convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A few filters leave vector lanes empty. So read each run of pixels as one pixel with more channels, and apply a
    shifted copy of the filters for each pixel in the run: the result has the same layout in memory."""
    (count, height, width, channels), (filters, kernel) = x.shape, weight.shape[:2]
    run = next((run for run in (1, 2, 4) if run * filters % 8 == 0 and width % run == (kernel - 1) % run == 0), 1)
    if run > 1:
        shifted = torch.cat([F.pad(weight, (0, 0, shift, run - 1 - shift)) for shift in range(run)])
        x, weight = x.view(count, height, -1, run * channels), shifted.view(run * filters, kernel, -1, run * channels)
    y = F.conv2d(_nchw(x), _nchw(weight), bias.repeat(run))
    return _nhwc(y).view(count, height - kernel + 1, width - kernel + 1, filters)


def _nhwc(tensor: Tensor) -> Tensor:
    return tensor.detach().permute(0, 2, 3, 1).contiguous()


def _nchw(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2)


class Dropout(nn.Dropout):
    """Dropout that cuts four decisions from each 64-bit random word: on a CPU, drawing them is the main cost."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p > 0 and x.is_cpu):
            return super().forward(x)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].float()
        mask = draws.sub_(round(self.p * 2**16) - 2**15 - 1).clamp_(0, 1).div_(1 - self.p).to(x.dtype)
        return x * mask.as_strided(x.shape, torch.empty_like(x).stride())
