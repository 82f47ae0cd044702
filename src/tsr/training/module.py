"""The LightningModule: one step, one epoch's scores, and the state that a resumed run needs."""

import copy
import inspect
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, seed_everything
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tsr.errors import TsrError
from tsr.inference.classifier import Classifier
from tsr.training.datamodule import Batch
from tsr.training.graphs import GraphedStep, Step, can_capture, place_counters
from tsr.transforms.scaling import to_pixels
from tsr.transforms.stage import Stage

Epoch = dict[str, float]


class DivergedError(TsrError):
    """The loss is not finite."""


@dataclass(frozen=True)
class Recipe:
    """How to train. `scheduler` takes the optimizer and the number of steps in the whole run."""

    optimizer: Callable[[Iterable[nn.Parameter]], Optimizer]
    epochs: int
    batch_size: int
    seed: int = 0
    scheduler: Callable[[Optimizer, int], LRScheduler] | None = None
    schedule_each_step: bool = False
    augment: nn.Module = field(default_factory=nn.Identity)
    stage: Stage | None = None  # with one, the images are cut-outs, and the detector learns too
    stop: Callable[[Sequence[float]], bool] | None = None
    label_smoothing: float = 0.0
    keep_best: bool = True
    bf16: bool = False


def seed_epoch(seed: int, epoch: int) -> None:
    """All randomness follows from the seed and the epoch, so a resumed run needs no saved random state."""
    seed_everything(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]), verbose=False)


def _needs_closure(optimizer: Optimizer) -> bool:
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


class SignModule(LightningModule):
    def __init__(self, classifier: Classifier, recipe: Recipe, steps_per_epoch: int) -> None:
        super().__init__()
        self.classifier, self.augment, self.stage, self.recipe = classifier, recipe.augment, recipe.stage, recipe
        self.steps_per_epoch, self.automatic_optimization = steps_per_epoch, False
        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] | None = None
        self.restored: dict[str, Any] | None = None

    @property
    def accuracies(self) -> list[float]:
        return [epoch["val_acc"] for epoch in self.history if "val_acc" in epoch]

    @property
    def finished(self) -> bool:
        stop = self.recipe.stop
        return len(self.history) >= self.recipe.epochs or bool(stop and self.accuracies and stop(self.accuracies))

    @property
    def kept_epoch(self) -> int:
        """The epoch, counted from 1, whose weights the run keeps."""
        return int(np.argmax(self.accuracies)) + 1 if self.recipe.keep_best and self.accuracies else len(self.history)

    def configure_optimizers(self) -> Optimizer:
        self.optimizer = self.recipe.optimizer(self.classifier.parameters())
        total_steps = self.recipe.epochs * self.steps_per_epoch
        self.scheduler = self.recipe.scheduler(self.optimizer, total_steps) if self.recipe.scheduler else None
        if self.restored:
            self.optimizer.load_state_dict(self.restored["optimizer"])
            if self.scheduler:
                self.scheduler.load_state_dict(self.restored["scheduler"])
        recorded = self.device.type == "cuda" and can_capture(self, self.optimizer)
        place_counters(self.optimizer, recorded)
        step = self._step_with_closure if _needs_closure(self.optimizer) else self._step
        self.step: Step = GraphedStep(step, self.optimizer, self.device) if recorded else step
        return self.optimizer

    def on_train_epoch_start(self) -> None:
        seed_epoch(self.recipe.seed, len(self.history) + 1)
        self.started = time.perf_counter()
        self.rates: list[float] = []
        self.outcomes: dict[str, list[tuple[Tensor, Tensor]]] = {"train": [], "val": []}

    def training_step(self, bundle: Batch, index: int) -> None:
        logits = []
        for images, labels in zip(*(tensor.split(self.recipe.batch_size) for tensor in bundle), strict=True):
            logits.append(self.step(images, labels))
            self.rates.append(self.optimizer.param_groups[0]["lr"])
            if self.scheduler and self.recipe.schedule_each_step:
                self.scheduler.step()
        self._note("train", torch.cat(logits), bundle[1], self.recipe.label_smoothing)

    def _step(self, images: Tensor, labels: Tensor) -> Tensor:
        """Learn from one batch, and return its logits."""
        loss, logits = self.loss(images, labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return logits

    def _step_with_closure(self, images: Tensor, labels: Tensor) -> Tensor:
        """For an optimizer that evaluates the batch several times, as LBFGS does."""
        seed, evaluations = int(torch.randint(2**63 - 1, ())), []

        def closure() -> Any:
            torch.manual_seed(seed)  # it compares the evaluations, so they need the same dropout and augmentation
            loss, logits = self.loss(images, labels)
            self.optimizer.zero_grad()
            loss.backward()
            for weight in self.classifier.parameters():
                if weight.grad is not None:  # LBFGS cannot flatten a channels-last gradient
                    weight.grad = weight.grad.contiguous()
            evaluations.append(logits)
            return loss.detach()

        self.optimizer.step(closure)
        return evaluations[0]

    def loss(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of one batch, and its logits."""
        pixels, finder, scenes = to_pixels(images), self.classifier.finder, None
        if self.stage and finder:
            pixels, scenes = self.stage.close_ups(pixels), self.stage.scenes(pixels, finder.side)
        pixels = self.augment(pixels)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.recipe.bf16, cache_enabled=False):
            logits = self.classifier(pixels, with_unknown=True).float()
            loss = F.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
            if scenes and finder:
                loss = loss + finder.loss(*scenes)
        return loss, logits.detach()

    def validation_step(self, bundle: Batch, index: int) -> None:
        self._note("val", self.classifier.logits(bundle[0]), bundle[1], 0.0)

    def _note(self, split: str, logits: Tensor, labels: Tensor, smoothing: float) -> None:
        # Kept as tensors and summed once an epoch, so that nothing waits for the device.
        losses = F.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")
        self.outcomes[split].append((losses, logits.argmax(1) == labels))

    def close_epoch(self) -> None:
        """Record the epoch, step its schedule, and keep its weights if they are the best so far."""
        epoch = {"lr": float(np.mean(self.rates))}
        for split, outcomes in self.outcomes.items():
            if outcomes:
                losses, correct = map(torch.cat, zip(*outcomes, strict=True))
                epoch |= {f"{split}_loss": float(losses.mean()), f"{split}_acc": int(correct.sum()) / len(correct)}
        epoch["seconds"] = time.perf_counter() - self.started
        if not all(map(math.isfinite, epoch.values())):
            raise DivergedError(f"the loss is not finite in epoch {len(self.history) + 1}. Lower 'optimizer.lr'.")
        self.history.append(epoch)
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(epoch["val_acc" if self.scheduler.mode == "max" else "val_loss"])
        elif self.scheduler and not self.recipe.schedule_each_step:
            self.scheduler.step()
        if self.recipe.keep_best and self.kept_epoch == len(self.history):
            self.best_weights = copy.deepcopy(self.classifier.state_dict())

    def snapshot(self) -> dict[str, Any]:
        return {
            "history": self.history,
            "weights": self.classifier.state_dict(),
            "best_weights": self.best_weights,
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict() if self.scheduler else None,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.classifier.load_state_dict(snapshot["weights"])
        self.history, self.best_weights, self.restored = snapshot["history"], snapshot["best_weights"], snapshot
