"""A backbone's run through every command, and what each may ask of the hub."""

import base64
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import yaml
from cli import TINY, weights
from huggingface_hub import try_to_load_from_cache
from local_hub import NAME, SMALL, TIMM, made_up_weights

from tsr.data.drawn.drawings import draw_sign
from tsr.inference.classifier import Classifier

COUNT_BUILDS = """
import timm
def counted(*arguments, create=timm.create_model, **options):
    open("builds", "a").write("x")
    return create(*arguments, **options)
timm.create_model = counted
"""
DIE_IN_EPOCH_2 = """
from tsr.training.module import TaskModule
def open_epoch(self, real=TaskModule.open_epoch):
    if self.history:
        __import__("os").kill(__import__("os").getpid(), 9)
    real(self)
TaskModule.open_epoch = open_epoch
"""
SERVE = """
import json, sys, mlflow.pyfunc
print(json.dumps(mlflow.pyfunc.load_model("models:/signs/1").predict([sys.argv[1]])))
"""


def test_the_weights_are_fetched_once_and_the_model_never_needs_them_again(empty, hub):
    hub.publish()
    empty.tsr("train", *SMALL, *TIMM, "data.size=64", before=COUNT_BUILDS)
    assert len(hub.downloads) == 1 and (empty.folder / "builds").read_text() == "xx"  # to try it, and to train it
    shutil.rmtree(hub.cache)
    hub.requests.clear()
    draw_sign(14).convert("RGB").save(photo := empty.folder / "stop.png")
    empty.tsr("evaluate", "latest", "--out", "page")
    assert "Grad-CAM" in (empty.folder / "page/index.html").read_text()
    predicted = json.loads(empty.tsr("predict", photo, "--run", "latest", "--json").out)

    empty.tsr("export", "latest", "--out", "signs.onnx")
    images = np.random.default_rng(2).integers(0, 256, (3, 64, 64, 3), np.uint8)
    (found,) = onnxruntime.InferenceSession(empty.folder / "signs.onnx").run(None, {"images": images})
    assert found == pytest.approx(Classifier.from_bytes(weights(empty.newest)).probabilities(images), abs=1e-4)

    setting = shlex.split(empty.tsr("export", "latest", "--register", "signs").out.splitlines()[-1])[0]
    assert "timm==" in next(empty.folder.glob("mlruns/**/registered/*/requirements.txt")).read_text()
    command = [sys.executable, "-c", SERVE, base64.b64encode(photo.read_bytes())]
    (served,) = json.loads(subprocess.check_output(command, env=os.environ | dict([setting.split("=", 1)])))
    assert served["top"] == [pytest.approx(guess, abs=1e-5) for guess in predicted["top"]]
    assert not hub.requests


def test_a_run_resumes_extends_and_reproduces_from_the_weights_that_it_had(empty, hub):
    hub.publish()
    recipe = (*SMALL, *TIMM, "model.freeze=1", "optimizer=muon")
    assert empty.start("train", *recipe, before=DIE_IN_EPOCH_2).finish().status == -signal.SIGKILL
    hub.publish(seed=1)
    empty.tsr("resume", "latest")
    source = empty.newest
    assert "identical" in empty.tsr("reproduce", source.id).out
    assert "trained again" not in empty.tsr("extend", source.id, "trainer.max_epochs=3").err
    extended = weights(empty.newest)
    empty.tsr("train", *recipe, "trainer.max_epochs=3")
    assert weights(empty.newest) == extended and len(hub.downloads) == 1

    shutil.rmtree(hub.cache)
    advice = empty.refuses("reproduce", source.id).partition("To get them: ")[2]
    assert len(hub.downloads) == 1
    program, *arguments = advice.split()
    command = [Path(sys.executable).with_name(program), *arguments]
    subprocess.run(command, env=os.environ | {"HF_HUB_ETAG_TIMEOUT": "60"}, check=True, capture_output=True)
    assert "pretrained weights: their hash was" in empty.tsr("reproduce", source.id, status=1).out
    assert "are not those that this run started from" in empty.refuses("extend", source.id, "trainer.max_epochs=3")
    assert "add init_hash=null" in empty.refuses("reproduce", source.id, "seed=1")
    empty.tsr("reproduce", source.id, "seed=1", "init_hash=null")


def test_a_sweep_against_signnet_and_its_extension(empty, hub):
    hub.publish()
    empty.write("mine/model/tiny.yaml", f"{{defaults: [timm, _self_], name: {NAME}}}")
    short = (*SMALL, "trainer.max_epochs=1", "--config-dir", "mine")
    empty.tsr("train", "-m", "model=signnet,lenet", *short)
    empty.tsr("extend", "latest", "model=tiny", "--config-dir", "mine")
    inputs = [(run.record.params["data.size"], run.record.params["scaling"]) for run in empty.sweep()[1]]
    assert inputs == [("32", "symmetric"), ("32", "symmetric"), ("160", "model")] and len(hub.downloads) == 1
    empty.tsr("report", "latest", "--out", "page")


def test_a_hub_without_the_weights_gives_one_line(empty, hub):
    assert "set model.pretrained=false" in empty.refuses("train", *SMALL, *TIMM)
    assert not (empty.folder / "mlruns").exists()


def test_a_foreign_config_fetches_only_once_the_user_asks_for_its_weights(trained, hub):
    hub.publish()
    config = yaml.safe_load(trained.newest.read("config.yaml"))
    backbone = {"_target_": "tsr.models.backbone.Backbone", "name": NAME, "pretrained": True}
    (trained.folder / "weights").mkdir()
    torch.save(safetensors.torch.load(made_up_weights()), trained.folder / "weights/pytorch_model.bin")
    (trained.folder / "other.safetensors").write_bytes(made_up_weights())
    for settings, message in [
        ({"name": f"hf-hub:timm/{NAME}"}, "timm's own names"),
        ({"pretrained": "weights/pytorch_model.bin"}, "Pickled weights"),
        # timm's own loader would download this one's ResNet.
        ({"name": "vit_small_resnet26d_224", "pretrained": "other.safetensors"}, "not those of"),
        ({}, "a saved config downloads none"),
    ]:
        trained.write("theirs.yaml", yaml.safe_dump(config | {"model": backbone | settings}))
        assert message in trained.refuses("reproduce", "theirs.yaml")
    assert "downloads none" in trained.refuses("reproduce", "theirs.yaml", "model.freeze=1")
    assert not hub.requests
    trained.tsr("reproduce", "theirs.yaml", "model.pretrained=true")
    assert len(hub.downloads) == 1


@pytest.mark.skipif(not os.environ.get("TSR_HUB"), reason="TSR_HUB does not allow a download from the real hub")
def test_imagenets_frozen_features_tell_signs_apart(empty):
    probe = ("data.tracks=10", "data.frames=1", "data.size=64", "model.freeze=true", "optimizer.lr=0.01")
    empty.tsr("train", "model=timm", *TINY, *probe, "trainer.max_epochs=3", "trainer.test=false")
    assert empty.newest.record.metrics["val_acc"] > 0.4
    theirs = safetensors.torch.load_file(try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors"))
    ours = Classifier.from_bytes(weights(empty.newest)).network.net.state_dict()
    assert {key for key, value in theirs.items() if not torch.equal(value, ours[key])} == {"fc.weight", "fc.bias"}
