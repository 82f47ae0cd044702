"""A small family of modern networks: stages of 3×3 convolutions with batch norm, each at half the resolution."""

from typing import Annotated, Literal, Self

from pydantic import Field
from torch import Tensor, nn

from tsr.components import Count, Share
from tsr.errors import InputError
from tsr.models.layers import Conv3, Dropout


class SignNet(nn.Sequential):
    """A stage has `depths[i]` convolutions of `widths[i]` filters. The first `pooled` stages halve the image by max
    pooling, and the others by a stride, which costs a quarter and sees less.

    The first `freeze` stages, or with True all of them, keep the weights that they get from `init_from`. From random
    weights, all stages learn.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        size: int,
        widths: tuple[Count, ...] = (16, 48, 96),
        depths: tuple[Count, ...] = (2, 2, 2),
        pooled: Annotated[int, Field(ge=0)] = 3,
        head: Literal["mean", "max", "flat"] = "mean",
        dropout: Share = 0.0,
        freeze: Annotated[int, Field(ge=0)] | bool = 0,
    ) -> None:
        if len(widths) != len(depths) or not widths:
            raise InputError("'model.widths' and 'model.depths' need one entry each for every stage.")
        if freeze > len(widths):
            raise InputError(f"'model.freeze' is {freeze}, but this signnet has {len(widths)} stages.")
        layers: list[nn.Module] = []
        ends = [0]
        for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            pool = stage < pooled
            layers += unit(channels, width, stride=1 if pool else 2, pool=pool)
            layers += [Residual(*unit(width, width)) for _ in range(depth - 1)]
            ends.append(len(layers))
            channels, size = width, size // 2 if pool else -(-size // 2)
        if head == "flat":
            channels *= size**2
        else:
            layers.append(nn.AdaptiveAvgPool2d(1) if head == "mean" else nn.MaxPool2d(size))
        super().__init__(*layers, nn.Flatten(), Dropout(dropout), nn.Linear(channels, classes))
        self.layers_to_freeze, self.layers_frozen = ends[-1 if freeze is True else freeze], 0

    def freeze_stages(self) -> None:
        self.layers_frozen = self.layers_to_freeze
        for layer in list(self)[: self.layers_frozen]:
            layer.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in evaluation mode, so that batch norm keeps its statistics."""
        super().train(mode)
        for layer in list(self)[: self.layers_frozen]:
            layer.eval()
        return self


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def unit(channels: int, width: int, stride: int = 1, pool: bool = False) -> list[nn.Module]:
    pooling = [nn.MaxPool2d(2)] if pool else []
    return [Conv3(channels, width, stride), *pooling, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
