"""The LightningModule of a classifier."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import Metric

from tsr.analysis.scores import macro_f1
from tsr.inference.calibration import best_temperature
from tsr.inference.classifier import Classifier
from tsr.tasks.classification.metrics import feed, read
from tsr.training.datamodule import Batch
from tsr.training.graphs import Output
from tsr.training.module import Epoch, TaskModule
from tsr.training.recipe import Recipe
from tsr.transforms.mix import Mixed, mixed_loss
from tsr.transforms.pipeline import BatchTransforms
from tsr.transforms.scaling import to_pixels
from tsr.transforms.stage import Stage


class ClassifierModule(TaskModule):
    """A batch is pixels (N, C, H, W) from 0 to 255, and class ids.

    With a `stage`, the training images are cut-outs, and the detector learns too.
    """

    model: Classifier

    def __init__(
        self, classifier: Classifier, recipe: Recipe, loss: nn.Module, augment: BatchTransforms, stage: Stage | None,
        metrics: Mapping[str, Metric],
    ) -> None:  # fmt: skip
        super().__init__(classifier, recipe)
        self.loss, self.augment, self.stage = loss, augment, stage
        self.metrics = dict(metrics)  # no part of the module: they stay on the CPU, and out of checkpoints and averages
        self.val_outputs: list[Tensor] = []
        self.tallies: dict[str, list[tuple[Tensor, Tensor, Tensor]]] = {"train": [], "val": []}

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)

    def prepare(self, batch: Batch) -> Batch:
        return to_pixels(batch[0]), batch[1]

    def learn(self, batch: Batch) -> Output:
        (pixels, given), detector, scenes = batch, self.model.finder, None
        if self.stage and detector:
            some = pixels[: math.ceil(self.stage.share * len(pixels))]
            pixels, scenes = self.stage.close_ups(pixels), self.stage.scenes(some, detector.side)
        pixels, labels = self.augment.with_labels(pixels, given)
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.recipe.bf16, cache_enabled=False):
            logits = self.model(pixels, with_unknown=True).float()
            loss = class_loss = self.judge(logits, labels)
            if scenes and detector:
                loss = loss + detector.loss(scenes[0], detector(scenes[0]), *scenes[1:])
        return {"loss": loss, "class_loss": class_loss.detach(), "logits": logits.detach(), "labels": _main(labels)}

    def judge(self, logits: Tensor, labels: Tensor | Mixed) -> Tensor:
        return mixed_loss(self.loss, logits, labels)

    def examine(self, batch: Batch) -> Output:
        """The loss is the plain cross-entropy, so that runs with different losses can be compared."""
        outputs = self.model.logits(batch[0].permute(0, 2, 3, 1), with_unknown=True)
        if self.metrics:
            self.val_outputs.append(outputs.cpu())
        logits = outputs[:, : len(self.model.class_names)]
        return {"loss": F.cross_entropy(logits, batch[1]), "logits": logits, "labels": batch[1]}

    def tally(self, split: str, outputs: list[Output]) -> None:
        logits, labels = (torch.cat([output[name] for output in outputs]) for name in ("logits", "labels"))
        if split == "train":
            losses = torch.cat([output["class_loss"].expand(len(output["labels"])) for output in outputs])
        else:
            losses = F.cross_entropy(logits, labels, reduction="none")
        self.tallies[split].append((losses, logits.argmax(1), labels))

    def scores(self, split: str) -> Epoch:
        losses, predicted, labels = map(torch.cat, zip(*self.tallies[split], strict=True))
        self.tallies[split] = []
        scores = {"loss": float(losses.mean()), "acc": int((predicted == labels).sum()) / len(labels)}
        if split == "val" and losses.isfinite().all():
            scores |= {"f1": macro_f1(labels.cpu().numpy(), predicted.cpu().numpy()), **self._metrics(labels)}
        return scores

    def _metrics(self, labels: Tensor) -> Epoch:
        """Of the probabilities that the model would give if this epoch were kept, and so was calibrated."""
        if not self.metrics:
            return {}
        outputs, self.val_outputs = torch.cat(self.val_outputs), []
        logits = outputs[:, : len(self.model.class_names)] / best_temperature(outputs, labels)
        feed(self.metrics, logits.softmax(1), labels)
        return read(self.metrics)


def _main(labels: Tensor | Mixed) -> Tensor:
    """The class that most of each image is, by which training accuracy is counted."""
    if isinstance(labels, Mixed):
        labels = labels.first if labels.share >= 0.5 else labels.second
    return labels.argmax(1) if labels.ndim > 1 else labels
