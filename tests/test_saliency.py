"""Where a network looked, for networks whose answer is known to depend on one corner."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tsr.inference.classifier import Blueprint, Classifier
from tsr.inference.recogniser import SHIPPED
from tsr.inference.saliency import GRAD_CAM, OCCLUSION, first_feature_maps, saliency
from tsr.transforms.scaling import to_pixels
from tsr.trust import trust

IMAGES = np.random.default_rng(0).integers(60, 100, (9, 32, 32, 3), np.uint8)
for rows in (slice(2, 14), slice(18, 30)):  # every corner is as bright as the one that counts
    for columns in (slice(2, 14), slice(18, 30)):
        IMAGES[:, rows, columns] += 150
FIRST = np.zeros(len(IMAGES), int)


def classifier(model="reference.LeNet", scaling="unit"):
    torch.manual_seed(0)
    blueprint = Blueprint(
        model={"_target_": f"tsr.models.{model}"}, preprocessing={}, scaling=scaling, size=32, class_names=("a", "b")
    )
    return Classifier(blueprint)


def top_right(x):
    """Logits of which the first is the mean of the top right quarter."""
    evidence = x[..., : x.shape[-2] // 2, x.shape[-1] // 2 :].mean((1, 2, 3))
    return torch.stack([evidence, torch.zeros_like(evidence)], 1)


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.full((3, 3, 3, 3), 1 / 27))
        self.inner = nn.Sequential(nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.ReLU(inplace=True)))
        nn.init.constant_(self.inner[0][0].weight, 1 / 27)
        nn.init.zeros_(self.inner[0][0].bias)

    def forward(self, x):
        return self.function(self, x)


def in_bf16(net, x):
    with torch.autocast("cpu", torch.bfloat16):
        return top_right(net.inner(x))


def attending(_, x):
    tokens = F.avg_pool2d(x, 8).flatten(2).mT
    own = F.scaled_dot_product_attention(tokens, tokens, tokens, torch.eye(16, dtype=torch.bool))
    return top_right(own.mT.unflatten(2, (4, 4)))


NETWORKS = {
    "nested, in place": (lambda net, x: top_right(net.inner(x)), GRAD_CAM),
    "used twice": (lambda net, x: top_right(net.inner(F.max_pool2d(net.inner(x), 2))), GRAD_CAM),
    "functional": (lambda net, x: top_right(F.conv2d(x, net.weight, stride=2).relu_()), GRAD_CAM),
    "a branch unused": (lambda net, x: (top_right(y := net.inner(x)), net.inner(y))[0], GRAD_CAM),
    "log-probabilities": (lambda net, x: (50 * top_right(net.inner(x))).log_softmax(1), GRAD_CAM),
    "bf16": (in_bf16, GRAD_CAM),
    "no convolution": (lambda _, x: top_right(x), OCCLUSION),
    "attention": (attending, OCCLUSION),
    "patches": (lambda net, x: top_right(F.conv2d(x, net.weight, stride=4)), OCCLUSION),
    "mirrored first": (lambda net, x: top_right(net.inner(x.flip(3)).flip(3)), OCCLUSION),
    "cropped first": (lambda net, x: top_right(net.inner(x[..., :16, 16:]).repeat(1, 1, 2, 2)), OCCLUSION),
    "detached": (lambda net, x: top_right(net.inner(x).detach()), OCCLUSION),
    "through NumPy": (lambda net, x: top_right(net.inner(torch.from_numpy(x.numpy()))), OCCLUSION),
}


def share_in_the_corner(maps):
    return (maps[:, :16, 16:].sum((1, 2)) / maps.sum((1, 2))).min()


@pytest.mark.parametrize("name", NETWORKS)
def test_the_heat_lies_in_the_corner_that_decides(name):
    model, (function, method) = classifier(), NETWORKS[name]
    model.network = Custom(function).requires_grad_(False)
    found = saliency(model, IMAGES, FIRST)
    assert (found.method, bool(found.why_not)) == (method, method == OCCLUSION)
    assert share_in_the_corner(found.maps) > 0.8
    assert (first_feature_maps(model, IMAGES[0]) is None) == (name in ("no convolution", "attention"))


def test_lenets_heat_lies_where_its_dense_layer_reads():
    model = classifier()
    first, *others = (layer for layer in model.network if isinstance(layer, nn.Linear))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.abs_()
        first.weight.view(-1, 16, 5, 5).mul_(torch.eye(25)[4].view(5, 5))
        others[-1].weight[1] = 0
    heat = saliency(model, IMAGES, FIRST).maps[0]
    centre = [np.average(np.arange(32) + 0.5, weights=heat.sum(axis)) for axis in (1, 0)]
    assert centre == pytest.approx([8, 24], abs=0.1)  # of that unit's receptive field, 16 px wide in the corner


def test_after_global_average_pooling_it_is_plain_grad_cam():
    model = classifier("signnet.SignNet").eval()
    with torch.no_grad():
        features = nn.Sequential(*list(model.network)[:-4])(model.network_input(to_pixels(torch.from_numpy(IMAGES))))
        weights = model.network[-1].weight - model.network[-1].weight.mean(0)
        cams = torch.einsum("kc,nchw->nkhw", weights, features).relu()
    cams = F.interpolate(cams, (32, 32), mode="bilinear")[0, :, 4:-4, 4:-4]
    label = int(cams.sum((1, 2)).argmax())
    heat = saliency(model, IMAGES, FIRST + label).maps[0, 4:-4, 4:-4]
    assert heat / heat.max() == pytest.approx((cams[label] / cams[label].max()).numpy(), abs=1e-3)


@pytest.mark.parametrize("name", ["reference.LeNet", "reference.GrayNet", "signnet.SignNet", "shipped"])
def test_tsrs_networks_get_grad_cam_and_stay_as_they_were(name):
    model = Classifier.from_file(SHIPPED) if name == "shipped" else classifier(name, "log")
    images = np.random.default_rng(0).integers(0, 256, (2, *model.shape), np.uint8)

    def state():
        return model.probabilities(images).tobytes(), model.fingerprint, list(map(type, model.modules()))

    before = state()
    found = saliency(model, images, model.probabilities(images).argmax(1))
    assert found.method == GRAD_CAM and found.maps.shape == images.shape[:3] and found.maps.max() == 1
    first = next(layer for layer in model.network.modules() if isinstance(layer, nn.Conv2d))
    plain = nn.Conv2d.forward(first, model.network_input(to_pixels(torch.from_numpy(images[:1]))))
    assert first_feature_maps(model, images[0]) == pytest.approx(plain[0].detach().numpy(), abs=1e-5)
    assert state() == before and all(parameter.grad is None for parameter in model.parameters())


def test_a_network_that_takes_no_such_image_gets_a_reason():
    model = classifier()
    model.network = Custom(lambda _, x: x.view(1000, -1))
    found = saliency(model, IMAGES, FIRST)
    assert found.maps is None and "fails on partly covered images" in found.why_not


def test_a_network_with_lazy_layers_is_built_and_explained(tmp_path):
    code = "from torch.nn import *\nclass Net(Sequential):\n    def __init__(self, classes: int):\n"
    layers = "super().__init__(LazyConv2d(4, 3), LazyBatchNorm2d(), Flatten(), LazyLinear(classes))"
    (tmp_path / "lazy.py").write_text(f"{code}        {layers}\n")
    trust([tmp_path])
    model = Classifier(replace(classifier().blueprint, model={"_target_": "lazy.Net"}))
    assert model.network.training and model.network[1].num_batches_tracked == 0
    assert saliency(Classifier.from_bytes(model.to_bytes()), IMAGES, FIRST).method == GRAD_CAM
