"""Showing a config's data, and what each option would do to it."""

from collections.abc import Sequence

import numpy as np
import torch

from tsr.components import build
from tsr.data.signset import SignSet
from tsr.figures.explore import explore_page
from tsr.runs.assemble import BALANCER, augmentations
from tsr.runs.compose import Composer
from tsr.runs.config import RunConfig
from tsr.runs.datasets import load_splits
from tsr.transforms.pipeline import Preprocessing
from tsr.transforms.scaling import to_pixels

SAMPLES, DRAWS = 12, 3


def explore_files(composer: Composer, overrides: Sequence[str]) -> dict[str, str | bytes]:
    """Where the config has no balancing or augmentation, the page shows those that it could have."""
    config = composer.config(overrides)

    def options(group: str) -> dict[str, RunConfig]:
        chosen = str(config.choices[group])
        return {
            name: config if name == chosen else composer.config([f"{group}={name}"]) for name in composer.options(group)
        }

    splits = load_splits(config.data)
    sample = _sample(splits.train)
    preprocessed = {name: Preprocessing(c.preprocessing)(sample) for name, c in options("preprocessing").items()}
    augmenting = {str(config.choices["augmentation"]): config} if config.augmentation else options("augmentation")
    augmented = {
        f"{name} {draw}": _augmented(sample, option, draw)
        for name, option in augmenting.items()
        for draw in range(1, DRAWS + 1)
        if option.augmentation
    }
    balancing = config if config.balance else composer.config(["balance=rotate"])
    balance = str(balancing.choices["balance"]), build(balancing.balance, BALANCER, "balance")(splits.train)
    title = f"Data: {config.choices['data']}" + (f" in {config.data.root}" if config.data.root else "")
    page = explore_page(title, splits, balance, {"original": sample} | preprocessed, {"original": sample} | augmented)
    return page.files("index.html")


def _sample(signs: SignSet) -> np.ndarray:
    return signs.images[np.sort(np.random.default_rng(0).permutation(len(signs))[:SAMPLES])]


def _augmented(images: np.ndarray, config: RunConfig, seed: int) -> np.ndarray:
    each_image, whole_batch = augmentations(config.augmentation)
    torch.manual_seed(seed)
    pixels = whole_batch(to_pixels(torch.from_numpy(each_image(images, seed))))
    return pixels.permute(0, 2, 3, 1).round().byte().numpy()
