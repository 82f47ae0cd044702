"""Making the scenes of one camera look like those of any other. Pixels are floats from 0 to 255."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tsr.components import Amount, Share
from tsr.transforms.batch import Blur, Colour, Light
from tsr.transforms.draws import between, chance, each_image


class Camera(nn.Module):
    """Each image gets its own amounts, up to these limits. `gamma`, `exposure` and `saturation` are logarithms of
    factors, `noise` is in levels of 255, and `blur` is the share of images that are blurred."""

    def __init__(
        self, gamma: Amount = 0.6, exposure: Amount = 0.5, saturation: Amount = 0.55, tint: Amount = 0.15,
        blur: Share = 0.3, sharpen: Amount = 1.5, noise: Amount = 6,
    ) -> None:  # fmt: skip
        super().__init__()
        self.gamma, self.sharpen, self.noise = gamma, sharpen, noise
        self.light = nn.Sequential(Colour(saturation, tint), Light(exposure, 0.3, 0.3), Blur(blur))

    def forward(self, pixels: Tensor) -> Tensor:
        # Phones and dash cams lift the shadows far more often than they deepen them.
        power = between(pixels, -self.gamma, self.gamma / 2).exp()
        pixels = self.light(255 * (pixels / 255).clamp(min=1e-4) ** each_image(power))
        coarse = F.interpolate(pixels, scale_factor=0.5, mode="bilinear")
        detail = pixels - F.interpolate(coarse, pixels.shape[2:], mode="bilinear")
        sharpening = each_image(between(pixels, 0, self.sharpen) * chance(pixels, 0.3))
        grain = (torch.rand_like(pixels[:, :1]) - 0.5) * each_image(3.5 * self.noise * between(pixels, 0, 1) ** 3)
        return (pixels.addcmul(detail, sharpening) + grain).clamp_(0, 255)


def recoloured(pixels: Tensor, chosen: Tensor) -> Tensor:
    """Shuffle the channels of the chosen images. Autumn turns green, and a hedge red or blue."""
    order = torch.where(chosen, between(pixels, 0, 1, 3).argsort(1), torch.arange(3, device=pixels.device))
    return pixels.gather(1, each_image(order).expand_as(pixels))
