"""The LightningModule of a detector and the classifier behind it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tsr.analysis.detections import Answers, Detections, answers_for
from tsr.data.scenes import Scene
from tsr.inference.classifier import Classifier
from tsr.inference.detection import Detector
from tsr.models.finder import Finder
from tsr.tasks.detection.looks import cutouts_to_name, detector_loss
from tsr.tasks.detection.scenery import Scenery
from tsr.training.datamodule import Batch
from tsr.training.graphs import Output
from tsr.training.module import Epoch, TaskModule
from tsr.training.recipe import Recipe
from tsr.transforms.mix import mixed_loss
from tsr.transforms.pipeline import BatchTransforms
from tsr.transforms.scaling import to_pixels


class Naming(NamedTuple):
    """What a classifier needs to learn."""

    loss: nn.Module
    augment: BatchTransforms


class DetectorModule(TaskModule):
    """A training batch is tiles (N, 3, H, W) from 0 to 255, their boxes and their labels. A validation batch is
    thumbnails, and the rows of their scenes in `val_scenes`, which are searched whole.

    Without `naming`, the classifier stays as it is.
    """

    model: Classifier

    def __init__(
        self, classifier: Classifier, recipe: Recipe, scenery: Scenery, naming: Naming | None, val: Sequence[Scene]
    ) -> None:
        if not naming:
            classifier.network.requires_grad_(False)
        super().__init__(classifier, recipe)
        self.scenery, self.val_scenes = scenery, val
        self.loss, self.augment = naming and naming.loss, naming and naming.augment
        self.losses: list[Tensor] = []
        self.examined: list[tuple[Scene, Answers]] = []

    @property
    def finder(self) -> Finder:
        assert self.model.finder
        return self.model.finder

    @property
    def detector(self) -> Detector:
        return self.model.detector(self.finder)

    def prepare(self, batch: Batch) -> Batch:
        return to_pixels(batch[0]), *batch[1:]

    def learn(self, batch: Batch) -> Output:
        views, model = self.scenery(*batch), self.model
        with torch.autocast(views.pixels.device.type, torch.bfloat16, enabled=self.recipe.bf16, cache_enabled=False):
            loss, false = detector_loss(self.finder, views)
            if self.loss is not None and self.augment is not None:
                cutouts = cutouts_to_name(views, false, model.blueprint.size, model.box_margin, model.outputs - 1)
                pixels, labels = self.augment.with_labels(*cutouts)
                loss = loss + mixed_loss(self.loss, model(pixels, with_unknown=True).float(), labels)
        return {"loss": loss}

    def examine(self, batch: Batch) -> Output:
        scenes = [self.val_scenes[row] for row in batch[1].tolist()]
        answers = answers_for(self.detector, scenes)
        self.examined += zip(scenes, answers, strict=True)
        return {"loss": torch.tensor(Detections(scenes, answers, len(self.model.class_names)).loss)}

    def tally(self, split: str, outputs: list[Output]) -> None:
        if split == "train":
            self.losses.append(torch.stack([output["loss"].detach() for output in outputs]))

    def scores(self, split: str) -> Epoch:
        if split == "train":
            losses, self.losses = torch.cat(self.losses), []
            return {"loss": float(losses.mean())}
        (scenes, answers), self.examined = zip(*self.examined, strict=True), []
        return Detections(scenes, answers, len(self.model.class_names)).scores()
