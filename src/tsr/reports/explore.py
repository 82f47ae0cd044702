"""Showing a config's data, and what each option would do to it."""

from collections.abc import Sequence

import numpy as np
import torch

from tsr.components import Spec
from tsr.config.compose import Composer
from tsr.config.schema import RunConfig
from tsr.data.signset import SignSet
from tsr.errors import blame
from tsr.figures.explore import explore_page
from tsr.figures.scenes import scenes_page
from tsr.runs.datasets import load_splits
from tsr.tasks.classification.parts import added_by, augmentations
from tsr.transforms.pipeline import Preprocessing
from tsr.transforms.scaling import to_images, to_pixels

SAMPLES, DRAWS = 12, 3


def explore_files(composer: Composer, overrides: Sequence[str]) -> dict[str, str | bytes]:
    """Where the config has no balancing or augmentation, the page shows those that it could have."""
    config = composer.config(overrides)

    def options(group: str) -> dict[str, RunConfig]:
        chosen = str(config.choices[group])
        names = composer.options(group)
        return {name: config if name == chosen else composer.option(group, name, overrides) for name in names}

    splits = load_splits(config.data)
    title = f"Data: {config.choices['data']}" + (f" in {config.data.root}" if config.data.root else "")
    if config.data.scenes:
        return scenes_page(title, splits).files("index.html")
    sample = (signs := _sample(splits.train)).images[:]
    preprocessed = {name: Preprocessing(c.preprocessing)(sample) for name, c in options("preprocessing").items()}
    augmenting = {str(config.choices["augmentation"]): config} if config.augmentation else options("augmentation")
    augmented = {
        f"{name} {draw}": _augmented(signs, option.augmentation, Preprocessing(config.preprocessing), draw)
        for name, option in augmenting.items()
        for draw in range(1, DRAWS + 1)
        if option.augmentation
    }
    balancing = config if config.balance else composer.option("balance", "rotate", overrides)
    balance = str(balancing.choices["balance"]), added_by(balancing.balance, splits.train)
    page = explore_page(title, splits, balance, {"original": sample} | preprocessed, {"original": sample} | augmented)
    return page.files("index.html")


def _sample(signs: SignSet) -> SignSet:
    return signs[np.sort(np.random.default_rng(0).permutation(len(signs))[:SAMPLES])]


def _augmented(signs: SignSet, section: Spec, preprocessing: Preprocessing, seed: int) -> np.ndarray:
    """As the network would get them."""
    before, after = augmentations(
        section, preprocessing, signs.images.shape[1], signs.class_names, len(signs.class_names)
    )
    torch.manual_seed(seed)
    with blame("augmentation"):
        pixels = to_pixels(torch.from_numpy(preprocessing(before(signs.images[:], seed))))
        return to_images(after.with_labels(pixels, torch.from_numpy(signs.labels))[0])[: len(signs)].numpy()
