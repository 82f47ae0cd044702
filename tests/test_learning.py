"""Training from scratch learns, as judged on images that it has not seen."""

from random import Random

import numpy as np
import pytest
import torch
from PIL import Image

from tsr.config.compose import Composer
from tsr.data.drawn.backgrounds import draw_background
from tsr.data.drawn.drawings import draw_sign
from tsr.data.drawn.synthetic import draw_splits
from tsr.data.signset import Splits
from tsr.inference.close_up import FOUND, find_signs
from tsr.tasks.registry import task_of
from tsr.training.fit import fit

COMPOSER = Composer()
CLASSES = [1, 12, 13, 14, 17, 18, 35, 41]  # of the 43 outputs: to guess among these is right one time in eight
SIGNNET = "model=signnet model.widths=[8,16] model.depths=[1,2]"


def few_signs(size, tracks, crop=False):
    splits = draw_splits(size, tracks, frames=1, seed=0, crop=crop)
    return [signs[np.isin(signs.labels, CLASSES)] for signs in (splits.train, splits.test)]


@pytest.fixture(scope="module")
def signs():
    return few_signs(size=32, tracks=24)


def trained(train, overrides, **sections):
    lines = [f"data.size={train.images.shape[1]}", "data.batch_size=16", "trainer.max_epochs=8", *overrides.split()]
    config = COMPOSER.config(["scaling=standard", *lines]).model_copy(update=sections)
    module, data, _ = task_of(config).set_up(Splits(train))
    fit(module, data, torch.device("cpu"))
    return module.model.eval()


def accuracy(signs, overrides, **sections):
    train, test = signs
    return trained(train, overrides, **sections).score(test).accuracy


@pytest.mark.parametrize("model", [model for model in COMPOSER.options("model") if model != "timm"])
def test_each_model_learns(signs, model):
    assert accuracy(signs, (SIGNNET if model == "signnet" else f"model={model}") + " optimizer.lr=0.004") > 0.85


@pytest.mark.parametrize("optimizer", COMPOSER.options("optimizer"))
def test_each_optimizer_learns_at_its_default_rate(signs, optimizer):
    assert accuracy(signs, f"optimizer={optimizer} {SIGNNET} model.head=flat trainer.max_epochs=4") > 0.85


@pytest.mark.parametrize("frozen", ["adam_lr", "lr"])
def test_each_half_of_muon_learns_alone(signs, frozen):
    """Together, the filters and the rest would hide each other's faults."""
    overrides = f"optimizer=muon optimizer.{frozen}=0 {SIGNNET} model.head=flat trainer.max_epochs=4"
    assert accuracy(signs, overrides) > 0.85


def test_an_optimizer_that_needs_a_closure_learns(signs):
    lbfgs = {"_target_": "torch.optim.LBFGS", "max_iter": 10, "line_search_fn": "strong_wolfe"}
    assert (
        accuracy(
            signs,
            f"{SIGNNET} model.head=flat model.dropout=0.1 data.batch_size=256 trainer.max_epochs=2",
            optimizer=lbfgs,
        )
        > 0.85
    )


@pytest.mark.slow
def test_the_detector_learns_where_a_sign_is():
    finder = trained(
        few_signs(size=16, tracks=16, crop=True)[0],
        "photos=scenes data.crop=true photos.known=0 photos.strangers=0 photos.backgrounds=0.3 "
        "photos.finder.widths=[8,16,16,8,8] photos.finder.side=32 photos.stage.scenes=0.99 photos.stage.smallest=0.3 "
        "model=signnet model.widths=[4] model.depths=[1] optimizer=muon scheduler=linear "
        "data.batch_size=32 trainer.max_epochs=25",
    ).finder
    random, overlaps, scores = Random(1), [], []
    for label in range(43):
        sign, side = draw_sign(label), random.randrange(32, 64)
        sign, (x, y) = sign.crop(sign.getbbox()).resize((side, side)), random.sample(range(96 - side), 2)
        photo = Image.fromarray(draw_background(random)).resize((96, 96))
        photo.paste(sign, (x, y), sign)
        box, score = find_signs(finder, photo)[0]
        found, truth = 96 * np.array(box[:4]), np.array([x, y, x + side, y + side])
        shared = (np.minimum(found, truth)[2:] - np.maximum(found, truth)[:2]).clip(0).prod()
        overlaps.append(shared / (side**2 + (found[2:] - found[:2]).prod() - shared))
        scores.append(score)
    assert np.mean((np.array(overlaps) > 0.5) & (np.array(scores) > FOUND)) > 0.65
