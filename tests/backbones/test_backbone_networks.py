"""Backbones of several families: their weights, their rates, and what is frozen."""

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from local_hub import NAME, SMALL, TIMM, made_up_weights
from training import train

from tsr.config.compose import Composer
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.inference.onnx_export import classifier_to_onnx
from tsr.inference.saliency import GRAD_CAM, OCCLUSION, saliency
from tsr.monitor import Monitor
from tsr.runs.rehearsal import try_components
from tsr.tasks.classification.parts import assemble
from tsr.tasks.recipes import recipe_of
from tsr.tasks.registry import task_of

FAMILIES = {
    NAME: GRAD_CAM,
    "test_convnext": GRAD_CAM,
    "test_efficientnet": GRAD_CAM,
    "tf_mobilenetv3_small_minimal_100": GRAD_CAM,
    "repvit_m0_9": GRAD_CAM,
    "test_vit": OCCLUSION,
    "deit_tiny_distilled_patch16_224": OCCLUSION,
    "swin_tiny_patch4_window7_224": OCCLUSION,
}
CLASSES = ("a", "b", "c")
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def pretrained(tmp_path):
    """Overrides for a backbone with weights in a folder."""

    def overrides(name=NAME):
        (tmp_path / "model.safetensors").write_bytes(made_up_weights(name))
        return [*SMALL, *TIMM, f"model.name={name}", f"model.pretrained={tmp_path}"]

    return overrides


def built(*overrides, classes=CLASSES):
    return assemble(Composer().config(overrides), classes).classifier


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_takes_another_size_and_its_file_is_whole(name, pretrained, tmp_path):
    classifier = built(*pretrained(name), "data.size=64", "model.freeze=2")
    images = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    classifier(torch.rand(2, 3, 64, 64)).sum().backward()
    learning = [weight.grad is not None for weight in classifier.parameters()]
    assert any(learning) and not all(learning)
    (tmp_path / "model.safetensors").unlink()
    loaded = Classifier.from_bytes(classifier.to_bytes())
    assert np.array_equal(loaded.probabilities(images), classifier.probabilities(images))
    found = saliency(loaded, images, np.array([0, 1]))
    assert (found.method, found.maps.shape) == (FAMILIES[name], (2, 64, 64)) and found.maps.max() == 1


