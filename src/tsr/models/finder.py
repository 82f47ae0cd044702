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

SMALLEST = 16  # pixels of a scene: the side of the smallest sign that is looked for
MID_GRAY = 4.3  # the logarithm of a typical pixel


class Finder(nn.Module):
    """Each stage halves the image, and the later ones are merged on the grid. Boxes are x1, y1, x2, y2.

    It is trained on squares of `side` pixels, takes any image that is no smaller, and finds signs from two cells wide
    up to `side`.

    One for `road_scenes` has cells of 4 pixels and not 8, so a scene is searched at half its size. Nor does it
    standardise the image, which would make a sign's score depend on the sky.
    """

    def __init__(
        self,
        widths: Annotated[tuple[Count, ...], Field(min_length=3, max_length=6)] = (16, 32, 48, 64, 80),
        side: Annotated[int, Field(ge=32, multiple_of=8)] = 128,
        road_scenes: bool = False,
    ) -> None:
        super().__init__()
        self.side, self.road_scenes, self.grid_stage = side, road_scenes, 1 if road_scenes else 2
        self.cell, merged = 2 ** (self.grid_stage + 1), widths[self.grid_stage]
        self.stages = nn.ModuleList(
            nn.Sequential(*unit(before, width, stride=2), *([Residual(*unit(width, width))] if stage else []))
            for stage, (before, width) in enumerate(zip((3, *widths), widths, strict=False))
        )
        self.laterals = nn.ModuleList(nn.Conv2d(width, merged, 1) for width in widths[self.grid_stage + 1 :])
        self.head = nn.Sequential(*unit(merged, merged), nn.Conv2d(merged, 5, 3, padding=1))

    @property
    def shrink(self) -> int:
        """By how much a scene can be reduced before its smallest signs are lost."""
        return SMALLEST // (2 * self.cell)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For pixels from 0 to 255: a logit (N, cells) and a box (N, cells, 4) for each cell, row by row."""
        x, levels = (pixels + 8).log(), []
        if self.road_scenes:
            x = x - MID_GRAY
        else:
            x = (x - x.mean((1, 2, 3), keepdim=True)) / (x.std((1, 2, 3), keepdim=True) + 0.1)
        for stage in self.stages:
            levels.append(x := stage(x))
        grid = levels[self.grid_stage]
        for lateral, level in zip(self.laterals, levels[self.grid_stage + 1 :], strict=True):
            grid = grid + F.interpolate(lateral(level), grid.shape[2:])
        outputs = self.head(grid).float().flatten(2).mT
        sizes = self.side / 3 * outputs[..., 3:].clamp(-4, 3).exp()
        middles = self.cell_middles(pixels) + outputs[..., 1:3] * sizes.detach() / 4
        return outputs[..., 0] - 3, torch.cat([middles - sizes / 2, middles + sizes / 2], dim=2)

    def loss(
        self, pixels: Tensor, answers: tuple[Tensor, Tensor], boxes: Tensor, present: Tensor,
        ignored: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        """Of its `answers` for these pixels. `boxes` is (N, signs, 4), and `present` says which of those hold a sign.

        Nothing is learnt from the cells within an `ignored` box.
        """
        logits, found = answers
        middles, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)
        offsets = self.cell_middles(pixels) - middles[:, :, None]
        offsets = offsets / (sizes[:, :, None] / 6).clamp(min=0.6 * self.cell)
        bells = (-offsets.square().sum(3) / 2).exp()
        bells = bells / bells.amax(2, keepdim=True).clamp(min=1e-3) * present[..., None]
        target = bells.amax(1)
        # The focal weight keeps the many plain background cells from drowning the rest.
        wrong = F.binary_cross_entropy_with_logits(logits, target, reduction="none") * (logits.sigmoid() - target) ** 2
        if ignored is not None:
            wrong = wrong * (~self.cells_within(pixels, boxes, ignored) | (target > 0.1))
        misses = ((found[:, None] - boxes[:, :, None]).abs() / sizes.repeat(1, 1, 2)[:, :, None]).mean(3)
        weights = (bells * (bells == target[:, None])).square()
        placing = (misses * weights).sum(2) / weights.sum(2).clamp(min=1)
        return (4 * wrong.sum(1) / target.sum(1).clamp(min=4) + 4 * placing.sum(1)).mean()

    def cell_middles(self, pixels: Tensor) -> Tensor:
        rows, columns = (torch.arange(0, n, self.cell, device=pixels.device) + self.cell / 2 for n in pixels.shape[2:])
        return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).flatten(0, 1)

    def cells_within(self, pixels: Tensor, boxes: Tensor, chosen: Tensor) -> Tensor:
        """For each cell, whether it touches one of the chosen boxes."""
        middles, boxes = self.cell_middles(pixels), boxes[:, :, None]
        touches = (middles > boxes[..., :2] - self.cell / 2) & (middles < boxes[..., 2:] + self.cell / 2)
        return (touches.all(3) & chosen[..., None]).any(1)
