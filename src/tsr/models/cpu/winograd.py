"""3×3 convolution in tiles, with a quarter of the multiplications (Lavin and Gray, 2016).

Convolving is multiplying polynomials. So evaluate the tile and the filter at a few points, multiply there, and
interpolate. Each step is one matrix product, and the backward pass is their transposes.
"""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tsr.models.cpu.second_order import plain_gradients

POINTS = (0, 1, -1, 2, -0.5)


def tile_for(x: Tensor) -> int | None:
    """The side of the output tiles that cover these images exactly."""
    return next((tile for tile in (4, 3) if x.shape[2] % tile == x.shape[3] % tile == 0), None)


class Winograd(torch.autograd.Function):
    """Equals `conv2d(x, weight, padding=1)`, to about five digits."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, tile: int) -> Tensor:
        for_input, for_filter, for_output = _transforms(tile)
        (count, channels, height, width), side = x.shape, tile + 2
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        tiles = padded.unfold(1, side, tile).unfold(2, side, tile).permute(4, 5, 0, 1, 2, 3)
        inputs = (for_input @ tiles.reshape(side**2, -1)).view(side**2, -1, channels)
        filters = (for_filter @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(side**2, channels, -1)
        context.save_for_backward(x, weight, inputs, filters)
        context.tile = tile
        y = (for_output @ (inputs @ filters).flatten(1)).view(tile, tile, count, height // tile, width // tile, -1)
        return y.permute(2, 3, 0, 4, 1, 5).reshape(count, height, width, -1).permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, inputs, filters), tile = context.saved_tensors, context.tile
        if torch.is_grad_enabled():  # create_graph, as for a gradient penalty
            return *plain_gradients(partial(F.conv2d, padding=1), (x, weight), grad), None
        for_input, for_filter, for_output = _transforms(tile)
        (count, outputs, height, width), side = grad.shape, tile + 2
        rows, columns = height // tile, width // tile
        tiles = grad.permute(0, 2, 3, 1).reshape(count, rows, tile, columns, tile, -1).permute(2, 4, 0, 1, 3, 5)
        products = (for_output.T @ tiles.reshape(tile**2, -1)).view(side**2, -1, outputs)
        grad_weight = (for_filter.T @ (inputs.mT @ products).flatten(1)).view(3, 3, -1, outputs)
        grad_tiles = (for_input.T @ (products @ filters.mT).flatten(1)).view(side, side, count, rows, columns, -1)
        grad_x = _add_overlaps(grad_tiles.permute(2, 3, 0, 4, 1, 5), tile)[:, 1 : height + 1, 1 : width + 1]
        return grad_x.permute(0, 3, 1, 2), grad_weight.permute(3, 2, 0, 1), None


def _add_overlaps(tiles: Tensor, tile: int) -> Tensor:
    """Put tiles (N, rows, side, columns, side, C) back into an image. Each reaches two pixels into the next."""
    count, rows, _, columns, _, channels = tiles.shape
    image = tiles.new_zeros(count, rows + 1, tile, columns + 1, tile, channels)
    for down, part in enumerate(tiles.split(tile, dim=2)):
        for across, block in enumerate(part.split(tile, dim=4)):
            image[:, down : down + rows, : block.shape[2], across : across + columns, : block.shape[4]].add_(block)
    return image.view(count, (rows + 1) * tile, (columns + 1) * tile, channels)


@cache
def _transforms(tile: int) -> tuple[Tensor, Tensor, Tensor]:
    def evaluation(terms: int) -> Tensor:
        """From a polynomial's coefficients to its values at the points, and at infinity."""
        powers = [[point**power for power in range(terms)] for point in POINTS[: tile + 1]]
        return torch.tensor([*powers, [0] * (terms - 1) + [1]], dtype=torch.float64)

    one_side = evaluation(tile + 2).inverse().T, evaluation(3), evaluation(tile).T
    for_input, for_filter, for_output = (torch.kron(m.contiguous(), m.contiguous()).float() for m in one_side)
    return for_input, for_filter, for_output