@pytest.mark.parametrize(("name", "preprocessing"), [(NAME, "rgb"), (NAME, "gray"), ("test_vit", "rgb")])
def test_features_are_those_of_timm_with_its_own_normalisation(name, preprocessing, pretrained, tmp_path):
    classifier = built(*pretrained(name), "data.size=64", f"preprocessing={preprocessing}").eval()
    source = {"pretrained_cfg_overlay": {"file": str(tmp_path / "model.safetensors")}}
    theirs = timm.create_model(name, True, num_classes=0, img_size=64 if "vit" in name else None, **source).eval()
    mean, std = (torch.tensor(theirs.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    pixels = torch.randint(256, (2, classifier.shape[2], 64, 64)).float()
    classifier.network.net.reset_classifier(0)
    torch.testing.assert_close(classifier(pixels), theirs((pixels / 255 - mean) / std), atol=1e-4, rtol=1e-4)


def test_the_weights_of_another_model_are_refused(pretrained):
    for name in ("resnet10t", "test_vit"):
        with pytest.raises(InputError, match=f"not those of {name}"):
            built(*pretrained(), f"model.name={name}")


@pytest.mark.parametrize(
    ("overrides", "frozen"),
    [
        ("model.freeze=2 optimizer=muon", ("conv1", "bn1", "layer1")),
        ("model.freeze=1 optimizer=adamw trainer.gradient_clip_val=1", ("conv1", "bn1")),
        ("model.freeze=true", ("conv1", "bn1", "layer")),
    ],
)
def test_frozen_stages_keep_their_weights_and_statistics(overrides, frozen, pretrained, tmp_path):
    trained = train(" ".join([*pretrained(), "trainer.max_epochs=2", overrides])).module.model.network.net.state_dict()
    before = safetensors.torch.load_file(tmp_path / "model.safetensors")
    same = {key for key, value in trained.items() if torch.equal(value, before[key])}
    assert same == {key for key in before if key.startswith(frozen)}


def test_swa_is_refused_with_frozen_statistics(pretrained):
    swa = "+callbacks.swa={_target_:pytorch_lightning.callbacks.StochasticWeightAveraging,swa_lrs:0.01}"
    with pytest.raises(InputError, match="frozen batch norm"):
        try_components(Composer().config([*pretrained(), "model.freeze=1", "trainer.keep=last", swa]))


def steps(overrides):
    """How far three steps with constant gradients move each weight from zero."""
    config = Composer().config(overrides)
    classifier, recipe = assemble(config, CLASSES).classifier, recipe_of(config, Monitor())
    optimizer = recipe.optimizer(classifier.parameters())
    scheduler = recipe.scheduler and recipe.scheduler(optimizer, 10)
    for weight in classifier.parameters():
        weight.grad = torch.randn_like(weight.detach().zero_())
    for _ in range(3):
        optimizer.step()
        if scheduler:
            scheduler.step(*[0.5] * ("scheduler=plateau" in overrides))
    return {key: weight.detach().norm() for key, weight in classifier.network.net.named_parameters()}


@pytest.mark.parametrize(
    "overrides",
    [
        *(f"optimizer={name}" for name in Composer().options("optimizer")),
        *(f"optimizer=muon scheduler={name}" for name in Composer().options("scheduler")),
        "scheduler=plateau scheduler.patience=0 +scheduler.min_lr=0.0005",
        "+scheduler={_target_:torch.optim.lr_scheduler.OneCycleLR,max_lr:0.01}",
    ],
)
def test_pretrained_layers_take_smaller_steps(overrides, pretrained):
    lines = [*pretrained(), *overrides.split()]
    full, scaled = (steps([*lines, f"model.lr_scale={scale}"]) for scale in (1, 0.25))
    for key, step in full.items():
        assert scaled[key] / step == pytest.approx(1 if key.startswith("fc.") else 0.25, rel=0.01), key


def test_random_weights_take_full_steps():
    lines = [*TIMM, "model.pretrained=false"]
    assert steps([*lines, "model.lr_scale=0.25"]) == steps([*lines, "model.lr_scale=1"])


def test_muon_on_a_pretrained_transformer_is_doubted(pretrained, caplog):
    try_components(Composer().config([*pretrained(), "experiment=fast"]))
    try_components(Composer().config([*(vit := pretrained("test_vit")), "optimizer=adamw"]))
    assert not caplog.text
    try_components(Composer().config([*vit, "experiment=fast"]))
    assert "Use optimizer=adamw" in caplog.text


@pytest.mark.parametrize("name", [NAME, "deit_tiny_distilled_patch16_224"])
def test_a_backbone_of_other_classes_is_started_from(name, pretrained, tmp_path):
    source = built(*pretrained(name))
    (tmp_path / "source.safetensors").write_bytes(source.to_bytes())
    (tmp_path / "model.safetensors").unlink()
    config = Composer().config([*SMALL, "seed=1", f"init_from={tmp_path / 'source.safetensors'}"])
    assert (config.data.size, config.scaling, config.model["name"]) == (32, "model", name)
    started = task_of(config).rehearse(None).module.model.network.net
    theirs = dict(source.network.net.named_parameters())
    for key, weight in started.named_parameters():
        assert len(weight) == 43 if key.startswith(("fc.", "head")) else torch.equal(weight, theirs[key]), key


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NEEDS_GPU])])
@pytest.mark.parametrize(
    "overrides",
    [
        "model.freeze=1 experiment=fast model.dropout=0.1",
        "model.name=test_vit model.drop_path=0.1 callbacks=ema trainer.precision=bf16",
    ],
)
def test_a_resumed_run_has_the_same_weights(overrides, device):
    overrides = " ".join([*SMALL, *TIMM, "model.pretrained=false", overrides])
    whole = train(overrides, device=device)
    resumed = train(overrides, whole.checkpoints[0], device=device)
    assert (resumed.weights, resumed.curves) == (whole.weights, whole.curves)
    assert whole.curves[-1]["train_loss"] < whole.curves[0]["train_loss"]


@pytest.mark.gpu
@NEEDS_GPU
def test_resnet18_learns_on_cuda_and_its_file_agrees_on_the_cpu():
    backbone = "model=timm model.pretrained=false data.size=64 trainer.precision=bf16"
    module = train(f"{backbone} experiment=fast data.tracks=8 trainer.max_epochs=8", device="cuda").module
    assert module.history[-1]["train_loss"] < 0.8 * module.history[0]["train_loss"]
    images = np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8)
    on_cpu = Classifier.from_bytes(module.model.to_bytes()).probabilities(images)
    assert module.model.probabilities(images) == pytest.approx(on_cpu, abs=1e-3)


def test_a_transformer_on_gray_images_exports_to_onnx(pretrained):
    assert classifier_to_onnx(built(*pretrained("test_vit"), "preprocessing=gray").eval()).difference < 1e-5
