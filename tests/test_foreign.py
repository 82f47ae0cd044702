"""A model file, config or store from someone else is inert and bounded."""

import copy
import json
import math
import os
import resource
import shutil
import sys

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
import yaml
from cli import CONTEXT, TINY, Project
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import tsr
from tsr.config.compose import Composer
from tsr.config.plain import escaped, literal, unescaped
from tsr.config.plan import Plan, make_plan
from tsr.config.schema import RunConfig
from tsr.errors import InputError
from tsr.inference import budget
from tsr.inference.classifier import Blueprint, Classifier
from tsr.inference.recogniser import SHIPPED
from tsr.runs.saved import try_saved
from tsr.sweeps.search import Search

SECRET = "${oc.env:MY_SECRET}"
TEXTS = (SECRET, "\\" + SECRET, "\\\\" + SECRET, "???", "${", "${seed}")
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these caps")


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("MY_SECRET", "hunter2")


@pytest.fixture(scope="module")
def composer():
    return Composer()


def model_file(path, tensors=None, **changes):
    """The shipped model, with other weights or another header. A dict is merged into the header's."""
    with safetensors.safe_open(SHIPPED, "pt") as file:
        header = json.loads(file.metadata()["tsr"])
    for key, value in changes.items():
        header[key] = header[key] | value if isinstance(value, dict) else value
    weights = safetensors.torch.load_file(SHIPPED)
    weights |= {name: torch.full_like(weights[name], value) for name, value in (tensors or {}).items()}
    safetensors.torch.save_file(weights, path, {"tsr": json.dumps(header)})
    return path


def transforms(name, count=1, /, **settings):
    return {"transforms": [{"_target_": f"albumentations.{name}", **settings}] * count}


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*TEXTS, "\\", "$", "{", "}", "'", "?", "a", " "]), max_size=4).map("".join))
def test_any_text_resolves_to_itself(text):
    data = {text: [text, {"key": text}]}
    assert OmegaConf.to_container(OmegaConf.create(literal(data)), resolve=True, throw_on_missing=True) == data
    assert unescaped(escaped(data)) == data


def test_a_model_file_is_never_interpolated(tmp_path, composer, empty):
    for number, text in enumerate(TEXTS):
        path = model_file(tmp_path / f"{number}.safetensors", choices={"model": text, "preprocessing": text})
        choices = composer.config([f"init_from={path}"]).choices
        assert choices["model"] == choices["preprocessing"] == text
    path = model_file(tmp_path / "shown.safetensors", preprocessing=transforms("Lambda", name=SECRET))
    shown = empty.tsr("train", f"init_from={path}", "-c", "job", "--resolve", "-p", "preprocessing.transforms.0.name")
    assert shown.out.strip() == SECRET


@pytest.mark.parametrize("text", TEXTS)
def test_a_saved_config_is_never_interpolated(composer, text):
    values = composer.config(["data.root=/here"]).model_dump()
    values["choices"]["model"] = values["data"]["seen_by"] = values["model"][text] = values["model"]["init"] = text
    saved = RunConfig.checked(values)
    assert RunConfig.from_yaml(saved.to_yaml().encode(), "it") == saved
    config = composer.config(["data=synthetic", "optimizer=sgd", "seed=1"], saved)
    assert (config.model, config.choices["model"], config.data.seen_by) == (saved.model, text, text)


def test_a_stored_search_is_never_interpolated(composer):
    lines = ["hydra/sweeper=optuna", f"model.init={SECRET},b", "optimizer.weight_decay=${optimizer.lr}"]
    stored = json.loads(make_plan(composer, lines, True).to_json())

    def trial(drawn="b", **links):
        values = copy.deepcopy(stored)
        values["trials"][0]["links"] |= links
        plan = Plan.from_json(json.dumps(values).encode())
        return Search(plan, plan.search).trial({"model.init": drawn, "variant": 0}).config

    assert "hunter2" in stored["space"][0]  # what the user typed is resolved, and only then stored
    assert trial(scaling=SECRET).scaling == "symmetric"
    for drawn in (SECRET, f"'\\\\\\\\{SECRET}'", f"[{SECRET}]", "'${${oc.env:MY_SECRET}}'"):
        with pytest.raises(InputError, match="resolves nothing that was stored"):
            trial(drawn)
    with pytest.raises(InputError, match="steps, the limit"):
        trial(**{f"model.a{n + 1}": f"${{model.a{n}}}${{.a{n}}}" for n in range(40)})


