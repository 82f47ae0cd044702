"""Convolution, pooling and ReLU as one operation, through the loops of kernels.py."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tsr.models.cpu import kernels
from tsr.models.cpu.second_order import plain_gradients
from tsr.models.cpu.vectors import LANES, padded


class SparseConvPool(torch.autograd.Function):
    """Equals `relu(max_pool2d(conv2d(x, weight, bias), 2))`. Small arrays are quicker to arrange in NumPy."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        pixels, taps, parts = _nhwc(x), _nhwc(weight), _threads()
        shape = kernels.Shape(*pixels.shape[1:], *taps.shape[:2])
        pooled = np.empty((len(x), shape.rows, shape.columns, shape.filters), np.float32)
        corners = np.empty(padded(len(x)) * pooled[0].size, np.float32)
        arrays = pixels, taps, bias.detach().numpy(), pooled, corners
        kernels.forward(shape, parts)(*map(np.ravel, arrays))
        context.save_for_backward(x, weight, bias)
        context.shape, context.corners = shape, corners
        return _nchw(pooled)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # create_graph, as for a gradient penalty
            return plain_gradients(lambda *args: F.max_pool2d(F.conv2d(*args), 2).relu(), context.saved_tensors, grad)
        (pixels, taps), shape, parts = map(_nhwc, context.saved_tensors[:2]), context.shape, _threads()
        to_input, span, image = context.needs_input_grad[0], shape.kernel * shape.channels, pixels[0].size
        rows = _widened(taps.reshape(shape.filters, shape.kernel, span), padded(span))
        grad_x = np.zeros((len(pixels) * to_input, image + LANES), np.float32)
        grad_weight, grad_bias = (np.zeros((parts, *sides), np.float32) for sides in (rows.shape, [shape.filters]))
        arrays = pixels, rows, context.corners, _nhwc(grad), grad_x, grad_weight, grad_bias
        kernels.backward(shape, to_input, parts)(*map(np.ravel, arrays))
        return (
            _nchw(grad_x[:, :image].reshape(pixels.shape)) if to_input else None,
            _nchw(grad_weight[..., :span].sum(0).reshape(taps.shape)),
            torch.from_numpy(grad_bias.sum(0)),
        )


def _threads() -> int:
    if (threads := torch.get_num_threads()) > 1:  # a process that has started Numba's threads cannot fork
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        if torch.get_num_threads() != threads:  # as Numba starts, it gives its own limit to the OpenMP that torch uses
            torch.set_num_threads(threads)
    return threads


def _widened(array: np.ndarray, length: int) -> np.ndarray:
    wide = np.zeros((*array.shape[:-1], length), np.float32)
    wide[..., : array.shape[-1]] = array
    return wide


def _nhwc(tensor: Tensor) -> np.ndarray:
    return tensor.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _nchw(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.transpose(0, 3, 1, 2))
