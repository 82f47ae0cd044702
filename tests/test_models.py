import os
import runpy
import shutil
import subprocess
import sys
import threading
from functools import partial
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import int64
from numba.core.caching import IndexDataCacheFile
from torch.nn import functional as F

from tsr.config.compose import Composer
from tsr.models import layers
from tsr.models.cpu import compiling
from tsr.models.layers import Conv3, ConvPool, Dropout
from tsr.models.precision import SWITCHES, full_precision
from tsr.models.reference import GrayNet, LeNet
from tsr.models.signnet import SignNet
from tsr.models.summary import summarise
from tsr.transforms import batch, whole
from tsr.transforms.colour import ToHSV
from tsr.transforms.pipeline import Augmentation, Preprocessing
from tsr.transforms.scaling import scale
from tsr.transforms.whole import for_whole_arrays


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([1, 3, 6]), st.integers(1, 17), st.integers(6, 21), st.integers(6, 21), st.booleans())
def test_conv_pool_equals_the_plain_layers(channels, filters, height, width, flat_areas):
    torch.manual_seed(0)
    layer, x = ConvPool(channels, filters, 5), torch.randn(5, channels, height, width)
    x = (x[..., :1].expand_as(x) if flat_areas else x).clone().requires_grad_(channels == 6 and not flat_areas)
    inputs = [layer.weight, layer.bias, *([x] if x.requires_grad else [])]
    fast, plain = layer(x), F.max_pool2d(F.conv2d(x, layer.weight, layer.bias).relu(), 2)
    grad = torch.randn_like(plain) * (torch.rand_like(plain) < 0.8)
    torch.testing.assert_close(fast, plain)
    grads = [torch.autograd.grad(y, inputs, grad) for y in (fast, plain)]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("height", "width"), [(4, 4), (12, 8), (6, 9), (3, 3), (5, 8)])
def test_conv3_equals_the_plain_layer(height, width):
    torch.manual_seed(0)
    layer, x = Conv3(48, 50), torch.randn(3, 48, height, width, requires_grad=True)
    fast, plain = layer(x), F.conv2d(x, layer.weight, padding=1)
    assert ("Winograd" in fast.grad_fn.name()) == (height != 5)
    grad = torch.randn_like(plain)
    results = [(y, *torch.autograd.grad(y, [x, layer.weight], grad)) for y in (fast, plain)]
    torch.testing.assert_close(*results, atol=3e-4, rtol=1e-4)


def used_twice():
    layer = Conv3(48, 48)
    return torch.nn.Sequential(Conv3(3, 48, 4), layer, torch.nn.Tanh(), layer, torch.nn.Flatten())


@pytest.mark.parametrize("build", [lambda: LeNet(3, 43, 32), lambda: SignNet(3, 5, 32, (48, 48), (1, 2)), used_twice])
def test_a_gradient_penalty_equals_that_of_the_plain_layers(build, monkeypatch):
    torch.manual_seed(0)
    network, x = build().eval(), torch.randn(2, 3, 32, 32, requires_grad=True)

    def gradients():
        loss = network(x).square().sum()
        slopes = torch.autograd.grad(loss, [x, *network.parameters()], create_graph=True)
        penalty = sum(slope.square().sum() for slope in slopes)
        return torch.cat([grad.flatten() for grad in torch.autograd.grad(penalty, list(network.parameters()))])

    fast = gradients()
    monkeypatch.setattr(layers, "_plain_cpu", lambda x: False)
    plain = gradients()
    assert 0 < (fast - plain).norm() < 1e-3 * plain.norm()


def test_conv_pool_does_not_hide_a_diverged_filter():
    layer = ConvPool(3, 6, 5)
    layer.weight.data[2] = torch.nan
    assert layer(torch.ones(5, 3, 8, 8))[0, 2].isnan().all()


