"""The LightningModule that every task builds on: its steps, each epoch's scores, and the weights that it keeps."""

import copy
import math
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from tsr.errors import TsrError
from tsr.training.datamodule import BUNDLE, Batch, batches_of
from tsr.training.graphs import GraphedSteps, Output, Steps, can_capture, place_counters
from tsr.training.recipe import Recipe, needs_closure, seed_epoch
from tsr.training.turns import hand_over

Epoch = dict[str, float]
AHEAD = 2  # bundles that a trial which takes turns keeps queued on the GPU


class DivergedError(TsrError):
    """The loss, or the monitored score, is not finite."""


class TaskModule(LightningModule, ABC):
    """It trains in one of two ways, to the same weights.

    Ordinarily Lightning takes each step, and callbacks see it. After `bundle`, Lightning hands over bundles of batches
    and the module takes their steps itself, since the bookkeeping for one costs more than a small network's on a GPU.
    """

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe
        self.batches = 1  # in an epoch
        self.batch_sizes: dict[str, int] = {}  # of each split, if Lightning hands over bundles
        self.noted = -1  # the last batch that was counted
        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] | None = None
        self.frozen_by_design = {name for name, weight in model.named_parameters() if not weight.requires_grad}

    @abstractmethod
    def prepare(self, batch: Batch) -> Batch:
        """From a batch as it is held in memory to one that the model takes."""

    @abstractmethod
    def learn(self, batch: Batch) -> Output:
        """The `loss` of a training batch, and without gradients whatever `tally` needs."""

    @abstractmethod
    def examine(self, batch: Batch) -> Output:
        """What `tally` needs of a validation batch."""

    @abstractmethod
    def tally(self, split: str, outputs: list[Output]) -> None:
        """Count some batches towards the epoch's scores, without waiting for the device if that can be.

        It keeps none of their tensors, which a CUDA graph overwrites.
        """

    @abstractmethod
    def scores(self, split: str) -> Epoch:
        """Of all that was tallied since the last call. `loss` is among them."""

    @property
    def merits(self) -> list[float]:
        """The monitored score of each epoch, with the sign that makes higher better."""
        monitor = self.recipe.monitor
        return [monitor.merit(epoch[monitor.name]) for epoch in self.history if monitor.name in epoch]

    @property
    def stops_early(self) -> bool:
        return bool(self.recipe.stop and self.merits and self.recipe.stop(self.merits))

    @property
    def kept_epoch(self) -> int:
        """The epoch, counted from 1, whose weights the run keeps."""
        return int(np.argmax(self.merits)) + 1 if self.recipe.keep_best and self.merits else len(self.history)

    def bundle(self, batch_sizes: dict[str, int]) -> None:
        self.batch_sizes, self.automatic_optimization = batch_sizes, False

    def configure_optimizers(self) -> Any:
        # A fine-tuning callback has frozen its layers by now, and adds them to the optimizer as it thaws them.
        own = [w for name, w in self.model.named_parameters() if w.requires_grad or name in self.frozen_by_design]
        others = [weight for name, weight in self.named_parameters() if not name.startswith("model.")]
        self.optimizer = self.recipe.optimizer([*own, *(weight for weight in others if weight.requires_grad)])
        self.reevaluates = needs_closure(self.optimizer)
        self.scheduler = None
        if not self.recipe.scheduler:
            return self.optimizer
        self.scheduler = self.recipe.scheduler(self.optimizer, self.recipe.total_steps(self.batches))
        interval = "step" if self.recipe.schedule_each_step else "epoch"
        schedule = {"scheduler": self.scheduler, "interval": interval, "monitor": self.recipe.monitor.name}
        return {"optimizer": self.optimizer, "lr_scheduler": schedule}

    def lr_scheduler_step(self, scheduler: Any, metric: Any = None) -> None:
        """A plateau is judged by the monitor, or by the loss if the scheduler looks for a minimum of another kind."""
        if isinstance(scheduler, ReduceLROnPlateau):
            name, higher_is_better = self.recipe.monitor
            scheduler.step(self.history[-1][name if (scheduler.mode == "max") == higher_is_better else "val_loss"])
        else:
            scheduler.step()

    def on_train_start(self) -> None:
        if self.recipe.schedule_each_step and 0 < len(self.history) == self.recipe.extended_after:
            self._join_longer_schedule()
        captured = bool(self.batch_sizes) and self.device.type == "cuda" and can_capture(self, self.optimizer)
        place_counters(self.optimizer, captured)
        self.steps: Steps = GraphedSteps(self._steps, self.optimizer, self.device) if captured else self._steps

    def drop_graphs(self) -> None:
        """Left to the garbage collector, a graph might go in the middle of another's capture."""
        self.steps = self._steps

    def _join_longer_schedule(self) -> None:
        """The checkpoint's schedule has run out. Go on where that of a run of the new length would be."""
        assert self.recipe.scheduler
        for group in self.optimizer.param_groups:
            group["lr"] = group.get("initial_lr", group["lr"])
        steps = self.recipe.total_steps(self.batches)
        self.scheduler = self.trainer.lr_scheduler_configs[0].scheduler = self.recipe.scheduler(self.optimizer, steps)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the optimizer has not stepped
            for _ in range(steps // self.recipe.epochs * len(self.history)):
                self.scheduler.step()

    def training_step(self, batch: Batch, batch_idx: int) -> Output | None:
        if self.batch_sizes:
            scheduler = self.scheduler if self.recipe.schedule_each_step else None
            for part in batches_of(batch, self.batch_sizes["train"]) if scheduler else [batch]:
                self.tally("train", outputs := self.steps(part))
                self.rates += [self.optimizer.param_groups[0]["lr"]] * len(outputs)
                if scheduler:
                    scheduler.step()
            hand_over(AHEAD)
            return None
        output = self.learn(batch)
        if batch_idx != self.noted:  # the optimizer may evaluate it again
            self.noted = batch_idx
            self.note("train", {name: value.detach() for name, value in output.items()})
            self._publish(output["loss"].detach(), batch_idx)
        return output

    def _publish(self, loss: Tensor, batch_idx: int) -> None:
        """As `self.log` would on each step, which takes a tenth of a small network's time."""
        trainer, step = self.trainer, self.global_step
        trainer.callback_metrics["train_loss"] = loss
        completes_step = (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
        if completes_step and (step + 1) % self.recipe.loop.log_every_n_steps == 0:
            trainer.progress_bar_metrics["train_loss"] = value = float(loss)
            for logger in trainer.loggers:
                logger.log_metrics({"train_loss_step": value, "epoch": self.current_epoch}, step)

    def _steps(self, bundle: Batch) -> list[Output]:
        return [self._step(batch) for batch in batches_of(bundle, self.batch_sizes["train"])]

    def _step(self, batch: Batch) -> Output:
        output = self.learn(self.prepare(batch))
        self.optimizer.zero_grad()
        output["loss"].backward()
        self.optimizer.step()
        return output | {"loss": output["loss"].detach()}

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Callable[[], Any] | None = None
    ) -> None:
        if not (self.reevaluates and optimizer_closure):
            return optimizer.step(closure=optimizer_closure)
        seed = int(torch.randint(2**63 - 1, ()))

        def evaluate() -> Any:
            torch.manual_seed(seed)  # it compares the evaluations, so they need the same dropout and augmentation
            loss = optimizer_closure()
            for weight in self.parameters():
                if weight.grad is not None:  # LBFGS cannot flatten a channels-last gradient
                    weight.grad = weight.grad.contiguous()
            return loss

        return optimizer.step(closure=evaluate)

    def validation_step(self, batch: Batch, batch_idx: int) -> Output:
        sizes = self.batch_sizes
        for part in map(self.prepare, batches_of(batch, sizes["val"])) if sizes else [batch]:
            self.note("val", output := self.examine(part))
        return output

    def note(self, split: str, output: Output) -> None:
        if split == "train":
            self.rates.append(self.optimizer.param_groups[0]["lr"])
        if len(self.untallied[split]) == BUNDLE:
            self.tally(split, self.untallied[split])
            self.untallied[split] = []
        self.untallied[split].append(output)

    def open_epoch(self) -> None:
        seed_epoch(self.recipe.seed, len(self.history) + 1)
        self.started, self.noted = time.perf_counter(), -1
        self.rates: list[float] = []
        self.untallied: dict[str, list[Output]] = {"train": [], "val": []}
        self.epoch: Epoch = {}

    def close_split(self, split: str) -> Epoch:
        """Its scores in this epoch."""
        if self.untallied[split]:
            self.tally(split, self.untallied[split])
            self.untallied[split] = []
        hand_over()
        scores = {f"{split}_{name}": value for name, value in self.scores(split).items()}
        self.epoch |= scores
        number, monitor = len(self.history) + 1, self.recipe.monitor
        if not math.isfinite(scores[f"{split}_loss"]):
            raise DivergedError(f"the loss is not finite in epoch {number}. Lower 'optimizer.lr'.")
        if (score := scores.get(monitor.name)) is not None:
            if not math.isfinite(score):
                raise DivergedError(
                    f"{monitor.name} is {score} in epoch {number}, and 'trainer.monitor' needs a number."
                )
            # Copied now, while a callback that averages the weights has those in place that were validated.
            if self.recipe.keep_best and monitor.merit(score) > max(self.merits, default=-math.inf):
                self.best_weights = copy.deepcopy(self.model.state_dict())
        return scores

    def close_epoch(self) -> None:
        self.history.append(
            {"lr": float(np.mean(self.rates)), **self.epoch, "seconds": time.perf_counter() - self.started}
        )
        if self.batch_sizes and self.scheduler and not self.recipe.schedule_each_step:
            self.lr_scheduler_step(self.scheduler)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trainable = {name: weight.requires_grad for name, weight in self.named_parameters()}
        checkpoint.update(history=self.history, best_weights=self.best_weights, trainable=trainable)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best_weights = checkpoint["history"], checkpoint["best_weights"]
        for name, weight in self.named_parameters():  # Lightning would freeze again what a callback had thawed
            weight.requires_grad_(checkpoint["trainable"].get(name, weight.requires_grad))
