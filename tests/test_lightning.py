"""Callbacks, loggers and the Trainer's own options see and do what they would in any Lightning program."""

import csv
import os
import signal
from collections import Counter

import numpy as np
import pytest
import torch
from cli import TINY, points, wait_until, weights
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import BaseFinetuning
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_training import RECIPES, SMALL_SIGNNET
from torch.utils.data import DataLoader
from training import train

from tsr.config.compose import Composer
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.runs.preflight import preflight

PL = "pytorch_lightning.callbacks"
PRUNING = f"+callbacks.a={{_target_:{PL}.ModelPruning,pruning_fn:l1_unstructured,amount:0.5}}"
BATCHES = 9  # in an epoch of TINY
HOOKS = [name for name in vars(Callback) if name.startswith("on_") and "checkpoint" not in name] + ["setup", "teardown"]


class Trace(Callback):
    """Notes each hook, with the counters that it sees."""

    def __init__(self):
        self.seen = []
        for name in HOOKS:
            setattr(self, name, lambda trainer, *_, name=name, **__: self.note(name, trainer))

    def note(self, name, trainer):
        self.seen.append(
            (name, trainer.current_epoch, trainer.global_step, trainer.fit_loop.epoch_loop.total_batch_idx)
        )


@pytest.mark.parametrize("overrides", [*RECIPES, "loss=focal loss.class_weights=balanced mix=cutmix"])
@pytest.mark.slow
def test_a_callback_that_does_nothing_changes_nothing(overrides):
    bundled, stepped = train(overrides), train(overrides, callbacks=[Callback()])
    assert bundled.module.batch_sizes and not stepped.module.batch_sizes
    assert (stepped.weights, stepped.curves) == (bundled.weights, bundled.curves)