@pytest.mark.parametrize("rate", [0.0, 0.2, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    x = torch.ones(401, 3, 15, 15).contiguous(memory_format=torch.channels_last)
    y = Dropout(rate)(x)
    assert (y == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert y.max() == pytest.approx(1 / (1 - rate))
    assert torch.equal(Dropout(rate).eval()(x), x)


@pytest.mark.parametrize(
    ("model", "channels", "dense"), [(LeNet, 3, [400, 120, 84, 43]), (GrayNet, 1, [600, 400, 100, 43])]
)
def test_reference_networks_have_the_published_shape(model, channels, dense):
    network = model(channels, 43, 32, init="truncated_normal")
    assert [x.shape[0] for x in summarise(network, channels, 32, 32) if x.kind in ("Flatten", "Linear")] == dense
    assert max(p.abs().max() for p in network.parameters()) <= 0.2
    assert not network[0].bias.any()


def test_multiply_adds_are_counted():
    expected = 28 * 28 * 6 * 75 + 10 * 10 * 16 * 150 + 400 * 120 + 120 * 84 + 84 * 43
    assert sum(layer.multiply_adds for layer in summarise(LeNet(3, 43, 32), 3, 32, 32)) == expected


@pytest.mark.parametrize("size", [16, 33, 48])
@pytest.mark.parametrize("pooled", [0, 2])
def test_signnet_takes_any_size(size, pooled):
    assert SignNet(1, 7, size, (4, 8, 8), (1, 3, 2), pooled)(torch.zeros(2, 1, size, size)).shape == (2, 7)


def test_scalings():
    pixels = torch.tensor([0.0, 128, 255]).view(1, 3, 1, 1)
    assert scale(pixels, "symmetric").flatten().tolist() == [-1, 0, 127 / 128]
    assert scale(pixels, "unit").flatten().tolist() == pytest.approx([0, 128 / 255, 1])
    images = torch.rand(4, 3, 8, 8, generator=torch.manual_seed(0)) * torch.tensor([20, 50, 100, 255]).view(4, 1, 1, 1)
    for scaling in ("standard", "log"):
        assert np.allclose(scale(images, scaling).mean((1, 2, 3)), 0, atol=1e-5)
        assert np.allclose(scale(images, scaling).std((1, 2, 3)), 1, atol=0.01)
        assert scale(torch.zeros(1, 3, 8, 8), scaling).isfinite().all()


@pytest.mark.parametrize("transform", [batch.Affine, batch.Colour, batch.Light, batch.Blur, batch.Erase])
@pytest.mark.parametrize("channels", [1, 3])
def test_batch_transforms_treat_each_image_differently_and_stay_in_range(transform, channels):
    pixels = (255 * torch.rand(1, channels, 16, 16, generator=torch.manual_seed(0))).repeat(64, 1, 1, 1)
    original = pixels.clone()
    changed = transform()(pixels)
    assert torch.equal(pixels, original) and changed.shape == pixels.shape
    assert changed.min() >= 0 and changed.max() <= 255
    assert len(changed.unique(dim=0)) > 8


def test_affine_without_limits_changes_nothing():
    pixels = 255 * torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(batch.Affine(0, 0, 0, 0, 0)(pixels), pixels, atol=1e-2, rtol=0)


def test_dropout_masks_are_independent():
    torch.manual_seed(0)
    masks = torch.stack([Dropout(0.5)(torch.ones(4096)) for _ in range(64)]) - 1
    assert (masks @ masks.T / 4096 - torch.eye(64)).abs().max() < 0.08
    assert max((masks * masks.roll(shift, 1)).mean().abs() for shift in (1, 2, 6, 84, 128)) < 0.01


@pytest.mark.parametrize("numba_limit", ["1", "6"])
@pytest.mark.slow
def test_two_threads_share_conv_pool_and_repeat_exactly_whatever_numbas_limit(numba_limit):
    program = """
import torch
from threadpoolctl import threadpool_info
from tsr.models.layers import ConvPool
from tsr.training.hardware import set_up_process
torch.manual_seed(0)
layer, x = ConvPool(6, 16, 5), torch.randn(37, 6, 14, 14, requires_grad=True)
def results(threads):
    set_up_process("cpu", threads)
    return layer(x), *torch.autograd.grad(layer(x).square().sum(), [x, *layer.parameters()])
first = results(2)
assert torch.get_num_threads() == 2
torch.testing.assert_close(first, results(1), atol=1e-3, rtol=1e-4)
assert {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]} <= {1}
assert all(torch.equal(a, b) for _ in range(20) for a, b in zip(first, results(2)))
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": numba_limit, "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)  # threads would make forking unsafe


def adder(amount):
    def loop(x):
        return x + amount

    return compiling.compiled(loop, (int64,))


def was_cached(function):
    return bool(function.stats.cache_hits)


@pytest.fixture
def read_only_install(tmp_path, monkeypatch):
    """Gives TSR_CACHE. Nothing can be written below a file, even by root."""
    (tmp_path / "file").touch()
    monkeypatch.setattr(compiling, "BESIDE_SOURCE", tmp_path / "file/__pycache__")
    monkeypatch.setattr(compiling.config, "CACHE_DIR", "")
    monkeypatch.setenv("TSR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_two_shapes_that_compile_at_once_each_keep_their_own_code(read_only_install, monkeypatch):
    """Both find no index. Then the first writes its index, the second its index and code, and the first its code."""
    save = IndexDataCacheFile._save_data

    def overtaken(self, name, data):
        race.setattr(IndexDataCacheFile, "_save_data", save)
        adder(2)
        save(self, name, data)

    with monkeypatch.context() as race:
        race.setattr(IndexDataCacheFile, "_load_index", lambda self: {})
        race.setattr(IndexDataCacheFile, "_save_data", overtaken)
        adder(1)
    assert [(function(0), was_cached(function)) for function in (adder(2), adder(1))] == [(2, True), (1, True)]


def test_a_read_only_install_compiles_into_the_cache_or_does_without(read_only_install, monkeypatch):
    assert not was_cached(adder(1)) and was_cached(adder(1))
    (code,) = read_only_install.rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:100])
    assert adder(1)(0) == adder(1)(0) == 1 and was_cached(adder(1))
    monkeypatch.setenv("TSR_CACHE", str(compiling.BESIDE_SOURCE))
    assert adder(1)(0) == 1 and not was_cached(adder(1))


def test_a_change_to_what_a_loop_calls_compiles_it_again(read_only_install, tmp_path, monkeypatch):
    source = shutil.copytree(Path(compiling.__file__).parent, tmp_path / "models", ignore=lambda *_: ["__pycache__"])

    def is_cached_after_import():
        monkeypatch.setattr(compiling, "SOURCE", runpy.run_path(source / "compiling.py")["SOURCE"])
        return was_cached(adder(1))

    assert not is_cached_after_import() and is_cached_after_import()
    (source / "vectors.py").write_text("LANES = 4")
    assert not is_cached_after_import()


def test_full_precision_lasts_until_the_last_thread_is_done():
    def precisions():
        return [switch.fp32_precision for switch in SWITCHES["cuda"]]

    def score():
        with full_precision("cuda"):
            inside.set()
            leave.wait()

    before, inside, leave, other = precisions(), threading.Event(), threading.Event(), threading.Thread(target=score)
    assert "tf32" in before
    other.start()
    inside.wait()
    with full_precision("cuda"):
        leave.set()
        other.join()
        assert "tf32" not in precisions()
    assert precisions() == before and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("option", ["clahe4", "clahe8", "equalize", "gray", "hsv"])
@pytest.mark.parametrize("size", [32, 21])
def test_preprocessing_whole_arrays_equals_albumentations(option, size):
    preprocessing = Preprocessing(Composer().config([f"preprocessing={option}"]).preprocessing)
    (transform,), random = preprocessing.transforms, np.random.default_rng(0)
    images = (random.integers(0, 256, (150, size, size, 3)) * random.random((150, 1, 1, 3))).astype(np.uint8)
    assert for_whole_arrays(transform)
    assert np.array_equal(preprocessing(images), [np.atleast_3d(transform(image=image)["image"]) for image in images])


FLIP, INVERT = ({"_target_": f"albumentations.{name}", "p": 0.5} for name in ("HorizontalFlip", "InvertImg"))
BRIGHTEN = {"_target_": "tsr.transforms.jitter.Jitter", "zoom": 0, "shift": 0, "degrees": 0, "contrast": 0, "p": 0.5}


def nested(kind, *transforms, **settings):
    return {"_target_": f"albumentations.{kind}", "transforms": list(transforms), "p": 1.0, **settings}


@pytest.mark.parametrize(
    ("transforms", "shares"),  # of images that are as they were, only flipped, only relit, and both
    [
        ([FLIP, INVERT], [1, 1, 1, 1]),
        ([FLIP, FLIP], [2, 2, 0, 0]),
        ([FLIP, BRIGHTEN], [1, 1, 1, 1]),
        ([nested("Compose", FLIP, nested("Sequential", INVERT), seed=1)], [1, 1, 1, 1]),
        ([nested("OneOf", FLIP, INVERT), nested("OneOf", FLIP, INVERT)], [2, 0, 0, 2]),
        ([nested("SomeOf", FLIP, INVERT, n=2)], [1, 1, 1, 1]),
    ],
)
def test_augmentations_draw_independently_and_follow_the_seed(transforms, shares):
    images = np.full((400, 2, 3, 3), 100, np.uint8)
    images[:, :, 0] = 180
    augment = Augmentation({"transforms": transforms})
    left, middle, _ = (drawn := augment(images, 7))[:, 0, :, 0].T
    outcomes = (left == middle) + 2 * (middle != 100)
    assert np.bincount(outcomes, minlength=4) / 100 == pytest.approx(shares, abs=0.3)
    assert not np.array_equal(augment(images, 8), drawn) and np.array_equal(augment(images, 7), drawn)


@pytest.mark.parametrize(
    "convert",
    [
        *(partial(cv2.cvtColor, code=code) for code in (cv2.COLOR_RGB2LAB, cv2.COLOR_RGB2YUV, cv2.COLOR_RGB2BGR)),
        lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2HSV)[..., 0],
        lambda image: np.dstack([image, image[..., 0]]),
        np.invert,
    ],
)
def test_any_change_to_what_channels_mean_is_noticed(convert, monkeypatch):
    monkeypatch.setattr(ToHSV, "apply", lambda self, image, **_: convert(image))
    monkeypatch.setattr(whole, "for_whole_arrays", lambda transform: None)
    assert not Preprocessing({"_target_": "tsr.transforms.colour.ToHSV"}).keeps_colours(32)


@pytest.mark.parametrize("option", ["rgb", "gray", "equalize", "clahe4", "clahe8", "clahe_rgb"])
def test_contrast_and_gray_keep_what_channels_mean(option):
    preprocessing = Preprocessing(yaml.safe_load((files("tsr.conf") / f"preprocessing/{option}.yaml").read_text()))
    assert all(preprocessing.keeps_colours(size) for size in (8, 9, 16, 21, 32, 48, 64, 224))


def test_jitter_has_the_effect_of_the_albumentations_pipeline():
    images = np.full((6000, 32, 32, 3), 60, np.uint8)
    images[:, 6:14, 18:28] = 200
    ours, theirs = (
        Augmentation(Composer().config([f"augmentation={option}"]).augmentation)(images, 0)
        for option in ("basic", "albumentations")
    )
    assert np.abs(ours.mean(0) - theirs.mean(0)).mean() < 2 and np.abs(ours.std(0) - theirs.std(0)).mean() < 2
    shifts = [(x[..., 0] > x.max((1, 2))[:, :1, None] - 40).sum(1).argmax(1).std() for x in (ours, theirs)]
    assert shifts[0] == pytest.approx(shifts[1], rel=0.06)
