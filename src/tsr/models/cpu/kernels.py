"""The compiled loops behind ConvPool and Dropout on a CPU.

Arrays are flat, float32 and channels-last. A window is the 2×2 outputs that pooling makes one of. A batch is cut
into `parts`, one for each thread.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int64, njit, prange, uint32, uint64

from tsr.models.cpu.compiling import compiled
from tsr.models.cpu.vectors import LANES, add_scaled, load, padded, spread, store, where_greater, zeros

FLOATS = float32[::1]


class Shape(NamedTuple):
    height: int
    width: int
    channels: int
    filters: int
    kernel: int

    @property
    def rows(self) -> int:
        return (self.height - self.kernel + 1) // 2

    @property
    def columns(self) -> int:
        return (self.width - self.kernel + 1) // 2


@cache
def forward(shape: Shape, parts: int) -> Callable[..., None]:
    """Convolution, pooling and ReLU. A few filters would leave lanes empty, so each lane holds one of eight images.

    `corners` is (groups of eight images, filters, windows, 8): where each winning patch starts in its window, or -1.
    """
    width, channels, filters, kernel, columns = shape.width, shape.channels, shape.filters, shape.kernel, shape.columns
    windows, area, taps = shape.rows * columns, shape.height * width, kernel * kernel * channels

    def loop(x: Any, weight: Any, bias: Any, pooled: Any, corners: Any) -> None:
        count = len(x) // (area * channels)
        groups = (count + LANES - 1) // LANES
        for part in prange(parts):
            planes, sums = np.empty(channels * area * LANES, np.float32), np.empty(8 * LANES, np.float32)
            best = np.empty(windows * filters * LANES, np.float32)
            for group in range(groups * np.int64(part) // parts, groups * (np.int64(part) + 1) // parts):
                first = group * LANES
                for place in range(area):
                    for channel in range(channels):
                        for lane in range(LANES):
                            source = (min(first + lane, count - 1) * area + place) * channels + channel
                            planes[uint64((channel * area + place) * LANES + lane)] = x[uint64(source)]
                for window in range(windows):
                    start = 2 * (window // columns * width + window % columns)
                    for k in range(0, filters, 2):  # two filters at four corners fill the registers
                        u, v = k * taps, min(k + 1, filters - 1) * taps
                        a = b = zeros(32)
                        for row in range(kernel):
                            for channel in range(channels):
                                for column in range(kernel):
                                    tap, place = (row * kernel + column) * channels + channel, row * width + column
                                    pixels = load(
                                        planes, (channel * area + start + place) * LANES, 16, 2, width * LANES
                                    )
                                    a = add_scaled(a, weight[uint64(u + tap)], pixels)
                                    b = add_scaled(b, weight[uint64(v + tap)], pixels)
                        store(sums, 0, a)
                        store(sums, 4 * LANES, b)
                        for i in range(min(2, filters - k)):
                            largest, corner = _pool(sums, 4 * LANES * i, bias[k + i], channels, width * channels)
                            store(best, (window * filters + k + i) * LANES, largest)
                            store(corners, ((group * filters + k + i) * windows + window) * LANES, corner)
                for lane in range(min(LANES, count - first)):
                    for place in range(windows * filters):
                        pooled[uint64((first + lane) * windows * filters + place)] = best[uint64(place * LANES + lane)]

    return compiled(loop, (FLOATS,) * 5, error_model="numpy", parallel=parts > 1)


@njit(inline="always")
def _pool(sums: Any, start: int, bias: float, across: int, down: int) -> Any:
    """The largest of zero and the four corners, and which it was. The first wins a tie."""
    best, corner = spread(0), spread(-1)
    for i in range(4):
        value = add_scaled(spread(bias), 1, load(sums, start + i * LANES, LANES, 1, 0))
        corner = where_greater(value, best, spread(i % 2 * across + i // 2 * down), corner)
        best = where_greater(value, best, value, best)
    return best, corner


@cache
def backward(shape: Shape, to_input: bool, parts: int) -> Callable[..., None]:
    """The gradients of convolution, pooling and ReLU together.

    Pooling passes the gradient of one output in four, and ReLU and dropout stop half of those. A dense convolution
    would multiply all those zeros. This lists the outputs that are left, and visits only their patches.

    Each row of a filter is `padded`, and each image of `grad_x` has LANES to spare. Each part of the batch has its own
    `grad_weight` and `grad_bias`, so that the sum does not depend on which thread is quicker.
    """
    channels, kernel, rows, columns, filters = shape.channels, shape.kernel, shape.rows, shape.columns, shape.filters
    line, span, windows = shape.width * channels, kernel * channels, rows * columns
    image, wide = shape.height * line, padded(span)
    taps = kernel * wide

    def loop(x: Any, weight: Any, corners: Any, grad: Any, grad_x: Any, grad_weight: Any, grad_bias: Any) -> None:
        count = len(x) // image
        for part in prange(parts):
            patches, amounts = np.empty(windows + 1, np.int32), np.empty(windows + 1, np.float32)
            for n in range(count * np.int64(part) // parts, count * (np.int64(part) + 1) // parts):
                for k in range(filters):
                    live = uint64(0)
                    for i in range(rows):
                        for j in range(columns):
                            window = i * columns + j
                            corner = corners[
                                uint64(((n // LANES * filters + k) * windows + window) * LANES + n % LANES)
                            ]
                            amount = grad[uint64((n * windows + window) * filters + k)]
                            patches[live], amounts[live] = 2 * (i * line + j * channels) + np.int32(corner), amount
                            live += uint64((corner >= 0) & (amount != 0))  # no branch to mispredict
                    own = np.int64(part) * filters + k
                    total, bias = load(grad_weight, own * taps, taps, 1, 0), np.float32(0)
                    for m in range(live):
                        total = add_scaled(total, amounts[m], load(x, n * image + patches[m], span, kernel, line))
                        bias += amounts[m]
                    store(grad_weight, own * taps, total)
                    grad_bias[own] += bias
                    for m in range(live if to_input else 0):
                        for row in range(kernel):
                            place = n * (image + LANES) + row * line + patches[m]
                            w = load(weight, k * taps + row * wide, wide, 1, 0)
                            store(grad_x, place, add_scaled(load(grad_x, place, wide, 1, 0), amounts[m], w))

    return compiled(loop, (FLOATS,) * 7, error_model="numpy", parallel=parts > 1)


@cache
def dropout_mask() -> Callable[..., None]:
    return compiled(_dropout_mask, (FLOATS, int64, float64))


def _dropout_mask(mask: np.ndarray, seed: int, rate: float) -> None:
    """Zeros and 1 / (1 - rate), from a hash of the seed and each position, which fills vectors."""
    low, high, threshold, kept = uint32(seed), uint32(seed >> 32), uint32(int(rate * 2**32)), np.float32(1 / (1 - rate))
    for i in range(len(mask)):
        draw = uint32(uint32(uint32(i) + low) * uint32(0x9E3779B1)) ^ high
        draw = uint32(uint32(draw ^ uint32(draw) >> uint32(16)) * uint32(0x85EBCA6B))  # MurmurHash3's last mixing
        draw = uint32(uint32(draw ^ draw >> uint32(13)) * uint32(0xC2B2AE35))
        mask[i] = kept if draw >= threshold else np.float32(0)
