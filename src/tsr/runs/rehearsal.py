"""A trial step with a config's components, so that a bad value shows before a run exists."""

import json
from functools import cache

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from tsr.errors import InputError, TsrError, one_line
from tsr.runs.assemble import assemble
from tsr.runs.config import RunConfig
from tsr.runs.finetune import load_model
from tsr.runs.provenance import code, versions
from tsr.signs import CLASS_NAMES


def try_components(config: RunConfig) -> int:
    """Build everything and take one step, to meet any bad value now. Returns the multiply-adds for an image."""
    code(), versions()  # noted as the code is loaded, and once for all of a sweep's forks
    relevant = config.model_copy(update={"seed": 0}).changed("data", fold=None, fingerprint=None)
    return _try(json.dumps(relevant.model_dump()))


@cache
def _try(text: str) -> int:
    config = RunConfig.model_validate(json.loads(text))
    torch.set_num_threads(1)  # a process that has started OpenMP's threads cannot fork safely
    parts = assemble(config, CLASS_NAMES)
    classifier, recipe = parts.classifier, parts.recipe
    if config.init_from:
        classifier.start_from(load_model(config.init_from))
    if parts.augmentation:
        parts.augmentation.check(config.data.size)
    optimizer = recipe.optimizer(classifier.parameters())
    scheduler = recipe.scheduler and recipe.scheduler(optimizer, 100 * recipe.epochs)
    if config.data.val_share == 0 and (recipe.stop or isinstance(scheduler, ReduceLROnPlateau)):
        key = "stop" if recipe.stop else "scheduler"
        raise InputError(f"'{key}' follows the validation score, and data.val_share=0 leaves none. Set {key}=none.")
    height, width, channels = classifier.shape
    try:
        logits = classifier(recipe.augment(torch.zeros(2, channels, height, width)))
        if logits.shape != (2, len(CLASS_NAMES)):
            raise InputError(
                "'model' should give one logit for each class. Take their number as the argument `classes`."
            )
        logits.sum().backward()
    except TsrError:
        raise
    except Exception as error:
        raise InputError(f"'model' fails on {channels}×{height}×{width} images: {one_line(error)}") from error
    return sum(layer.multiply_adds for layer in classifier.layers())
