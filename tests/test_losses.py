"""Losses, mixing, macro-F1, and the metric that decides."""

import json

import numpy as np
import pytest
import torch
from cli import TINY
from sklearn.metrics import f1_score, matthews_corrcoef
from torch.nn import functional as F
from training import train

from tsr.config.compose import Composer
from tsr.errors import InputError
from tsr.inference.predictions import Predictions
from tsr.runs.preflight import preflight
from tsr.tasks.classification.losses import CrossEntropy, Focal
from tsr.tracking.record import Tag
from tsr.transforms.mix import CutMix, Mixup
from tsr.trust import trust

OWN = """
import torch
from torch import nn
from torchmetrics import Metric

class Hinge(nn.Module):
    def __init__(self, class_counts, margin: float = 1):
        super().__init__()
        self.margin, self.counts, self.scale = margin, class_counts, nn.Parameter(torch.ones(()))

    def forward(self, logits, labels):
        return (self.margin + self.scale * (logits - logits.gather(1, labels[:, None]))).relu().mean()

class Each(nn.Module):
    def forward(self, logits, labels):
        return nn.functional.cross_entropy(logits, labels, reduction="none")

class AllSeven(nn.Module):
    def forward(self, pixels, labels):
        return pixels, torch.full_like(labels, 7)

class Soften(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.classes = classes

    def forward(self, pixels, labels):
        return pixels, nn.functional.one_hot(labels, self.classes).float()

class Forgets(nn.Module):
    def forward(self, pixels, labels):
        return pixels

class Sure(Metric):
    def __init__(self):
        super().__init__()
        self.add_state("total", torch.zeros(2))

    def update(self, probabilities, labels):
        self.total += torch.stack([probabilities.amax(1).sum(), torch.tensor(len(labels))])

    def compute(self):
        return self.total[0] / self.total[1]

class Errors(Sure):
    higher_is_better = False

    def update(self, probabilities, labels):
        self.total += torch.stack([(probabilities.argmax(1) != labels).sum(), torch.tensor(len(labels))])
"""
HINGE = "loss._target_=own.Hinge ~loss.class_weights"


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    trust([tmp_path])


@pytest.mark.parametrize("seed", range(5))
def test_the_losses_equal_their_definitions(seed):
    torch.manual_seed(seed)
    logits, labels, counts = 3 * torch.randn(16, 5), torch.randint(5, (16,)), torch.randint(1, 99, (5,))
    weights, each = counts.sum() / (5 * counts), F.cross_entropy(logits, labels, reduction="none")
    focal = (1 - (-each).exp()) ** 1.5 * each
    expected = [
        (CrossEntropy(counts, "balanced"), F.cross_entropy(logits, labels, weights)),
        (CrossEntropy(counts, [1, 2, 3, 4, 5]), F.cross_entropy(logits, labels, torch.arange(1.0, 6))),
        (Focal(counts, 0, label_smoothing=0.1), F.cross_entropy(logits, labels, label_smoothing=0.1)),
        (Focal(counts, 1.5), focal.mean()),
        (Focal(counts, 1.5, "balanced"), (focal * weights[labels]).sum() / weights[labels].sum()),
    ]
    for loss, value in expected:
        torch.testing.assert_close([loss(logits, labels), loss(logits, F.one_hot(labels, 5).float())], [value] * 2)


def test_focal_loss_has_a_gradient_where_the_model_is_certain():
    logits = torch.tensor([[200.0, 0.0]], requires_grad=True)
    Focal(torch.ones(2), gamma=0.5)(logits, torch.tensor([0])).backward()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("mix", [Mixup(alpha=1), CutMix(p=1)])
def test_labels_are_mixed_in_the_proportion_of_the_pixels(mix):
    torch.manual_seed(0)
    labels, shares = torch.arange(6), set()
    pixels = labels.float().view(6, 1, 1, 1).repeat(1, 3, 15, 20)
    for _ in range(30):
        mixed, (first, second, share) = mix(pixels, labels)
        torch.testing.assert_close(mixed.mean((1, 2, 3)), share * first + (1 - share) * second)
        assert (first != second).all() and (pixels[:, 0, 0, 0] == labels).all()
        shares.add(share)
    assert min(shares) < 0.5 < max(shares)


def test_balanced_weights_count_the_images_that_are_trained_on():
    module, _, data = train("loss.class_weights=balanced data.fold=0 data.folds=3 trainer.max_epochs=1")
    totals = module.loss.weights.numpy() * np.bincount(data.train.arrays[1])
    assert totals == pytest.approx(np.full(43, len(data.train.arrays[1]) / 43))


def test_a_loss_of_torch_takes_its_weights_as_a_list():
    weights = str(list(range(1, 44))).replace(" ", "")
    theirs = train(f"loss._target_=torch.nn.CrossEntropyLoss ~loss.class_weights +loss.weight={weights}").curves
    assert theirs[0] == pytest.approx(train(f"loss.class_weights={weights}").curves[0], abs=1e-4)


def test_a_users_loss_is_mixed_learnt_and_resumed(own):
    whole = train(f"{HINGE} mix=mixup")
    assert whole.module.loss.scale != 1 and whole.module.loss.counts.sum() == len(whole.data.train.arrays[1])
    assert train(f"{HINGE} mix=mixup", whole.checkpoints[0]).weights == whole.weights != train(HINGE).weights


