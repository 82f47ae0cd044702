import traceback
from dataclasses import replace

import numpy as np
import pytest
import torch
from cli import TINY
from pytorch_lightning import Callback
from training import train

import tsr
from tsr.config.compose import Composer
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.reports import explore
from tsr.runs import preflight
from tsr.runs.datasets import load_splits
from tsr.tasks.registry import task_of
from tsr.training import graphs, schedules
from tsr.training.muon import orthogonalise, orthogonalise_all
from tsr.training.stopping import BelowPrevious, Patience
from tsr.transforms.pipeline import Preprocessing
from tsr.transforms.scaling import to_pixels

SMALL_SIGNNET = "model=signnet model.widths=[8,8,16]"
GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
RECIPES = [
    "optimizer=adam augmentation=basic preprocessing=gray scheduler=cosine",
    "optimizer=adamw augmentation=albumentations scheduler=step scheduler.step_size=1 balance=rotate",
    "optimizer=sgd scheduler=plateau scheduler.patience=0 trainer.keep=last",
    "optimizer=rmsprop model=gray_net data.val_share=0 trainer.memory_format=contiguous",
    "optimizer=muon preprocessing=hsv augmentation=batched trainer.label_smoothing=0.1",
    f"optimizer=muon {SMALL_SIGNNET} model.head=max augmentation=strong scheduler=linear scaling=log",
    f"{SMALL_SIGNNET} model.head=flat data.size=16 trainer.precision=bf16",
    "experiment=photos model.widths=[8,8,16] data.size=24 photos.finder.widths=[4,4,8,8,8] photos.finder.side=32",
]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
@pytest.mark.parametrize("overrides", RECIPES)
def test_resuming_after_any_epoch_gives_the_same_bits(overrides, device):
    whole, checkpoints, _ = train(overrides, device=device)
    assert len(checkpoints) == 3
    for checkpoint in checkpoints:
        resumed, _, _ = train(overrides, checkpoint, device)
        assert resumed.model.fingerprint == whole.model.fingerprint
        assert [e | {"seconds": 0} for e in resumed.history] == [e | {"seconds": 0} for e in whole.history]


def test_lbfgs_resumes_with_the_same_bits():
    lbfgs = "optimizer._target_=torch.optim.LBFGS ~optimizer.betas ~optimizer.weight_decay ~optimizer.fused"
    overrides = f"{lbfgs} +optimizer.max_iter=2 data.batch_size=128 trainer.keep=last trainer.max_epochs=2"
    whole, checkpoints, _ = train(overrides)
    resumed, rest, _ = train(overrides, checkpoints[0])
    assert len(rest) == 1 and resumed.model.fingerprint == whole.model.fingerprint


@pytest.mark.parametrize(("size", "steps"), [(8, 1), (16, 2)])
def test_a_last_batch_of_one_is_left_out_only_where_batch_norm_cannot_take_it(size, steps):
    overrides = f"{SMALL_SIGNNET} data.size={size} data.val_share=0 data.batch_size={43 * 8 - 1} trainer.max_epochs=1"
    module, _, data = train(overrides)
    assert len(data.train.arrays[0]) == 43 * 8 and data.train.batches == steps
    assert {int(count) for name, count in module.named_buffers() if name.endswith("num_batches_tracked")} == {steps}


def test_batch_transforms_change_light_and_not_hue_under_hsv():
    overrides = (
        "preprocessing=hsv augmentation=batched augmentation.batch.colour.tint=0 augmentation.batch.light.haze=0"
    )
    config = Composer().config([*TINY, *overrides.split()])
    splits = load_splits(config.data)
    splits = replace(splits, train=splits.train.with_images(np.full_like(splits.train.images, (40, 40, 70))))
    module, data, _ = task_of(config).set_up(splits)
    batch, _ = next(iter(data.train_dataloader()))
    shown = explore._augmented(splits.train[:12], config.augmentation, Preprocessing(config.preprocessing), 0)
    for pixels in (module.augment(to_pixels(batch)), to_pixels(torch.from_numpy(shown))):
        hue, _, value = pixels.unbind(1)
        assert (hue == 120).all() and value.std() > 15


