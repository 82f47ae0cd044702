"""The two reference networks: two convolutions and three dense layers, with dropout in different places."""

from typing import Literal

from torch import nn

from tsr.components import Amount, Count, Share
from tsr.errors import InputError
from tsr.models.layers import ConvPool, Dropout

Init = Literal["default", "truncated_normal"]
KERNEL = 5


class LeNet(nn.Sequential):
    """LeNet-5, with dropout after both poolings and both hidden layers."""

    def __init__(
        self,
        channels: int,
        classes: int,
        size: int,
        filters: tuple[Count, Count] = (6, 16),
        widths: tuple[Count, Count] = (120, 84),
        dropout: Share = 0.2,
        init: Init = "default",
        init_std: Amount = 0.1,
    ) -> None:
        super().__init__(
            ConvPool(channels, filters[0], KERNEL), Dropout(dropout),
            ConvPool(filters[0], filters[1], KERNEL), Dropout(dropout),
            *_dense_layers(size, filters[1], widths, classes, dropout),
        )  # fmt: skip
        _initialise(self, init, init_std)


class GrayNet(nn.Sequential):
    """A wider LeNet, with dropout after both hidden layers and on the logits."""

    def __init__(
        self,
        channels: int,
        classes: int,
        size: int,
        filters: tuple[Count, Count] = (12, 24),
        widths: tuple[Count, Count] = (400, 100),
        dropout: Share = 0.5,
        init: Init = "default",
        init_std: Amount = 0.1,
    ) -> None:
        super().__init__(
            ConvPool(channels, filters[0], KERNEL),
            ConvPool(filters[0], filters[1], KERNEL),
            *_dense_layers(size, filters[1], widths, classes, dropout),
            Dropout(dropout),
        )
        _initialise(self, init, init_std)


def _dense_layers(size: int, filters: int, widths: tuple[int, int], classes: int, dropout: float) -> list[nn.Module]:
    side = ((size - KERNEL + 1) // 2 - KERNEL + 1) // 2
    if side < 1:
        raise InputError(f"'data.size' is {size}, but this model needs at least 16.")
    return [
        nn.Flatten(),
        nn.Linear(filters * side**2, widths[0]), nn.ReLU(), Dropout(dropout),
        nn.Linear(widths[0], widths[1]), nn.ReLU(), Dropout(dropout),
        nn.Linear(widths[1], classes),
    ]  # fmt: skip


def _initialise(network: nn.Module, init: Init, std: float) -> None:
    if init == "truncated_normal":
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)
                nn.init.zeros_(layer.bias)
