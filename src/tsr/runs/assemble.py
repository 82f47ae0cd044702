"""From a RunConfig to the objects that train."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from tsr.components import Kind, Spec, build, locate
from tsr.data.cache import preprocessed
from tsr.data.signset import SignSet, Splits
from tsr.errors import InputError
from tsr.inference.classifier import USUAL_MARGIN, Blueprint, Classifier
from tsr.runs.config import RunConfig
from tsr.runs.photos import PhotoSettings, photo_settings
from tsr.training.datamodule import SignData
from tsr.training.module import Recipe, seed_epoch
from tsr.transforms.pipeline import Augmentation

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
        val = splits.val and self.prepare(splits.val)
        if self.photos and self.recipe.stage:
            cutouts, backgrounds = self.photos.material(splits.train + copies)
            self.recipe.stage.backgrounds = torch.from_numpy(backgrounds)
            return SignData(cutouts, val, batch_size)
        if not self.augmentation:
            return SignData(self.prepare(splits.train) + self.prepare(copies), val, batch_size)
        augment, preprocess = self.augmentation, self.classifier.preprocessing
        return SignData(splits.train + copies, val, batch_size, lambda images, seed: preprocess(augment(images, seed)))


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
    each_image, whole_batch = augmentations(config.augmentation)
    balancer = build(config.balance, BALANCER, "balance") if config.balance else None
    return Parts(classifier, _recipe(config, whole_batch, photos), each_image, balancer, photos)


def augmentations(section: Spec) -> tuple[Augmentation, nn.Module]:
    """The albumentations pipeline for single images, and the transforms under `batch`."""
    batch = section.get("batch") or {}
    if not isinstance(batch, dict):
        raise InputError("'augmentation.batch' should map a name to each transform.")
    transforms = [build(spec, BATCH_TRANSFORM, f"augmentation.batch.{name}") for name, spec in batch.items() if spec]
    return Augmentation({key: value for key, value in section.items() if key != "batch"}), nn.Sequential(*transforms)


def _recipe(config: RunConfig, augment: nn.Module, photos: PhotoSettings | None) -> Recipe:
    scheduler, each_step = None, False
    if config.scheduler:
        kind = TORCH_SCHEDULER if str(config.scheduler.get("_target_")).startswith("torch.") else SCHEDULE
        each_step = "total_steps" in inspect.signature(locate(config.scheduler, kind, "scheduler")).parameters
        scheduler = partial(_scheduler, config, kind)
    return Recipe(
        optimizer=lambda parameters: build(config.optimizer, OPTIMIZER, "optimizer", params=parameters),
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
