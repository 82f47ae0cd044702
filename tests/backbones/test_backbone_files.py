"""A model file from someone else that names a backbone."""

import json
from dataclasses import asdict

import pytest
import safetensors.torch
from local_hub import NAME, SMALL, TIMM

from tsr.config.compose import Composer
from tsr.data.drawn.drawings import draw_sign
from tsr.tasks.classification.parts import assemble


@pytest.fixture
def predict(empty, hub):
    """Writes a model file with these settings, and gives the command that uses it."""
    classifier = assemble(Composer().config([*TIMM, "model.pretrained=false"]), ("a", "b")).classifier
    draw_sign(14).convert("RGB").save(empty.folder / "stop.png")
    hub.publish()

    def command(**settings):
        header = asdict(classifier.blueprint) | {"format": 2, "model": classifier.blueprint.model | settings}
        tensors = safetensors.torch.load(classifier.to_bytes())
        safetensors.torch.save_file(tensors, empty.folder / "theirs.safetensors", {"tsr": json.dumps(header)})
        return "predict", "stop.png", "--model", "theirs.safetensors"

    yield command
    assert not hub.requests


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": f"hf-hub:timm/{NAME}"}, "timm's own names"),
        ({"name": "local-dir:."}, "timm's own names"),
        ({"checkpoint_path": "weights.pth"}, "model.checkpoint_path"),
        ({"pretrained_cfg_overlay": {"hf_hub_id": f"timm/{NAME}"}}, "model.pretrained_cfg_overlay"),
        ({"pretrained_file": "weights.pth"}, "model.pretrained_file"),
        ({"name": "vit_giant_patch14_224"}, "all that the file has weights for"),
    ],
)
def test_it_cannot_name_a_source_or_a_larger_network(empty, predict, settings, message):
    assert message in empty.refuses(*predict(**settings))


def test_what_it_says_of_pretraining_is_never_acted_on(empty, predict):
    empty.tsr(*predict(pretrained="gone"))
    empty.tsr(*predict(pretrained=True))
    empty.tsr("train", *SMALL, "init_from=theirs.safetensors")
    assert "downloads none" in empty.refuses("reproduce", "latest", "init_from=null")
