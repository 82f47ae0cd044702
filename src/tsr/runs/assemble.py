"""From a RunConfig to the objects that train."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from tsr.components import Spec, build
from tsr.config.schema import RunConfig
from tsr.data.cache import preprocessed
from tsr.data.signset import SignSet, Splits
from tsr.errors import InputError
from tsr.inference.classifier import USUAL_MARGIN, Blueprint, Classifier
from tsr.runs.photos import PhotoSettings, photo_settings
from tsr.targets import Kind, locate
from tsr.training.datamodule import Batch, SignData
from tsr.training.module import Recipe, SignModule, seed_epoch
from tsr.transforms.pipeline import Augmentation, BatchTransforms, Preprocessing

OPTIMIZER = Kind("an optimizer", ("torch.optim", "tsr.training.muon"), torch.optim.Optimizer)
TORCH_SCHEDULER = Kind("a scheduler", ("torch.optim.lr_scheduler",), LRScheduler)
SCHEDULE = Kind("a scheduler", ("tsr.training.schedules",))
BATCH_TRANSFORM = Kind("a batch transform", ("tsr.transforms.batch",), nn.Module)
BALANCER = Kind("a balancer", ("tsr.data.balance",))
STOP_RULE = Kind("a stop rule", ("tsr.training.stopping",))


@dataclass(frozen=True)
class Parts:
    classifier: Classifier
    recipe: Recipe
    augmentation: Augmentation
    balancer: Callable[[SignSet], SignSet] | None
    photos: PhotoSettings | None

    def prepare(self, signs: SignSet) -> SignSet:
        return preprocessed(signs, self.classifier.preprocessing)

    def datamodule(self, splits: Splits, batch_size: int) -> SignData:
        copies = self.balancer(splits.train) if self.balancer else splits.train[:0]
        val, pipeline = splits.val and self.prepare(splits.val), None
        if self.photos and self.recipe.stage:
            train, backgrounds = self.photos.material(splits.train + copies)
            self.recipe.stage.backgrounds = torch.from_numpy(backgrounds)
        elif self.augmentation:
            train, pipeline = splits.train + copies, self._augment_and_preprocess
        else:
            train = self.prepare(splits.train) + self.prepare(copies)
        drop_last = len(train) > batch_size and not self.learns_from(len(train) % batch_size or batch_size)
        return SignData(train, val, batch_size, pipeline, drop_last)

    def _augment_and_preprocess(self, images: np.ndarray, seed: int) -> np.ndarray:
        return self.classifier.preprocessing(self.augmentation(images, seed))

    def learns_from(self, count: int) -> bool:
        """Whether a batch of so many images is enough. One image may leave batch norm a single value to normalise."""
        stage = self.recipe.stage
        if (math.ceil(stage.share * count) if stage else count) > 1:
            return True
        buffers = [buffer.clone() for buffer in self.classifier.buffers()]
        try:
            SignModule(self.classifier, self.recipe, 1).train().loss(*self.made_up_batch(count))
        except Exception:
            return False
        finally:
            for buffer, before in zip(self.classifier.buffers(), buffers, strict=True):
                buffer.copy_(before)
        return True

    def made_up_batch(self, count: int) -> Batch:
        """Noise, in the form in which a training step gets its images."""
        height, width, channels = self.classifier.shape
        shape = count, height, width, 4 if self.recipe.stage else channels
        return torch.randint(256, shape, dtype=torch.uint8), torch.arange(count) % 2


def assemble(config: RunConfig, class_names: tuple[str, ...]) -> Parts:
    """Build every component, with freshly initialised weights."""
    seed_epoch(config.seed, 0)
    choices = {group: config.choices.get(group) for group in ("model", "preprocessing")}
    photos = photo_settings(config)
    blueprint = Blueprint(
        config.model, config.preprocessing, config.scaling, config.data.size, class_names, choices,
        margin=0.0 if config.data.source.get("crop") else USUAL_MARGIN, finder=photos.finder if photos else None,
    )  # fmt: skip
    classifier = Classifier(blueprint)
    if config.trainer.memory_format == "contiguous":
        classifier.arrange(torch.contiguous_format)
    before, after = augmentations(config.augmentation, classifier.preprocessing, config.data.size)
    balancer = build(config.balance, BALANCER, "balance") if config.balance else None
    return Parts(classifier, _recipe(config, after, photos), before, balancer, photos)


def augmentations(section: Spec, preprocessing: Preprocessing, size: int) -> tuple[Augmentation, BatchTransforms]:
    """What comes before the preprocessing, and what comes after.

    The transforms under `batch` come after, unless they need RGB and the preprocessing gives something else.
    """
    batch = section.get("batch") or {}
    if not isinstance(batch, dict):
        raise InputError("'augmentation.batch' should map a name to each transform.")
    before, after = {}, {}
    keeps_colours = not (batch and preprocessing.transforms) or preprocessing.keeps_colours(size)
    for name, spec in batch.items():
        if spec:
            transform = build(spec, BATCH_TRANSFORM, key := f"augmentation.batch.{name}")
            if not isinstance(transform, nn.Module):
                raise InputError(f"'{key}' should be a torch.nn.Module, and is a {type(transform).__name__}.")
            if getattr(transform, "needs_rgb", False) and not keeps_colours:
                before[key] = transform
            else:
                after[key] = transform
    each_image = {key: value for key, value in section.items() if key != "batch"}
    return Augmentation(each_image, BatchTransforms(before)), BatchTransforms(after)


def _recipe(config: RunConfig, augment: nn.Module, photos: PhotoSettings | None) -> Recipe:
    scheduler, each_step = None, False
    if config.scheduler:
        kind = TORCH_SCHEDULER if str(config.scheduler.get("_target_")).startswith("torch.") else SCHEDULE
        each_step = "total_steps" in inspect.signature(locate(config.scheduler, kind, "scheduler")).parameters
        scheduler = partial(_scheduler, config, kind)
    return Recipe(
        optimizer=lambda parameters: build(config.optimizer, OPTIMIZER, "optimizer", params=list(parameters)),
        epochs=config.trainer.max_epochs,
        batch_size=config.data.batch_size,
        seed=config.seed,
        scheduler=scheduler,
        schedule_each_step=each_step,
        augment=augment,
        stage=photos.build_stage() if photos else None,
        stop=build(config.stop, STOP_RULE, "stop") if config.stop else None,
        label_smoothing=config.trainer.label_smoothing,
        keep_best=config.trainer.keep == "best",
        bf16=config.trainer.precision == "bf16",
    )


def _scheduler(config: RunConfig, kind: Kind, optimizer: torch.optim.Optimizer, total_steps: int) -> LRScheduler:
    return build(config.scheduler, kind, "scheduler", optimizer=optimizer, total_steps=total_steps)
