"""Mirroring GTSRB's signs. It goes by the classes' names, so it leaves other classes as they are."""

import torch
from torch import Tensor, nn

from tsr.components import Probability
from tsr.signs import CLASS_NAMES, MIRROR_PAIRS

SYMMETRIC = (11, 12, 13, 15, 17, 18, 22, 26, 30, 35)
MIRRORED = {CLASS_NAMES[label]: CLASS_NAMES[MIRROR_PAIRS.get(label, label)] for label in (*SYMMETRIC, *MIRROR_PAIRS)}


class Mirror(nn.Module):
    """Mirror a share of the signs whose mirror image is a sign too, and relabel them: keep left becomes keep right."""

    twins: Tensor

    def __init__(self, class_names: tuple[str, ...], classes: int, share: Probability = 0.5) -> None:
        super().__init__()
        self.share, ids = share, {name: label for label, name in enumerate(class_names)}
        twins = [ids.get(MIRRORED.get(name, ""), -1) for name in class_names] + [-1] * (classes - len(class_names))
        self.register_buffer("twins", torch.tensor(twins), persistent=False)

    def forward(self, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        twins = self.twins[labels]
        chosen = (torch.rand(len(pixels), device=pixels.device) < self.share) & (twins >= 0)
        return torch.where(chosen[:, None, None, None], pixels.flip(3), pixels), torch.where(chosen, twins, labels)
