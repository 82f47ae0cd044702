"""Where a network looked, drawn over its images."""

from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

from tsr.figures.cards import Thumbnail, thumbnail
from tsr.inference.saliency import Saliency

SIDE = 64


class Looks(NamedTuple):
    """Some images as the network got them, and where it looked in each."""

    prepared: np.ndarray
    saliency: Saliency

    def thumbnails(self) -> list[list[Thumbnail]]:
        """For each image one, or none."""
        if self.saliency.maps is None:
            return [[] for _ in self.prepared]
        return [[_with_heat(*pair)] for pair in zip(self.prepared, self.saliency.maps, strict=True)]

    def legend(self) -> str:
        maps, method, why_not = self.saliency
        if maps is None:
            return f"There is no telling where this network looked: {why_not}."
        text = f"Red to yellow marks what spoke for the network's first choice, by {method}."
        return text + f" Grad-CAM does not suit this network: {why_not}." * bool(why_not)


def _with_heat(prepared: np.ndarray, heat: np.ndarray) -> Thumbnail:
    """Over the preprocessed image, since a preprocessing may have moved the pixels."""
    gray = prepared.mean(2, np.float32)
    low, high = np.percentile(gray, (1, 99))
    gray, heat = (
        np.asarray(Image.fromarray(plane.astype(np.float32)).resize((SIDE,) * 2, Image.Resampling.BILINEAR))
        for plane in (((gray - low) / max(high - low, 1)).clip(0, 1), heat)
    )
    opacity = 0.75 * heat[..., None].clip(0, 1)
    blend = (1 - opacity) * 0.85 * gray[..., None] + opacity * colormaps["autumn"](heat**2)[..., :3]
    return thumbnail((255 * blend).astype(np.uint8), "looked at", "jpeg")