def _attempt(function, cases, results):
    limit = psutil.Process().memory_info().vms + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    torch.set_num_threads(1)
    budget.TRIAL_SECONDS = 0.3  # spares the suite the wait
    messages = []
    for case in cases:
        try:
            function(case)
            messages.append("it was accepted")
        except InputError as error:
            messages.append(str(error))
    results.write_text(json.dumps(messages))


def assert_refused(function, cases, folder):
    """Each case with its message, in a process that has 1 GB to spare and 30 CPU seconds for all of them."""
    process = CONTEXT.Process(target=_attempt, args=(function, [case for case, _ in cases], folder / "results"))
    process.start()
    process.join()
    assert process.exitcode == 0
    messages = json.loads((folder / "results").read_text())
    assert [(want, got) for (_, want), got in zip(cases, messages, strict=True) if want not in got] == []


def predict(path):
    tsr.load(path).predict(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))


def reproduce(content):
    try_saved([RunConfig.from_yaml(content.encode(), "it")])


@linux
@pytest.mark.slow
def test_model_files_are_bounded(tmp_path):
    nested = []
    for _ in range(40):
        nested = [nested]
    decoy = transforms("Resize", height=1, width=1, p=0)["transforms"]
    decoy += transforms("RandomScale", scale_limit=[900, 900])["transforms"]
    headers = [
        ({"size": 10**6}, "'size' is 1000000"),
        ({"scaling": "other"}, "'scaling' is 'other'"),
        ({"margin": math.nan}, "'margin' is nan"),
        ({"class_names": []}, "'class_names' is []"),
        ({"class_names": ["a" * 5000]}, "4,096 characters"),
        ({"class_names": ["a" * 4000] * 3000}, "header of more than 8 MB"),
        ({"choices": {"model": nested}}, "nested more than 32 deep"),
        ({"model": {"depths": [10**7] * 3}}, "all that the file has weights for"),
        ({"model": {"widths": [10**6] * 3}}, "all that the file has weights for"),
        ({"model": {"widths": [1] * 3, "depths": [10**7] * 3}}, "10,000 layers"),
        ({"model": {"widths": [4096], "depths": [1], "head": "mean"}, "size": 512}, "values in a layer"),
        ({"model": {"widths": [8] * 3}}, "not those of the network"),
        ({"finder": {"side": 2**20}}, "'photos.finder' is too large"),
        ({"finder": {"widths": [10**5] * 5}}, "all that the file has weights for"),
        ({"preprocessing": transforms("Equalize", 1000)}, "the limit is 100"),
        ({"preprocessing": transforms("Resize", height=2000, width=2000)}, "too costly"),
        ({"preprocessing": transforms("Pad", padding=10**5, p=1e-9)}, "too costly"),
        ({"preprocessing": transforms("CLAHE", tile_grid_size=[20000, 20000])}, "too costly"),
        ({"preprocessing": transforms("GlassBlur", iterations=10**9)}, "too costly"),
        ({"preprocessing": {"transforms": decoy}}, "too costly"),
        ({"preprocessing": transforms("HistogramMatching", reference_images=["private.png"])}, "reads 'private.png'"),
        ({"tensors": {"temperature": 0}}, "temperature"),
        ({"tensors": {"network.0.weight": math.inf}}, "not finite"),
        ({"tensors": {"network.0.weight": 3e38}}, "not finite"),
        ({"tensors": {"finder.head.1.running_var": -1}}, "not finite"),
    ]
    cases = [(model_file(tmp_path / f"{n}.safetensors", **header), want) for n, (header, want) in enumerate(headers)]
    os.truncate(padded := model_file(tmp_path / "padded.safetensors"), 2**31 - 1)
    (deep := tmp_path / "deep.safetensors").write_bytes((10**6).to_bytes(8, "little") + b"[" * 10**6)
    assert_refused(predict, [*cases, (padded, "its size"), (deep, "damaged")], tmp_path)


