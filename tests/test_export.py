"""ONNX files and registered models, used as another program would use them."""

import base64
import io
import json
import os
import re
import shlex
import socket
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import albumentations as A
import grimp
import numpy as np
import onnx
import onnxruntime
import psutil
import pytest
import requests
import torch
from cli import wait_until
from servers import free_port
from test_photos import draw_sign, street

import tsr
from tsr.data.drawn.roads import draw_scene
from tsr.inference.classifier import Classifier
from tsr.tracking.registry import FOR_BACKBONES, PACKAGES
from tsr.transforms.arithmetic import as_arithmetic
from tsr.transforms.colour import ToHSV
from tsr.transforms.scaling import to_pixels

IMAGES = np.random.default_rng(1).integers(0, 256, (64, 48, 48, 3), np.uint8)


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def opened(path):
    """Every graph must suit onnxruntime 1.17, and runtimes that can do nothing with bytes but cast them."""
    model = onnx.load(path)
    onnx.checker.check_model(model)
    assert model.ir_version <= 9 and {o.version for o in model.opset_import if not o.domain} == {18}
    assert {node.op_type for node in model.graph.node if model.graph.input[0].name in node.input} == {"Cast"}
    session = onnxruntime.InferenceSession(path)
    return session, session.get_modelmeta().custom_metadata_map


@pytest.mark.slow
def test_the_metadata_says_what_to_do_first(trained):
    said = trained.tsr("export", "latest", "--out", "run.onnx").out
    session, metadata = opened(trained.folder / "run.onnx")
    assert metadata["first"] in said and "32×32" in said and json.loads(metadata["class_names"])[14] == "Stop"
    transform = eval("A." + metadata["first"].partition("albumentations's ")[2].partition(";")[0])
    images, classifier = IMAGES[:, :32, :32].copy(), Classifier.from_bytes(trained.newest.read("model.safetensors"))
    (found,) = session.run(None, {"images": np.stack([transform(image=image)["image"] for image in images])})
    assert found == pytest.approx(classifier.probabilities(classifier.preprocessing(images)), abs=1e-5)
    assert str(Path(sys.prefix)).encode() not in (trained.folder / "run.onnx").read_bytes()
    assert "should end in .onnx" in trained.refuses("export", "latest", "--out", "run.pt")


def test_the_shipped_classifier_exports_with_its_unknown_class(empty):
    empty.tsr("export", "--out", "shipped.onnx")
    session, metadata = opened(empty.folder / "shipped.onnx")
    stop = np.asarray(street(draw_sign(14), (0, 0, 640, 480)).resize((48, 48)))
    (found,) = session.run(None, {"images": np.stack([stop, np.full_like(stop, 200)])})
    assert [json.loads(metadata["class_names"])[label] for label in found.argmax(1)] == ["Stop", "unknown"]


