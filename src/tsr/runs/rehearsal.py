"""A trial epoch with a config's components, so that a bad value shows before a run exists."""

import io
import json
import math
import warnings
from contextlib import suppress
from dataclasses import replace

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from tsr.config.init_from import load_model
from tsr.config.schema import RunConfig
from tsr.data.signset import SignSet
from tsr.errors import InputError, blame
from tsr.runs.assemble import Parts, assemble
from tsr.runs.datasets import load_splits
from tsr.runs.provenance import code, versions
from tsr.scope import once_per_call
from tsr.signs import CLASS_NAMES
from tsr.training.module import DivergedError, SignModule
from tsr.transforms.pipeline import BatchTransforms
from tsr.transforms.scaling import to_pixels

STEPS = 101  # in an epoch, until the data is known: no round share of them is exactly one, which OneCycleLR refuses
MOST_STEPS = 10_000  # of a schedule that are tried


def try_components(config: RunConfig) -> int:
    """Build everything and train on noise, to meet any bad value now. Returns the multiply-adds for an image."""
    code(), versions()  # noted as the code is loaded, and once for all of a sweep's forks
    relevant = config.model_copy(update={"seed": 0}).changed("data", fold=None, fingerprint=None)
    return _try(json.dumps(relevant.model_dump()))


def try_on_data(config: RunConfig) -> None:
    """Try what depends on the training set: a balancer, and a schedule of the run's true length.

    tsr's own take any set, so they cost no time here.
    """
    if not all(spec["_target_"].startswith("tsr.") for spec in (config.balance, config.scheduler) if spec):
        _try_on_data(json.dumps(config.model_copy(update={"seed": 0}).model_dump()))


@once_per_call
def _try(text: str) -> int:
    """Each stage adds one component to those that work, so a failure is that one's."""
    config = RunConfig.model_validate(json.loads(text))
    torch.set_num_threads(1)  # a process that has started OpenMP's threads cannot fork safely
    parts = assemble(config, CLASS_NAMES)
    if config.init_from:
        parts.classifier.start_from(load_model(config.init_from))
    if parts.augmentation:
        parts.augmentation.check(config.data.size)
    multiply_adds = _try_model(parts)
    _try_epoch(config, parts)
    if not parts.learns_from(config.data.batch_size):
        raise InputError(
            f"'data.batch_size' is {config.data.batch_size}, too few images for this model to learn from. Raise it."
        )
    return multiply_adds


def _try_model(parts: Parts) -> int:
    height, width, channels = parts.classifier.shape
    with blame("model", f"fails on {channels}×{height}×{width} images"):
        logits = parts.classifier(torch.zeros(2, channels, height, width))
        if logits.shape != (2, len(CLASS_NAMES)):
            raise InputError(
                "'model' should give one logit for each class. Take their number as the argument `classes`."
            )
        logits.sum().backward()
        return sum(layer.multiply_adds for layer in parts.classifier.layers())


def _try_epoch(config: RunConfig, parts: Parts) -> None:
    """The module's own hooks, in Lightning's order, on one small batch."""
    stage, stop = parts.recipe.stage, parts.recipe.stop
    images, labels = parts.made_up_batch(math.ceil(2 / max(stage.share, 0.01)) if stage else 2)  # for two scenes
    module = SignModule(parts.classifier, replace(parts.recipe, batch_size=len(images)), STEPS)
    prepared = images[..., : parts.classifier.shape[2]]
    assert isinstance(module.augment, BatchTransforms)
    if stage:
        stage.backgrounds = prepared
    reshaping = module.augment.check(to_pixels(prepared))
    what = "gives a batch that the model fails on" if reshaping else "fails in a training step"
    with blame(reshaping or ("photos" if stage else "model"), what):
        module.loss(images, labels)[0].backward()

    module.configure_optimizers()
    if config.data.val_share == 0 and (stop or isinstance(module.scheduler, ReduceLROnPlateau)):
        key = "stop" if stop else "scheduler"
        raise InputError(f"'{key}' follows the validation score, and data.val_share=0 leaves none. Set {key}=none.")
    module.on_train_epoch_start()
    # `training_step` steps both the optimizer and the schedule, so the inner step gets its own blame.
    module.step = blame("optimizer", "fails on this model")(module.step)
    settings = [f"scheduler.{name}={value}" for name, value in config.scheduler.items() if name != "_target_"]
    schedule_fails = f"fails with {' '.join(settings) or 'its defaults'}"
    with blame("scheduler", schedule_fails):
        module.training_step((images, labels), 0)
    with blame("model", "fails in evaluation mode"), torch.no_grad():
        module.eval().validation_step((prepared, labels), 0)
    with blame("scheduler", schedule_fails), suppress(DivergedError):  # on noise, which says nothing about the data
        module.close_epoch()
    for key, part in (("optimizer", module.optimizer), ("scheduler", module.scheduler)):
        with blame(key, "has a state that no checkpoint can hold"):
            torch.save(part and part.state_dict(), io.BytesIO())
    with blame("stop"):
        accuracies: list[float] = []
        for epoch in range(1, min(parts.recipe.epochs, 100)):
            accuracies.append(epoch / 100)
            if stop and stop(accuracies):
                break


@once_per_call
def _try_on_data(text: str) -> None:
    config = RunConfig.model_validate(json.loads(text))
    train = load_splits(config.data).train
    parts = assemble(config, train.class_names)
    with blame("balance"):
        copies = parts.balancer(train) if parts.balancer else train[:0]
        if not isinstance(copies, SignSet) or (len(copies) and copies.images.shape[1:] != train.images.shape[1:]):
            raise InputError("'balance' should return a SignSet with the images to add, of the size of those it gets.")
    steps = math.ceil((len(train) + len(copies)) / config.data.batch_size)
    module = SignModule(parts.classifier, parts.recipe, steps)
    module.configure_optimizers()
    if module.scheduler and not isinstance(module.scheduler, ReduceLROnPlateau):
        total = parts.recipe.epochs * (steps if parts.recipe.schedule_each_step else 1)
        with blame("scheduler", f"fails within the run's {total:,} steps"), warnings.catch_warnings(action="ignore"):
            for _ in range(min(total, MOST_STEPS)):
                module.scheduler.step()
