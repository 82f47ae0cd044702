"""Convolution, pooling and ReLU as one operation, through the loops of kernels.py."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tsr.models import kernels


class SparseConvPool(torch.autograd.Function):
    """Equals `relu(max_pool2d(conv2d(x, weight, bias), 2))`, where the convolution's output has even sides."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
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
