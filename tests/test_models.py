import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from tsr.models.layers import Conv3, ConvPool, Dropout
from tsr.models.reference import GrayNet, LeNet
from tsr.models.signnet import SignNet
from tsr.models.summary import summarise
from tsr.runs.compose import Composer
from tsr.transforms import batch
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


def test_two_threads_share_conv_pool_and_repeat_exactly():
    program = """
import torch
from tsr.models.layers import ConvPool
torch.manual_seed(0)
layer, x = ConvPool(6, 16, 5), torch.randn(37, 6, 14, 14, requires_grad=True)
def results(threads):
    torch.set_num_threads(threads)
    return layer(x), *torch.autograd.grad(layer(x).square().sum(), [x, *layer.parameters()])
first = results(2)
torch.testing.assert_close(first, results(1), atol=1e-3, rtol=1e-4)
assert all(torch.equal(a, b) for _ in range(20) for a, b in zip(first, results(2)))
"""
    subprocess.run([sys.executable, "-c", program], check=True)  # threads would make this process unsafe to fork


@pytest.mark.parametrize("option", ["clahe4", "clahe8", "equalize", "gray", "hsv"])
@pytest.mark.parametrize("size", [32, 21])
def test_preprocessing_whole_arrays_equals_albumentations(option, size):
    preprocessing = Preprocessing(Composer().config([f"preprocessing={option}"]).preprocessing)
    (transform,), random = preprocessing.transforms, np.random.default_rng(0)
    images = (random.integers(0, 256, (150, size, size, 3)) * random.random((150, 1, 1, 3))).astype(np.uint8)
    assert for_whole_arrays(transform)
    assert np.array_equal(preprocessing(images), [np.atleast_3d(transform(image=image)["image"]) for image in images])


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
