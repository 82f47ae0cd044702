"""The compiled loops behind ConvPool on a CPU. Arrays are float32, contiguous and channels-last."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types, uint64
from numba.extending import intrinsic

LANES = 8
compiled = njit(cache=True, error_model="numpy")


@compiled
def pool(windows: np.ndarray, pooled: np.ndarray, corners: np.ndarray) -> None:
    """Max pooling and ReLU of (rows, 2, columns, 2, filters), noting which corner of each window held the largest."""
    rows, columns, filters = pooled.shape
    for i in range(rows):
        for j in range(columns):
            for k in range(filters):
                a, b = windows[i, 0, j, 0, k], windows[i, 0, j, 1, k]
                c, d = windows[i, 1, j, 0, k], windows[i, 1, j, 1, k]
                upper, lower = max(a, b), max(c, d)
                below = lower > upper
                corners[i, j, k] = 2 * below + (below & (d > c)) + ((not below) & (b > a))
                pooled[i, j, k] = max(max(upper, lower), np.float32(0))


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


@cache
def backward(kernel: int, channels: int, to_input: bool) -> Callable[..., None]:
    """The gradients of convolution, pooling and ReLU together, compiled for one shape of filter.

    Pooling passes the gradient of one output in four, and ReLU and dropout stop half of those. A dense convolution
    would multiply all those zeros. This lists the outputs that are left, and visits only their patches.

    It works on whole vectors, so `x` and `grad_x` are flat with LANES to spare, and each row of a filter is `padded`.
    """
    span = padded(kernel * channels)

    def loop(
        x: Any, weight: Any, pooled: Any, corners: Any, grad: Any, grad_x: Any, grad_weight: Any, grad_bias: Any
    ) -> None:
        count, rows, columns, filters = pooled.shape
        height, width = 2 * rows + kernel - 1, 2 * columns + kernel - 1
        patches, amounts = np.empty(rows * columns + 1, np.uint64), np.empty(rows * columns + 1, np.float32)
        for n in range(count):
            for k in range(filters):
                live = uint64(0)
                for i in range(rows):
                    for j in range(columns):
                        top, left = 2 * i + (corners[n, i, j, k] >> 1), 2 * j + (corners[n, i, j, k] & 1)
                        patches[live], amounts[live] = ((n * height + top) * width + left) * channels, grad[n, i, j, k]
                        live += uint64((pooled[n, i, j, k] > 0) & (grad[n, i, j, k] != 0))  # no branch to mispredict
                for patch, amount in zip(patches[:live], amounts[:live]):  # noqa: B905 (Numba has no `strict`)
                    for row in range(kernel):
                        pixels, taps = patch + uint64(row * width * channels), uint64((k * kernel + row) * span)
                        _add_scaled(grad_weight, taps, amount, x, pixels, span)
                        if to_input:
                            _add_scaled(grad_x, pixels, amount, weight, taps, span)
                grad_bias[k] += amounts[:live].sum()

    return compiled(loop)


def _vector_add_scaled(_: Any, y: Any, i: Any, a: Any, x: Any, j: Any, n: Any) -> Any:
    """y.flat[i : i + n] += a * x.flat[j : j + n] as one vector operation: Numba's own loop is far slower."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, index = ir.VectorType(ir.FloatType(), n.literal_value), ir.IntType(32)

        def address(kind: Any, array: Any, offset: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        target, source = address(y, *values[:2]), address(x, *values[3:5])
        first = builder.insert_element(vector(None), values[2], index(0))
        factor = builder.shuffle_vector(first, first, ir.VectorType(index, vector.count)(None))
        product = builder.fmul(factor, builder.load(source, align=4), flags=["contract"])
        builder.store(builder.fadd(builder.load(target, align=4), product, flags=["contract"]), target, align=4)

    return types.void(y, i, a, x, j, n), generate


_add_scaled: Any = intrinsic(prefer_literal=True)(_vector_add_scaled)
