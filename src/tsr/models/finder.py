"""The detector: each cell of a grid says whether it lies in the middle of a sign, and where its box is.

Configs and model files call it `finder`, so its class, its config key and its weights have that name.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.components import Count
from tsr.models.signnet import Residual, unit

CELL = 8  # pixels


class Finder(nn.Module):
    """Five stages each halve the image, and the last three are merged on the grid. Boxes are x1, y1, x2, y2.

    It is trained on squares of `side` pixels, and takes any image whose shorter side is that long.
    """

    def __init__(
        self,
        widths: tuple[Count, Count, Count, Count, Count] = (16, 32, 48, 64, 80),
        side: Annotated[int, Field(ge=32, multiple_of=CELL)] = 128,
    ) -> None:
        super().__init__()
        self.side, merged = side, widths[2]
        self.stages = nn.ModuleList(
            nn.Sequential(*unit(before, width, stride=2), *([Residual(*unit(width, width))] if stage else []))
            for stage, (before, width) in enumerate(zip((3, *widths), widths, strict=False))
        )
        self.laterals = nn.ModuleList(nn.Conv2d(width, merged, 1) for width in widths[3:])
        self.head = nn.Sequential(*unit(merged, merged), nn.Conv2d(merged, 5, 3, padding=1))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For pixels from 0 to 255: a logit (N, cells) and a box (N, cells, 4) for each cell."""
        x, levels = (pixels + 8).log(), []
        x = (x - x.mean((1, 2, 3), keepdim=True)) / (x.std((1, 2, 3), keepdim=True) + 0.1)
        for stage in self.stages:
            levels.append(x := stage(x))
        grid = levels[2]
        for lateral, level in zip(self.laterals, levels[3:], strict=True):
            grid = grid + F.interpolate(lateral(level), grid.shape[2:])
        outputs = self.head(grid).float().flatten(2).mT
        sizes = self.side / 3 * outputs[..., 3:].clamp(-4, 3).exp()
        middles = _cell_middles(pixels) + outputs[..., 1:3] * sizes.detach() / 4
        return outputs[..., 0] - 3, torch.cat([middles - sizes / 2, middles + sizes / 2], dim=2)

    def loss(self, pixels: Tensor, boxes: Tensor, present: Tensor) -> Tensor:
        """`boxes` is (N, signs, 4), and `present` says which of those hold a sign."""
        logits, found = self(pixels)
        middles, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)
        offsets = (_cell_middles(pixels) - middles[:, :, None]) / (sizes[:, :, None] / 6).clamp(min=0.6 * CELL)
        bells = (-offsets.square().sum(3) / 2).exp()
        bells = bells / bells.amax(2, keepdim=True).clamp(min=1e-3) * present[..., None]
        target = bells.amax(1)
        # The focal weight keeps the many plain background cells from drowning the rest.
        wrong = F.binary_cross_entropy_with_logits(logits, target, reduction="none") * (logits.sigmoid() - target) ** 2
        misses = ((found[:, None] - boxes[:, :, None]).abs() / sizes.repeat(1, 1, 2)[:, :, None]).mean(3)
        weights = (bells * (bells == target[:, None])).square()
        placing = (misses * weights).sum(2) / weights.sum(2).clamp(min=1)
        return (4 * wrong.sum(1) / target.sum(1).clamp(min=4) + 4 * placing.sum(1)).mean()


def _cell_middles(pixels: Tensor) -> Tensor:
    rows, columns = (torch.arange(0, side, CELL, device=pixels.device) + CELL / 2 for side in pixels.shape[2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).flatten(0, 1)