@pytest.mark.slow
def test_a_detectors_graph_gives_the_signs_of_any_frame(empty):
    empty.tsr("export", "--detector", "--out", "detector.onnx")
    (session, metadata), model = opened(empty.folder / "detector.onnx"), tsr.load()
    assert json.loads(metadata["class_names"]) == list(model.class_names)
    frames = [draw_scene(1283, 721, 5, [14, 2, 38]).pixels(), np.asarray(street(draw_sign(13), (40, 20, 600, 470)))]
    frames += [np.full(shape, 128, np.uint8) for shape in ((1, 1, 3), (3, 2000, 3), (90, 50, 3))]
    for frame, expected in zip(frames, ({14, 2, 38}, {13}, set(), set(), set()), strict=True):
        (boxes, class_ids, scores), signs = session.run(None, {"frame": frame}), model.detect(frame)
        assert class_ids.tolist() == [sign.class_id for sign in signs] and set(class_ids) == expected
        assert scores == pytest.approx([sign.score for sign in signs], abs=0.01)
        assert boxes.flatten() == pytest.approx([value for sign in signs for value in sign.box], abs=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--detector",)], ids=["classifier", "detector"])
def test_int8_is_smaller_and_nearly_as_accurate(empty, options):
    data = "data=synthetic", "data.tracks=4", "data.frames=2"
    said = empty.tsr("export", *data, *options, "--int8", "--out", "small.onnx").out
    before, after = re.findall(r"([\d.]+) MB +[\d.]+ ms +([\d.]+)%", said)
    opened(empty.folder / "small.onnx")
    assert float(after[0]) == round((empty.folder / "small.onnx").stat().st_size / 1e6, 2) < 0.6 * float(before[0])
    assert float(after[1]) > float(before[1]) - 8 > 50


@pytest.mark.slow
def test_a_detector_cannot_hold_a_histogram_method(trained):
    assert "has CLAHE" in trained.refuses("export", "latest", "--detector", "--out", "run.onnx")
    assert "ends in .onnx" in trained.refuses("export", "--int8", "--out", "run.safetensors")


@pytest.mark.parametrize("transform", [ToHSV(), A.ToGray(1, "average", p=1), A.ToGray(3, "average", p=1)])
def test_arithmetic_in_the_graph_equals_the_transform(transform):
    expected = np.stack([np.atleast_3d(transform(image=image)["image"]) for image in IMAGES])
    assert torch.equal(
        as_arithmetic(transform)(to_pixels(torch.from_numpy(IMAGES))), to_pixels(torch.from_numpy(expected))
    )


def check_one_answer_for_each_row(address):
    def answers(**request):
        return [row.get("top", "error") for row in requests.post(address, **request).json()["predictions"]]

    image, file = street(draw_sign(14)).resize((64, 48)), io.BytesIO()
    image.save(file, "PNG")
    photo, pixels = base64.b64encode(file.getvalue()).decode(), np.asarray(image).tolist()
    (good,) = answers(json={"inputs": photo})
    assert good != "error" and answers(json={"inputs": pixels}) == [good]
    assert answers(json={"inputs": {"image": photo, "id": 7}}) == [good]
    assert answers(data=f"id,image\n1,{photo}\n2,\n", headers={"Content-Type": "text/csv"}) == [good, "error"]
    for request in (
        {"inputs": [pixels, (np.asarray(image, int) + 256).tolist()]},
        {"inputs": [["a", photo], [photo, photo]]},
        {"inputs": {"id": [1, 2], "image": [photo, "x"]}},
        {"inputs": [{"id": 1, "image": pixels}, {"id": 2}]},
        {"instances": [{"id": "a", "image": photo}, {"id": "b", "image": "é"}]},
        {"dataframe_records": [{"name": "stop", "image": photo}, {"name": "none", "image": None}]},
        {"dataframe_split": {"columns": ["image", "id"], "data": [[pixels, 1], [[[1, 2], [3]], 2]]}},
    ):
        assert answers(json=request) == [good, "error"], list(request)
    assert answers(json={"inputs": [[1, 2, 3], [4, 5, 6]]}) == ["error"] * 2


def test_a_registered_model_requires_all_that_it_imports():
    graph = grimp.build_graph("tsr", include_external_packages=True, cache_dir=None)
    graph.remove_module("tsr.inference.footage")  # a served model takes no video
    used = {"tsr.inference.serving", *graph.find_descendants("tsr.models"), *graph.find_descendants("tsr.transforms")}
    imported = {name.partition(".")[0] for module in used for name in graph.find_upstream_modules(module)}
    providers = packages_distributions() | {name.replace("-", "_"): [name] for name in FOR_BACKBONES}
    needed = {providers[name][0].lower().replace("_", "-") for name in imported - {"tsr", *sys.stdlib_module_names}}
    assert needed <= {*PACKAGES, *FOR_BACKBONES}


def test_onnxruntime_starts_without_its_telemetry():
    program = "import tsr, os, onnxruntime; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", program], env={}) == b"1\n"


@pytest.mark.slow
def test_a_served_model_answers_as_predict_does(trained, tmp_path):
    street(draw_sign(14)).save(trained.folder / "stop.jpg")
    expected = json.loads(trained.tsr("predict", "stop.jpg", "--run", "latest", "--json").out)
    trained.tsr("export", "latest", "--register", "my signs")
    setting, *command = shlex.split(trained.tsr("export", "latest", "--register", "my signs").out.splitlines()[-1])
    assert "models:/my signs/2" in command and trained.newest.record.status == "FINISHED"
    port, path = free_port(), f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | dict([setting.split("=", 1)]) | {"PATH": path}
    server = psutil.Popen([*command, "--port", str(port)], cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: listens(port) or server.poll() is not None)
        photo = base64.b64encode((trained.folder / "stop.jpg").read_bytes()).decode()
        for request in ({"inputs": [photo, "stop.jpg"]}, {"dataframe_records": [{"image": photo}, {"image": ""}]}):
            good, bad = requests.post(f"http://127.0.0.1:{port}/invocations", json=request).json()["predictions"]
            assert (good["box"], good["unknown"], list(bad)) == (expected["box"], expected["unknown"], ["error"])
            assert good["top"] == [pytest.approx(guess, abs=1e-3) for guess in expected["top"]]  # other threads
        check_one_answer_for_each_row(f"http://127.0.0.1:{port}/invocations")
    finally:
        for member in [*server.children(recursive=True), server]:
            member.kill()