@pytest.mark.parametrize("key", ["mix", "augmentation.batch.own"])
def test_a_users_transform_changes_the_labels(own, key):
    module, _, data = train(f"+{key}._target_=own.AllSeven trainer.keep=last optimizer.lr=0.01")
    assert (module.model.probabilities(data.val.arrays[0]).argmax(1) == 7).all() and module.history[-1][
        "train_acc"
    ] == 1
    soft, hard = train(f"+{key}._target_=own.Soften"), train("")
    assert [e["train_loss"] for e in soft.curves] == pytest.approx([e["train_loss"] for e in hard.curves], abs=1e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("loss._target_=own.Each ~loss.class_weights", "'loss' should return one number"),
        (f"{HINGE} +mix._target_=own.Soften", "'loss' fails on logits of shape (2, 43) and float32 labels"),
        (f"{HINGE} trainer.label_smoothing=0.1", "Hinge takes no `label_smoothing`"),
        ("+mix._target_=own.Forgets", "'mix' takes labels, so it should return"),
        ("loss.class_weights=[1,2]", "each of the 43 classes"),
        ("loss.class_weights=equal", "'balanced'"),
        ("loss=focal loss.gamma=-1", "'loss.gamma' is -1"),
        ("mix=mixup mix.alpha=0", "'mix.alpha' is 0"),
        ("trainer.monitor=test_f1", "Only validation may decide. Did you mean 'val_f1'?"),
        ("trainer.monitor=f1", "Did you mean 'val_f1'?"),
        ("trainer.monitor=val_loss trainer.monitor_mode=max", "a lower val_loss is better"),
        ("+metrics.sure._target_=own.Sure trainer.monitor=val_sure", "Set trainer.monitor_mode"),
        ("+metrics.acc._target_=own.Sure", "needs another name"),
        ("+metrics.table._target_=torchmetrics.ConfusionMatrix", "'metrics.table' should compute one number"),
        ("+metrics.other._target_=own.Each", "should be a torchmetrics metric"),
    ],
)
def test_mistakes_are_named_before_a_run_exists(own, overrides, message):
    with pytest.raises(InputError) as caught:
        preflight([Composer().config([*TINY, *overrides.split()])])
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("overrides", "name", "pick"),
    [
        ("", "val_f1", np.argmax),
        ("", "val_loss", np.argmin),
        ("+metrics.errors._target_=own.Errors", "val_errors", np.argmin),
        ("+metrics.sure._target_=own.Sure trainer.monitor_mode=min", "val_sure", np.argmin),
    ],
)
def test_the_monitor_keeps_and_stops(own, overrides, name, pick):
    settings = "trainer.max_epochs=60 optimizer.lr=0.01 stop=patience stop.epochs=2"
    module, _, data = train(f"{overrides} {settings} trainer.monitor={name}")
    best = pick([epoch[name] for epoch in module.history])
    assert module.kept_epoch == best + 1 == len(module.history) - 2
    loss = F.cross_entropy(
        module.model.eval().logits(torch.from_numpy(data.val.arrays[0])), torch.tensor(data.val.arrays[1])
    )
    assert float(loss) == pytest.approx(module.history[best]["val_loss"])


@pytest.mark.slow
def test_a_search_follows_a_metric_for_which_lower_is_better(trained):
    trained.write("mine/own.py", OWN)
    metrics = (
        "+metrics={errors:{_target_:own.Errors},mcc:{_target_:torchmetrics.MatthewsCorrCoef},sure:{_target_:own.Sure}}"
    )
    search = "hydra/sweeper=optuna hydra.sweeper.n_trials=6 hydra.sweeper.startup_trials=2 hydra.launcher.n_jobs=1"
    settings = f"{search} optimizer.lr=1e-9,0.003,3e-9,2e-9 trainer.max_epochs=8 trainer.monitor=val_errors {metrics}"
    trained.tsr("train", "-m", "-cd", "mine", *TINY, *settings.split())
    parent, trials = trained.sweep()
    pruned = {run.record.swept["optimizer.lr"] for run in trials if run.record.status == "PRUNED"}
    assert pruned == {1e-9, 3e-9}  # those that are drawn after the first two
    (best,) = (run for run in trials if run.id == parent.record.tags[Tag.BEST])
    assert (
        best.record.swept == {"optimizer.lr": 0.003}
        and json.loads(trained.tsr("runs", "latest", "--json").out)[0]["run_id"] == best.id
    )
    kept = best.record.metrics["kept_epoch"]
    assert best.curve("epoch/val_sure")[kept] == pytest.approx(best.record.metrics["val_sure"])
    for split in ("val", "test"):
        found, scores = Predictions.from_bytes(best.read(f"{split}/predictions.npz")), best.record.metrics
        assert scores[f"{split}_f1"] == pytest.approx(f1_score(found.labels, found.predicted, average="macro"))
        assert scores[f"{split}_mcc"] == pytest.approx(matthews_corrcoef(found.labels, found.predicted), abs=1e-6)
        assert scores[f"{split}_errors"] == pytest.approx(1 - found.accuracy) and scores[f"{split}_errors_se"] > 0


def test_trials_are_not_ranked_by_a_metric_that_differs_between_them(empty):
    metric = "+metrics.top._target_=torchmetrics.Accuracy +metrics.top.top_k=1,5 trainer.monitor=val_top"
    assert "differ in 'metrics.top'" in empty.refuses("train", "-m", *TINY, *metric.split())
