"""From pixel values, 0 to 255, to a network's input."""

import torch
from torch import Tensor
from torch.nn import functional as F


def to_pixels(images: Tensor) -> Tensor:
    """uint8 images (N, H, W, C) as floats (N, C, H, W), still channels-last in memory."""
    return images.permute(0, 3, 1, 2).float()


def to_images(pixels: Tensor) -> Tensor:
    """The inverse of `to_pixels`."""
    return pixels.detach().permute(0, 2, 3, 1).round().clamp(0, 255).byte().contiguous()


def scale(pixels: Tensor, scaling: str) -> Tensor:
    match scaling:
        case "symmetric":
            return torch.add(pixels.new_full((), -1), pixels, alpha=1 / 128)  # in one pass
        case "unit":
            return pixels / 255
        case "standard":
            return _standardise(pixels)
        case "log":
            # Light multiplies, so a logarithm turns a shadow into an offset.
            return _standardise((pixels + 4).log())
    raise ValueError(f"unknown scaling {scaling!r}")


def _standardise(pixels: Tensor) -> Tensor:
    """Give each image mean 0 and variance 1."""
    images = pixels.permute(0, 2, 3, 1)
    return F.layer_norm(images, images.shape[1:], eps=1e-3).permute(0, 3, 1, 2)


def resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """One RGB image, by bilinear sampling. OpenCV gives the same values, in a fraction of torch's time on a CPU."""
    if not pixels.is_cpu or torch.compiler.is_exporting():
        return F.interpolate(pixels, size, mode="bilinear")
    import cv2

    return to_pixels(torch.from_numpy(cv2.resize(pixels[0].permute(1, 2, 0).numpy(), size[::-1]))[None])
