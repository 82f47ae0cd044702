"""What a config takes from a backbone's name, and what it refuses."""

import re
from pathlib import Path

import pytest
from local_hub import TIMM

from tsr.config.compose import Composer
from tsr.config.plan import make_plan
from tsr.errors import InputError
from tsr.runs.rehearsal import try_components


def input_of(config):
    return config.data.size, config.scaling, config.init_from


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", (224, "model", None)),
        ("model.name=test_vit", (160, "model", None)),
        ("model.name=test_vit data.size=64 scaling=log", (64, "log", None)),
        ("data.size=32 scaling=symmetric", (32, "symmetric", None)),
        ("experiment=fast", (224, "model", None)),
    ],
)
def test_the_input_is_the_models_own_unless_the_user_sets_it(overrides, expected):
    assert input_of(Composer().config(["model=timm", *overrides.split()])) == expected


def test_a_folder_of_weights_needs_no_quotes(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = Composer().config([*TIMM, "model.pretrained=~/Straße (2), v=1"])
    assert config.model["pretrained"] == str(tmp_path / "Straße (2), v=1")


def test_the_users_files_count_as_set(empty):
    empty.write("mine/config.yaml", "data: {size: 32}")
    empty.write("mine/experiments/plain.yaml", "{defaults: [fast, _self_], scaling: unit}")
    composer = Composer([empty.folder / "mine"])
    assert input_of(composer.config(["model=timm", "experiment=fast"])) == (32, "model", None)
    assert input_of(composer.config(["model=timm", "experiment=plain"])) == (32, "unit", None)


@pytest.mark.parametrize("experiment", sorted({"fast", "finetune"} & set(Composer().options("experiment"))))
def test_each_trial_of_a_sweep_has_its_own_input(experiment):
    plan = make_plan(Composer(), [f"experiment={experiment}", "model=timm,signnet"], multirun=True)
    alone = Composer().config([f"experiment={experiment}", "model=signnet"])
    assert [input_of(trial.config) for trial in plan.trials] == [(224, "model", None), input_of(alone)]


def test_a_search_gives_each_name_its_size():
    lines = ["model=timm", "model.name=test_vit,resnet18", "hydra/sweeper=optuna", "optimizer.lr=interval(1e-4,1e-2)"]
    assert [trial.config.data.size for trial in make_plan(Composer(), lines, multirun=True).trials] == [160, 224]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.name=resnet81", "Did you mean 'resnet18'"),
        ("model.name=resnet18.a1_in2k", "Did you mean 'resnet18.a1_in1k'"),
        ("model.freeze=9", "has 5 stages"),
        ("model.lr_scale=0", "model.lr_scale"),
        ("model.pretrained=nowhere", "a folder with a model.safetensors"),
        ("model.name=test_vit data.size=8", "8×8 images"),
        ("model.name=vit_small_patch14_dinov2 data.size=auto", "518 px.*Set data.size"),
        ("init_from=shipped", "different network"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        try_components(Composer().config([*TIMM, "model.pretrained=false", *overrides.split()]))


def test_the_docs_commands_make_plans():
    lines = re.findall(r"^tsr train (.*)", (Path(__file__).parents[2] / "docs/backbones.md").read_text(), re.MULTILINE)
    assert lines
    for words in map(str.split, lines):
        plan = make_plan(Composer(), [word for word in words if word != "-m"], multirun="-m" in words)
        assert plan.trials[0].config.model["name"] == "resnet18.a1_in1k"
