"""Faster forms of stock layers. Each is tested against the plain one."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ConvPool(nn.Conv2d):
    """Convolution without padding, 2×2 max pooling, then ReLU, which has a quarter of the work in that order."""

    def __init__(self, channels: int, filters: int, kernel: int) -> None:
        super().__init__(channels, filters, kernel)

    def forward(self, x: Tensor) -> Tensor:
        foldable = self.kernel_size[0] % 2 == 1 and x.shape[2] % 2 == x.shape[3] % 2 == 0
        if x.is_cpu and self.in_channels <= 3 and foldable:
            return self._folded(x).relu()
        return F.max_pool2d(super().forward(x), 2).relu()

    def _folded(self, x: Tensor) -> Tensor:
        """An image's few channels leave most vector lanes empty, so move each 2×2 block of pixels into channels.

        Four shifted copies of the filters then give the four candidates of each pooling window side by side.
        """
        shifted = [F.pad(self.weight, (left, 1 - left, top, 1 - top)) for top in (0, 1) for left in (0, 1)]
        assert self.bias is not None
        y = F.conv2d(_blocks_to_channels(x), _blocks_to_channels(torch.cat(shifted)), self.bias.repeat(4))
        count, _, height, width = y.shape
        windows = y.permute(0, 2, 3, 1).reshape(count, height * width, 4, -1).permute(0, 3, 1, 2)
        pooled = F.max_pool2d(windows, (1, 4))
        return pooled.permute(0, 2, 3, 1).reshape(count, height, width, -1).permute(0, 3, 1, 2)


def _blocks_to_channels(x: Tensor) -> Tensor:
    count, channels, height, width = x.shape
    rows = x.permute(0, 2, 3, 1).reshape(count, height // 2, 2, width // 2, 2 * channels)
    return torch.cat(rows.unbind(2), dim=3).permute(0, 3, 1, 2)


class Dropout(nn.Dropout):
    """Dropout that cuts four decisions from each 64-bit random word: on a CPU, drawing them is the main cost."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p > 0 and x.is_cpu):
            return super().forward(x)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].float()
        mask = draws.sub_(round(self.p * 2**16) - 2**15 - 1).clamp_(0, 1).div_(1 - self.p).to(x.dtype)
        return x * mask.as_strided(x.shape, torch.empty_like(x).stride())
