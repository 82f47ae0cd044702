"""What happens beside the training loop: checkpoints, curves, progress and pruning."""

from collections.abc import Callable, Sequence
from typing import Any

from pytorch_lightning import Callback

from tsr.tracking.artifacts import CHECKPOINT
from tsr.tracking.run import Run
from tsr.training.checkpoint import dump_checkpoint
from tsr.training.module import SignModule

CURVES = ("train_loss", "train_acc", "val_loss", "val_acc", "lr")
Report = Callable[[float, str], None]


class PrunedError(Exception):
    """A search has given this trial up."""


class Record(Callback):
    """The checkpoint comes first. So a kill may leave a curve behind it, which `log_curves` mends, but never ahead."""

    def __init__(self, run: Run, module: SignModule) -> None:
        self.run, self.module = run, module
        self.logged = set(run.curve("epoch/lr"))
        self.log_curves()

    def on_train_epoch_end(self, *_: Any) -> None:
        self.run.save(CHECKPOINT, dump_checkpoint(self.module))
        self.log_curves()

    def log_curves(self) -> None:
        for step, epoch in enumerate(self.module.history, 1):
            if step not in self.logged:
                self.run.log({f"epoch/{name}": epoch[name] for name in CURVES if name in epoch}, step)
                self.logged.add(step)


class Progress(Callback):
    def __init__(self, report: Report) -> None:
        self.report = report

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        done = len(module.history)
        score = f", val_acc {module.history[-1]['val_acc']:.4f}" if done and "val_acc" in module.history[-1] else ""
        share = (done + (index + 1) / trainer.num_training_batches) / module.recipe.epochs
        self.report(share, f"epoch {done + 1}/{module.recipe.epochs}{score}")


class Prune(Callback):
    def __init__(self, pruner: Callable[[Sequence[float]], bool]) -> None:
        self.pruner = pruner

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if not module.finished and self.pruner(module.accuracies):
            raise PrunedError
