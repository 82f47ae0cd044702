"""Trying a classifier's components on noise. Each stage adds one to those that work, so a failure is that one's."""

import math

import torch
from torch import Tensor

from tsr.errors import InputError, blame
from tsr.tasks.classification.module import ClassifierModule
from tsr.tasks.task import Rehearsal
from tsr.training.datamodule import Batch
from tsr.transforms.mix import Mixed


def rehearse(module: ClassifierModule, batch_size: int) -> Rehearsal:
    multiply_adds, stage = _try_model(module), module.stage
    batch = made_up_batch(module, math.ceil(2 / max(stage.share, 0.01)) if stage else 2)  # for two scenes
    plain = batch[0][:, : module.model.shape[2]], batch[1]
    if stage:
        stage.backgrounds = plain[0].permute(0, 2, 3, 1).byte()
    reshaping, labels = module.augment.check(*plain)
    _try_loss(module, labels)
    what = "gives a batch that the model fails on" if reshaping else "fails in a training step"
    with blame(reshaping or ("photos" if stage else "model"), what):
        module.learn(batch)["loss"].backward()
    if not learns_from(module, batch_size):
        raise InputError(f"'data.batch_size' is {batch_size}, too few images for this model to learn from. Raise it.")
    return Rehearsal(module, batch, plain, multiply_adds)


def learns_from(module: ClassifierModule, count: int) -> bool:
    """Whether a batch of so many images is enough. One image may leave batch norm a single value to normalise."""
    if (math.ceil(module.stage.share * count) if module.stage else count) > 1:
        return True
    buffers = [buffer.clone() for buffer in module.buffers()]
    try:
        module.train().learn(made_up_batch(module, count))
    except Exception:
        return False
    finally:
        for buffer, before in zip(module.buffers(), buffers, strict=True):
            buffer.copy_(before)
    return True


def made_up_batch(module: ClassifierModule, count: int) -> Batch:
    height, width, channels = module.model.shape
    images = torch.randint(256, (count, height, width, 4 if module.stage else channels), dtype=torch.uint8)
    return module.prepare((images, torch.arange(count) % min(2, module.model.outputs)))


def _try_model(module: ClassifierModule) -> int:
    classifier = module.model
    height, width, channels = classifier.shape
    with blame("model", f"fails on {channels}×{height}×{width} images"):
        logits = classifier(torch.zeros(2, channels, height, width))
        if logits.shape != (2, len(classifier.class_names)):
            raise InputError(
                "'model' should give one logit for each class. Take their number as the argument `classes`."
            )
        logits.sum().backward()
        return sum(layer.multiply_adds for layer in classifier.layers())


def _try_loss(module: ClassifierModule, labels: Tensor | Mixed) -> None:
    first = labels.first if isinstance(labels, Mixed) else labels
    logits = torch.randn(len(first), module.model.outputs, requires_grad=True)
    form = f"{first.dtype} labels of shape {tuple(first.shape)}".removeprefix("torch.")
    with blame("loss", f"fails on logits of shape {tuple(logits.shape)} and {form}"):
        loss = module.judge(logits, labels)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise InputError("'loss' should return one number, as a tensor with a gradient. Take the batch's mean.")
        loss.backward()