def test_a_callback_sees_what_it_would_in_a_plain_program(tmp_path):
    class Plain(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    ours, theirs = Trace(), Trace()
    train("trainer.accumulate_grad_batches=2 trainer.limit_train_batches=5", callbacks=[ours])
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    trainer = Trainer(max_epochs=3, accumulate_grad_batches=2, limit_train_batches=5, callbacks=theirs, **options)
    trainer.fit(Plain(), DataLoader(torch.zeros(BATCHES, 1)), DataLoader(torch.zeros(1, 1)))
    assert ours.seen == theirs.seen and ours.seen[-1][1:3] == (3, 9)


def test_a_callback_gets_batches_outputs_and_metrics():
    class Look(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            pixels, labels = batch
            assert pixels.shape == (len(labels), 3, 32, 32) and module(pixels).shape == outputs["logits"].shape
            assert trainer.callback_metrics["train_loss"] == outputs["loss"]

        def on_validation_end(self, trainer, module):
            self.validated = {name: float(value) for name, value in trainer.callback_metrics.items()}

        def on_train_end(self, trainer, module):
            pixels, labels = next(iter(trainer.val_dataloaders))
            image, label = trainer.val_dataloaders.dataset[5]
            assert image.equal(pixels[5]) and label == labels[5] and module(pixels).shape == (86, 43)
            assert len(trainer.train_dataloader.dataset) == 258 and "258" in str(trainer.datamodule)

        def on_train_epoch_end(self, trainer, module):
            self.ended = {name: float(value) for name, value in trainer.callback_metrics.items()}

    last = train("", callbacks=[look := Look()]).module.history[-1]
    assert [look.validated[name] for name in ("val_acc", "val_f1", "val_loss")] == pytest.approx(
        [last["val_acc"], last["val_f1"], last["val_loss"]]
    )
    assert (look.ended["train_loss"], look.ended["train_acc"]) == pytest.approx((last["train_loss"], last["train_acc"]))


class Nudge(Callback):
    """Its state changes the weights."""

    def __init__(self):
        self.state = {"steps": np.float64(0), "seen": np.zeros(2)}

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.state["steps"] += 1
        next(module.parameters()).grad.add_(1e-3 * self.state["steps"] * torch.rand(()))

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Thaw(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.model.network[0])

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.model.network[0], optimizer)


@pytest.mark.parametrize(
    ("overrides", "kind"),
    [
        ("callbacks=ema trainer.accumulate_grad_batches=4 trainer.gradient_clip_val=0.5 scheduler=cosine", Nudge),
        (f"callbacks=ema {SMALL_SIGNNET} data.size=16 trainer.keep=last mix=mixup", Callback),
        (
            "scheduler=plateau scheduler.patience=0 optimizer.lr=0.05 trainer.monitor=val_loss trainer.max_epochs=5",
            Nudge,
        ),
        ("scheduler=step scheduler.step_size=1 trainer.limit_train_batches=0.5", Callback),
        (f"+callbacks.a._target_={PL}.EMAWeightAveraging +callbacks.a.decay=0.9", Thaw),
        (f"+callbacks.a={{_target_:{PL}.EarlyStopping,monitor:val_f1,mode:max,min_delta:1,patience:2}}", Callback),
    ],
)
@pytest.mark.slow
def test_resuming_after_any_epoch_repeats_the_weights_and_the_hooks(overrides, kind):
    overrides = f"trainer.max_epochs=4 {overrides}"
    whole = train(overrides, callbacks=[kind(), trace := Trace()])
    assert len(whole.checkpoints) == len(whole.curves) == (3 if "Early" in overrides else whole.module.recipe.epochs)
    for done, checkpoint in enumerate(whole.checkpoints, 1):
        resumed = train(overrides, checkpoint, callbacks=[kind(), rest := Trace()])
        assert (resumed.weights, resumed.curves) == (whole.weights, whole.curves)
        later = [hook for hook in trace.seen if hook[1] >= done and done < len(whole.curves)]
        assert [hook for hook in rest.seen if hook[0] not in ("setup", "on_fit_start", "on_train_start")] == later


@pytest.mark.parametrize(
    ("overrides", "kinds"),
    [
        ("scheduler=step scheduler.step_size=1 optimizer=muon", []),
        ("scheduler=plateau scheduler.patience=0 optimizer.lr=0.05 trainer.keep=last", []),
        ("callbacks=ema trainer.accumulate_grad_batches=4 scheduler=step scheduler.step_size=2", [Nudge]),
        ("trainer.limit_train_batches=0.5 data.val_share=0", [Thaw]),
    ],
)
def test_training_on_from_the_last_epoch_gives_the_longer_run(overrides, kinds):
    train(f"{overrides} trainer.max_epochs=2", callbacks=[kind() for kind in kinds], last=(kept := []))
    longer = f"{overrides} trainer.max_epochs=4"
    whole, continued = (train(longer, start, callbacks=[kind() for kind in kinds]) for start in (None, *kept))
    assert (continued.weights, continued.curves) == (whole.weights, whole.curves) and len(continued.checkpoints) == 2


def test_torchs_one_cycle_goes_on_at_the_rates_of_the_longer_run():
    cycle = "+scheduler={_target_:torch.optim.lr_scheduler.OneCycleLR,max_lr:0.01} trainer.accumulate_grad_batches=2"
    train(f"{cycle} trainer.max_epochs=2", last=(kept := []))
    whole = train(f"{cycle} trainer.max_epochs=4")
    continued = train(f"{cycle} trainer.max_epochs=4 trainer.extended_after=[2]", *kept)
    assert [epoch["lr"] for epoch in continued.curves[2:]] == [epoch["lr"] for epoch in whole.curves[2:]]


@pytest.mark.parametrize("keep", ["best", "last"])
def test_the_average_is_what_is_validated_and_kept(keep):
    class Average(Callback):
        average = None

        def on_train_batch_end(self, trainer, module, *_):
            now, steps = next(module.parameters()).detach().clone(), trainer.global_step - 1
            decay = min(0.7, (1 + steps) / (10 + steps))
            self.average = now if self.average is None else decay * self.average + (1 - decay) * now

        def on_train_epoch_end(self, trainer, module):
            by_epoch.append(self.average)

    by_epoch = []
    module, _, data = train(f"callbacks=ema callbacks.ema.decay=0.7 trainer.keep={keep}", callbacks=[Average()])
    torch.testing.assert_close(next(module.parameters()), by_epoch[module.kept_epoch - 1])
    right = module.model.probabilities(data.val.arrays[0]).argmax(1) == data.val.arrays[1]
    assert right.mean() == module.history[module.kept_epoch - 1]["val_acc"]


def test_a_callback_that_cannot_resume_exactly_gets_no_checkpoint_before_the_end():
    swa = f"+callbacks.swa={{_target_:{PL}.StochasticWeightAveraging,swa_lrs:0.01,swa_epoch_start:1}} trainer.keep=last"
    for model, epochs in (("", 3), (f"{SMALL_SIGNNET} data.size=16", 4)):  # batch norm takes one more
        whole = train(f"{swa} {model}")
        assert len(whole.curves) == epochs and whole.weights != train(f"trainer.keep=last {model}").weights
        assert [train(f"{swa} {model}", checkpoint).weights for checkpoint in whole.checkpoints] == [whole.weights]


def test_pruned_weights_reach_the_model_file():
    model = train(f"{PRUNING} trainer.keep=last trainer.memory_format=contiguous trainer.max_epochs=1").module.model
    kept = torch.cat([weight.flatten() for weight in Classifier.from_bytes(model.to_bytes()).parameters()])
    assert (kept == 0).float().mean() == pytest.approx(0.5, abs=0.01)


def test_clipping_and_accumulation_do_what_they_say():
    plain = "model.dropout=0 optimizer=sgd optimizer.momentum=0 optimizer.lr=1 trainer.max_epochs=1"

    def flat(overrides):
        return torch.cat([weight.detach().flatten() for weight in train(f"{plain} {overrides}").module.parameters()])

    start, one_step = flat("optimizer.lr=0"), "trainer.limit_train_batches=1"
    assert (flat(f"{one_step} trainer.gradient_clip_val=0.01") - start).norm() == pytest.approx(0.01, rel=1e-3)
    halves = flat("data.batch_size=16 trainer.accumulate_grad_batches=2 trainer.limit_train_batches=2")
    torch.testing.assert_close(halves, flat(one_step))
    module = train("scheduler=linear trainer.accumulate_grad_batches=2 trainer.limit_train_batches=7").module
    assert module.scheduler.last_epoch == 12 and module.optimizer.param_groups[0]["lr"] == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"+callbacks.a._target_={PL}.BatchSizeFinder", "'callbacks.a' is refused: it changes the batch size"),
        (f"+callbacks.a._target_={PL}.LearningRateFinder", "it changes the learning rate"),
        (f"+callbacks.a={{_target_:{PL}.OnExceptionCheckpoint,dirpath:x}}", "use tsr resume"),
        (f"+callbacks.a={{_target_:{PL}.Timer,duration:{{seconds:1}}}}", "cannot be repeated"),
        (f"+callbacks.a={{_target_:{PL}.EarlyStopping,monitor:test_acc}}", "the test set must decide nothing"),
        (f"+callbacks.a={{_target_:{PL}.EarlyStopping,monitor:val/acc}}", "Did you mean 'val_acc'?"),
        (f"+callbacks.a={{_target_:{PL}.EarlyStopping,monitr:val_acc}}", "Did you mean 'callbacks.a.monitor'?"),
        (f"+callbacks.a={{_target_:{PL}.StochasticWeightAveraging,swa_lrs:0.1}}", "Add trainer.keep=last"),
        (f"{PRUNING} trainer.keep=last", "add trainer.memory_format=contiguous"),
        (f"callbacks=ema +callbacks.a._target_={PL}.WeightAveraging", "both average the weights"),
        ("+callbacks.a._target_=lightning.pytorch.callbacks.Timer", f"Write {PL}.Timer"),
        ("+callbacks.a._target_=torch.nn.ReLU", "which is not a callback"),
        ("+logger.a._target_=pytorch_lightning.loggers.MLFlowLogger", "tsr logs to MLflow itself"),
        ("trainer.limit_train_batches=0.01", "leaves none of the 9 batches"),
        ("trainer.limit_train_batches=1.5", "a share of them"),
        ("trainer.accumulate_grad_batches=0", "'trainer.accumulate_grad_batches' is 0"),
        ("trainer.device=cuda:99", "'trainer.device' is cuda:99, which this machine lacks"),
        ("trainer.device=gpu", "'cuda:N'"),
    ],
)
def test_what_would_break_a_promise_is_refused_with_the_reason(overrides, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as caught:
        preflight([Composer().config([*TINY, *overrides.split()])])
    assert message in str(caught.value)


def test_a_state_that_could_not_be_resumed_is_named():
    class Hoarder(Callback):
        def state_dict(self):
            return {"trace": Trace}

    with pytest.raises(InputError, match=r"'callbacks\.0' has a state that no checkpoint can hold"):
        train("", callbacks=[Hoarder()])


WATCH = """
import os, time
from pathlib import Path
from pytorch_lightning import Callback

class Watch(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        module.log("step (seen)", float(trainer.global_step))
        module.log("test_acc", 2.0)
        Path(trainer.log_dir, "note.txt").write_text("here")
        if trainer.global_step == 7 and Path("hang").exists():
            Path("hanging").touch()
            time.sleep(100)
"""


def test_a_callback_has_a_folder_without_a_logger(trained):
    trained.write("mine/watch.py", WATCH)
    trained.tsr("train", *TINY, "-cd", "mine", "+callbacks.watch._target_=watch.Watch")
    assert (trained.folder / "logs" / trained.newest.record.short_id / "note.txt").exists()


@pytest.mark.slow
def test_loggers_the_profiler_and_callbacks_metrics_outlast_a_kill(trained):
    trained.write("mine/watch.py", WATCH)
    command = (
        *("train", *TINY, "trainer.max_epochs=3", "-cd", "mine", "callbacks=ema", "logger=[csv,tensorboard]"),
        *("+callbacks.watch._target_=watch.Watch", f"+callbacks.lr._target_={PL}.LearningRateMonitor"),
        *("trainer.accumulate_grad_batches=2", "trainer.log_every_n_steps=1", "trainer.profiler=simple"),
    )
    assert "run_training_batch" in trained.tsr(*command).err
    whole, logs = trained.newest, trained.folder / "logs" / trained.newest.record.short_id
    assert b"Watch.on_train_batch_end" in whole.read("profile.txt") and whole.record.metrics["test_acc"] <= 1
    assert points(whole, "step _seen_") == [(step, step + 1) for step in range(15)]
    assert [step for step, _ in points(whole, "step/train_loss")] == list(range(15))
    assert {"lr-Adam", "callback/test_acc", "step/train_loss"} <= whole.record.metrics.keys()
    rows = list(csv.DictReader((logs / "version_0/metrics.csv").read_text().splitlines()))
    expected = pytest.approx(list(whole.curve("epoch/val_f1").values()))
    assert [float(row["val_f1"]) for row in rows if row["val_f1"]] == expected
    assert [event.value for event in EventAccumulator(str(logs)).Reload().Scalars("val_f1")] == expected

    trained.write("hang", "")
    killed = trained.start(*command)
    wait_until((trained.folder / "hanging").exists)
    os.kill(killed.pid, signal.SIGKILL)
    killed.finish()
    (trained.folder / "hang").unlink()
    assert f"--trust {PL}" in trained.refuses("resume", "latest", "-cd", "mine")
    assert "continuing after epoch 1" in trained.tsr("resume", "latest", "-cd", "mine", "--trust", PL).err
    assert weights(resumed := trained.newest) == weights(whole) and resumed.id != whole.id
    for name in ("step _seen_", "step/train_loss", "lr-Adam", "epoch/val_f1"):
        assert points(resumed, name) == points(whole, name)
    assert Counter(path.name for path in (trained.folder / "logs").glob("*/version_*/metrics.csv")) == {
        "metrics.csv": 3
    }


def test_a_callback_may_stop_the_run_as_an_epoch_begins():
    class Enough(Callback):
        def on_train_epoch_start(self, trainer, module):
            trainer.should_stop = trainer.current_epoch == 2

    assert (
        train("trainer.keep=last", callbacks=[Enough()]).weights
        == train("trainer.keep=last trainer.max_epochs=2").weights
    )