def test_scoring_is_fp32_whatever_training_or_the_caller_use(request):
    switch, seen = torch.backends.mkldnn.conv, {True: set(), False: set()}  # the CPU's counterpart of cuDNN's TF32
    request.addfinalizer(lambda: setattr(switch, "fp32_precision", "none"))
    switch.fp32_precision = "bf16"
    shipped = tsr.load()

    def note(layer, inputs, output):
        measuring = any(frame.name in ("summarise", "measure") for frame in traceback.extract_stack())
        if isinstance(layer, torch.nn.Conv2d) and not measuring:
            seen[layer.training].add((switch.fp32_precision, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        module, _, data = train(f"{SMALL_SIGNNET} data.size=16 trainer.precision=bf16 trainer.max_epochs=1")
        with torch.autocast("cpu"):
            module.model.probabilities(data.val.arrays[0])
            shipped.predict(data.val.arrays[0][0])
    assert seen == {True: {("bf16", torch.bfloat16)}, False: {("ieee", torch.float32)}}


def test_each_seed_gives_its_own_weights_and_zero_is_a_seed():
    first, again, other = (train(f"seed={seed}")[0].model.fingerprint for seed in (0, 0, 1))
    assert first == again != other


def test_the_best_or_the_last_weights_are_kept():
    for keep, pick in (("best", max), ("last", lambda values: values[-1])):
        module, _, data = train(
            f"trainer.keep={keep} trainer.max_epochs=40 optimizer.lr=0.01 stop=patience stop.epochs=2"
        )
        assert len(module.history) < 40 and module.merits[-1] <= max(module.merits[:-2])
        assert (module.model.probabilities(data.val.arrays[0]).argmax(1) == data.val.arrays[1]).mean() == pick(
            module.merits
        )


def test_a_damaged_checkpoint_costs_only_time():
    whole, checkpoints, _ = train("")
    damaged = bytearray(checkpoints[1])
    damaged[len(damaged) // 2] ^= 1
    again, checkpoints, _ = train("", bytes(damaged))
    assert len(checkpoints) == 3 and again.model.fingerprint == whole.model.fingerprint


def test_a_model_file_holds_the_whole_classifier():
    module, _, data = train("preprocessing=gray scaling=unit")
    content = module.model.to_bytes()
    loaded = Classifier.from_bytes(content)
    assert loaded.blueprint == module.model.blueprint
    assert np.array_equal(loaded.probabilities(data.val.arrays[0]), module.model.probabilities(data.val.arrays[0]))
    with pytest.raises(InputError, match="damaged"):
        Classifier.from_bytes(content[:-100])
    with pytest.raises(InputError, match="Upgrade tsr"):
        Classifier.from_bytes(content.replace(rb"format\": 1", rb"format\": 9"))


@GPU
@pytest.mark.parametrize("overrides", RECIPES)
def test_a_cuda_graph_gives_the_bits_of_an_ordinary_one(overrides, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    recorded, _, _ = train(overrides, device="cuda")
    assert replays
    replays.clear()
    monkeypatch.setattr(graphs, "WARM_UP", 10**9)
    ordinary, _, _ = train(overrides, device="cuda")
    assert not replays
    assert recorded.model.fingerprint == ordinary.model.fingerprint


@GPU
def test_no_step_waits_for_the_gpu():
    class Forbid(Callback):
        def on_train_batch_start(self, trainer, module, *_):
            torch.cuda.set_sync_debug_mode("error" if len(module.history) > 2 else "default")

        def on_train_batch_end(self, *_):
            torch.cuda.set_sync_debug_mode("default")

    for overrides in RECIPES:
        assert len(train(f"{overrides} trainer.max_epochs=4", device="cuda", watchers=[Forbid()])[0].history) == 4


@GPU
def test_a_checkpoint_moves_between_cpu_and_gpu():
    for overrides in RECIPES[1:]:
        for first, second in (("cpu", "cuda"), ("cuda", "cpu")):
            assert len(train(overrides, train(overrides, device=first)[1][0], second)[1]) == 2


@GPU
def test_padding_changes_no_orthogonal_matrix():
    matrices = [torch.randn(shape, generator=torch.manual_seed(0)) for shape in [(32, 27), (16, 144), (64, 288)]]
    padded = orthogonalise_all([matrix.cuda() for matrix in matrices], 0.5)
    torch.testing.assert_close([m.cpu() for m in padded], orthogonalise_all(matrices, 0.5), atol=1e-3, rtol=0)


def test_only_known_parts_are_captured():
    class Own(torch.nn.Linear):
        pass

    stock = torch.nn.Linear(1, 1)
    assert graphs.can_capture(stock, torch.optim.Adam(stock.parameters()))
    assert not graphs.can_capture(stock, torch.optim.SGD(stock.parameters()))
    assert not graphs.can_capture(torch.nn.Sequential(Own(1, 1)), torch.optim.Adam(stock.parameters()))


def test_stop_rules():
    assert BelowPrevious(3)([0.5, 0.8, 0.9, 0.85, 0.79])
    assert not BelowPrevious(3)([0.5, 0.8, 0.9, 0.85, 0.8])
    assert not BelowPrevious(3)([0.9, 0.8, 0.7])
    assert Patience(2)([0.5, 0.9, 0.9, 0.8])
    assert not Patience(2)([0.5, 0.9, 0.8, 0.91])


def test_the_linear_schedule_warms_up_and_decays():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedule, rates = schedules.linear(optimizer, 6, warmup=0.34), []
    for _ in range(6):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    assert rates == [0.5, 1, 1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize("shape", [(16, 27), (96, 432), (48, 9)])
def test_orthogonalise_equals_plain_newton_schulz(shape):
    matrix = torch.randn(shape, generator=torch.manual_seed(0))
    x = (matrix / matrix.norm()).double()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    torch.testing.assert_close(orthogonalise(matrix[None])[0], x.float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("native", "models", "precision"),
    [(True, ["signnet"], "bf16"), (False, ["signnet"], "fp32"), (True, ["signnet", "lenet"], "fp32")],
)
def test_bf16_is_chosen_only_where_it_pays(monkeypatch, native, models, precision):
    monkeypatch.setattr(preflight, "has_bf16", lambda device: native)
    configs = preflight.choose_hardware([Composer().config([f"model={model}"]) for model in models], 1)
    assert {config.trainer.precision for config in configs} == {precision}
