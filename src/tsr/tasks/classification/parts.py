"""From a config to a classifier, and to the images and the loss that it learns from."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from tsr.components import Spec, build, build_all, parameters_of
from tsr.config.backbone import pretrained_file
from tsr.config.schema import RunConfig
from tsr.data.cache import preprocessed
from tsr.data.memory import fits_in_memory
from tsr.data.signset import SignSet
from tsr.errors import InputError, blame
from tsr.inference.classifier import Blueprint, Classifier
from tsr.models.layers import use_plain_layers
from tsr.signs import USUAL_MARGIN
from tsr.targets import Kind, locate
from tsr.tasks.classification.metrics import build_metrics
from tsr.tasks.classification.module import ClassifierModule
from tsr.tasks.classification.photos import PhotoSettings, photo_settings
from tsr.training.datamodule import ImagePipeline
from tsr.training.recipe import Recipe, seed_epoch
from tsr.transforms.pipeline import Augmentation, BatchTransforms, Preprocessing, takes_labels
from tsr.transforms.stage import Stage
from tsr.trust import within

BATCH_TRANSFORM = Kind("a batch transform", ("tsr.transforms.batch", "tsr.transforms.mirror"), nn.Module, strict=True)
MIX = Kind("a way of mixing", ("tsr.transforms.mix",), nn.Module, strict=True)
LOSS = Kind("a loss", ("tsr.tasks.classification.losses", "torch.nn.modules.loss"), nn.Module, strict=True)
BALANCER = Kind("a balancer", ("tsr.data.balance",))


@dataclass(frozen=True)
class Parts:
    config: RunConfig
    classifier: Classifier
    augmentation: Augmentation  # ahead of the preprocessing
    augment: BatchTransforms  # after it
    photos: PhotoSettings | None
    stage: Stage | None

    def copies(self, signs: SignSet) -> SignSet:
        """The images that balancing adds."""
        return added_by(self.config.balance, signs) if self.config.balance else signs[:0]

    def balanced(self, signs: SignSet) -> SignSet:
        return signs + self.copies(signs)

    def training_set(self, signs: SignSet) -> tuple[SignSet, ImagePipeline | None]:
        """The images to hold, and what is left to do to each batch of them."""
        if self.photos and self.stage:
            cutouts, backgrounds = self.photos.material(self.balanced(signs))
            self.stage.backgrounds = torch.from_numpy(backgrounds)
            return cutouts, None
        preprocessing = self.classifier.preprocessing
        if self.augmentation:
            return self.balanced(signs), lambda images, seed: preprocessing(self.augmentation(images, seed))
        return preprocessed(signs, preprocessing) + preprocessed(self.copies(signs), preprocessing), None

    def module(self, recipe: Recipe, labels: np.ndarray) -> ClassifierModule:
        """For a training set with these labels."""
        config, classifier = self.config, self.classifier
        seed_epoch(config.seed, 0)  # a loss may have weights of its own
        counts = torch.from_numpy(np.bincount(labels, minlength=classifier.outputs))
        loss = build_loss(config.loss, counts, config.trainer.label_smoothing)
        metrics = build_metrics(config.metrics, len(classifier.class_names))
        return ClassifierModule(classifier, recipe, loss, self.augment, self.stage, metrics)


def added_by(balance: Spec, signs: SignSet) -> SignSet:
    """A user's balancer may treat the images as an array, so it gets one if there is room."""
    if not within(balance["_target_"], ["tsr"]) and fits_in_memory(signs.images.nbytes):
        signs = signs.with_images(np.asarray(signs.images))
    with blame("balance"):
        copies = build(balance, BALANCER, "balance")(signs)
    if not isinstance(copies, SignSet) or (len(copies) and copies.images.shape[1:] != signs.images.shape[1:]):
        raise InputError("'balance' should return a SignSet with the images to add, of the size of those it gets.")
    return copies


def assemble(config: RunConfig, class_names: tuple[str, ...]) -> Parts:
    """With freshly initialised weights."""
    photos = photo_settings(config)
    margin = 0.0 if config.data.source.get("crop") else USUAL_MARGIN
    return assemble_with(config, class_names, margin, photos.finder if photos else None, photos)


def assemble_with(
    config: RunConfig, class_names: tuple[str, ...], margin: float, finder: Spec | None, photos: PhotoSettings | None
) -> Parts:
    seed_epoch(config.seed, 0)
    choices = {group: config.choices.get(group) for group in ("model", "preprocessing")}
    blueprint = Blueprint(
        config.model, config.preprocessing, config.scaling, config.data.size, class_names, choices, margin, finder
    )
    classifier = Classifier(blueprint, pretrained_file=pretrained_file(config))
    if config.trainer.memory_format == "contiguous":
        classifier.arrange(torch.contiguous_format)
    if config.trainer.kernels == "plain":
        use_plain_layers(classifier)
    before, after = augmentations(
        config.augmentation, classifier.preprocessing, config.data.size, class_names, classifier.outputs
    )
    mix = build_all(config.mix, MIX, "mix", classes=classifier.outputs)
    if config.balance:
        build(config.balance, BALANCER, "balance")  # any mistake in its settings shows before the data is read
    stage = photos.build_stage() if photos else None
    return Parts(config, classifier, before, BatchTransforms(after.by_key | mix), photos, stage)


def augmentations(
    section: Spec, preprocessing: Preprocessing, size: int, class_names: tuple[str, ...], classes: int
) -> tuple[Augmentation, BatchTransforms]:
    """What comes before the preprocessing, and what comes after.

    The transforms under `batch` come after, unless they need RGB and the preprocessing gives something else.
    """
    batch = section.get("batch") or {}
    if not isinstance(batch, dict):
        raise InputError("'augmentation.batch' should map a name to each transform.")
    before, after = {}, {}
    keeps_colours = not (batch and preprocessing.transforms) or preprocessing.keeps_colours(size)
    built = build_all(batch, BATCH_TRANSFORM, "augmentation.batch", {"class_names": class_names}, classes=classes)
    for key, transform in built.items():
        if keeps_colours or not getattr(transform, "needs_rgb", False):
            after[key] = transform
        elif takes_labels(transform):
            raise InputError(f"'{key}' takes labels, so it follows the preprocessing, which here does not give RGB.")
        else:
            before[key] = transform
    each_image = {key: value for key, value in section.items() if key != "batch"}
    return Augmentation(each_image, BatchTransforms(before)), BatchTransforms(after)


def build_loss(spec: Spec, counts: torch.Tensor, smoothing: float) -> nn.Module:
    target = locate(spec, LOSS, "loss")
    if smoothing and "label_smoothing" in spec:
        raise InputError("'trainer.label_smoothing' and 'loss.label_smoothing' are both set. Keep one.")
    if smoothing and "label_smoothing" not in parameters_of(target):
        raise InputError(
            f"'trainer.label_smoothing' is {smoothing}, but {target.__name__} takes no `label_smoothing`. "
            "Give it that argument, or set trainer.label_smoothing=0."
        )
    given = {"classes": len(counts), "class_counts": counts} | ({"label_smoothing": smoothing} if smoothing else {})
    return build(spec, LOSS, "loss", **given)
