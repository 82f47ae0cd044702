"""Random numbers for each image of a batch, on its device."""

from torch import Tensor


def between(like: Tensor, low: float, high: float, count: int = 1) -> Tensor:
    return like.new_empty(len(like), count).uniform_(low, high)


def chance(like: Tensor, share: float) -> Tensor:
    return between(like, 0, 1) < share


def each_image(values: Tensor) -> Tensor:
    """One value for each image, shaped to apply to all its pixels."""
    return values[..., None, None]