@linux
def test_saved_configs_are_bounded(tmp_path, composer):
    def changed(**sections):
        values = yaml.safe_load(composer.config(TINY).to_yaml())
        return yaml.safe_dump(values | {key: values[key] | section for key, section in sections.items()})

    rarely = {"transforms": [{"_target_": "albumentations.OneOf", **transforms("Pad", padding=10**5), "p": 1e-9}]}
    cases = [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "10,000 keys"),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)), "10,000"),
        ("a: &a [*a]", "10,000 keys"),
        ("a: " + "[" * 10**5, "nested more than 32"),
        ("a: 1" + ":1" * 10**5, "4,096 characters"),
        ("a: !!binary aGk=", "neither text nor a number"),
        (changed(model={"widths": [10**5, 10**5]}), "'model'"),
        (changed(data={"tracks": "1000000"}), "the limit is 5,000"),
        (changed(data={"folds": 10**12}), "'data.folds'"),
        (changed(photos={"known": 1e9}), "'photos.known'"),
        (changed(photos={"stage": {"scenes": 1e-9}}), "'photos.stage.scenes'"),
        (changed(augmentation=rarely), "too costly"),
        (changed(augmentation=transforms("FDA", reference_images=["private.png"])), "reads 'private.png'"),
    ]
    assert_refused(reproduce, cases, tmp_path)


@linux
def test_stored_plans_are_bounded(tmp_path, composer):
    plan = json.loads(make_plan(composer, ["seed=0,1"], True).to_json())
    cases = [
        (b"[" * 10**6, "damaged"),
        (b"[" + b"[]," * 10**7, "the limit"),
        (b" " * (2**26 + 1), "64 MB"),
        (json.dumps(plan | {"trials": []}).encode(), "'trials'"),
        (json.dumps(plan | {"trials": [plan["trials"][0] | {"other": 1}]}).encode(), "unknown key 'trials.0.other'"),
        (json.dumps(plan | {"launcher_settings": {"n_jobs": 10**9}}).encode(), "n_jobs"),
    ]
    assert_refused(Plan.from_json, cases, tmp_path)


def test_what_users_bring_is_within_the_limits(composer):
    text = composer.config([]).to_yaml().replace("\nseed: 0", "\nseed: &seed 7").replace("t_seed: 0", "t_seed: *seed")
    config = RunConfig.from_yaml(text.replace("lr: 0.001", "lr: 1e-2").encode(), "it")
    assert (config.data.split_seed, config.optimizer["lr"]) == (7, 0.01)
    wide = {"_target_": "tsr.models.signnet.SignNet", "widths": [64, 128, 256, 512], "depths": [1, 2, 2, 1]}
    names = tuple(f"標識 {number}" for number in range(5000))
    classifier = Classifier(Blueprint(wide, transforms("Resize", height=512, width=512), "unit", 64, names))
    assert Classifier.from_bytes(classifier.to_bytes()).class_names == names


@pytest.mark.slow
def test_a_source_file_is_known_by_its_content(trained, tmp_path):
    shutil.copy(trained.newest.folder / "model.safetensors", trained.folder / "start.safetensors")
    assert "neither a file" in trained.refuses("train", *TINY, "init_from=/no/such/start.safetensors")
    trained.tsr("train", *TINY, "init_from=start.safetensors", "trainer.max_epochs=1")
    project = Project(trained.folder.rename(tmp_path / "moved"))
    start, first = project.folder / "start.safetensors", project.newest
    original = start.read_bytes()
    start.write_bytes(first.read("model.safetensors"))
    assert "is gone" in project.refuses("reproduce", first.id)
    start.write_bytes(original)
    assert "identical" in project.tsr("reproduce", first.id).out
    second = project.newest
    start.write_bytes(first.read("model.safetensors"))
    assert f"init_from: {start} has been replaced" in project.tsr("reproduce", second.id, status=1).out
    second.client.set_terminated(second.id, "KILLED")
    assert "has been replaced" in project.refuses("resume", second.id)
