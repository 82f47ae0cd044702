import inspect
import itertools
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from cli import TINY
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr.config.compose import Composer
from tsr.config.plan import make_plan
from tsr.config.schema import GROUPS, RunConfig
from tsr.errors import InputError
from tsr.runs.preflight import preflight, try_components
from tsr.sweeps.search import Search
from tsr.tasks.classification.parts import assemble
from tsr.trust import trust


@pytest.fixture(scope="module")
def composer():
    return Composer()


@pytest.mark.slow
def test_every_model_composes_with_every_preprocessing(composer):
    models = [model for model in composer.options("model") if model != "timm"]  # tests/backbones has that
    for model, preprocessing in itertools.product(models, composer.options("preprocessing")):
        config = composer.config([f"model={model}", f"preprocessing={preprocessing}", "augmentation=batched"])
        classifier = assemble(config, ("a", "b", "c")).classifier
        assert classifier(torch.zeros(2, 1 if preprocessing == "gray" else 3, 32, 32)).shape == (2, 3)


def test_every_option_builds(composer):
    for group in GROUPS:
        for option in (option for option in composer.options(group) if option != "timm"):
            needs = "experiment=detection" if (group, option) == ("detection", "scenes") else "data.crop=true"
            assert try_components(composer.config([f"{group}={option}", needs])).multiply_adds > 0


def test_defaults_are_the_plain_ones(composer):
    config = composer.config([])
    assert (config.optimizer["lr"], config.data.batch_size, config.trainer.keep) == (0.001, 128, "best")
    assert config.balance == config.augmentation == config.stop == config.scheduler == {}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("optimizer.lrr=1", "unknown key 'optimizer.lrr'. Did you mean 'optimizer.lr'?"),
        ("optimiser.lr=1", "Did you mean 'optimizer.lr'?"),
        ("lr=0.1", "Did you mean 'optimizer.lr'?"),
        ("epochs=3", "Did you mean 'trainer.max_epochs'?"),
        ("modle=lenet", "Did you mean 'model'?"),
        ("model=lennet", "Did you mean 'model=lenet'?"),
        ("experiment=gray", "Did you mean 'experiment=gray_net'?"),
        ("+typo=1", "unknown key 'typo'"),
        ("+trainer.max_epoch=1", "Did you mean 'trainer.max_epochs'?"),
        ("+model.dropuot=0.1", "Did you mean 'model.dropout'?"),
        ("+data.track=3", "Did you mean 'data.tracks'?"),
        ("optimizer.lr=abc", "'optimizer.lr' is 'abc'"),
        ("optimizer.lr=true", "'optimizer.lr' is True"),
        ("optimizer.lr=nan", "'optimizer.lr' is nan"),
        ("optimizer.lr=-1", "'optimizer.lr' is -1, which Adam refuses"),
        ("optimizer.lr=-1 optimizer.weight_decay=-2", "'optimizer.lr' is -1, which"),
        ("optimizer.betas=[2,0.9]", "'optimizer.betas' is [2, 0.9], which"),
        ("+optimizer.foreach=true", "'optimizer.fused' is True and 'optimizer.foreach' is True"),
        ("scheduler=plateau scheduler.factor=2", "'scheduler.factor' is 2"),
        ("scheduler=step scheduler.step_size=0", "'scheduler.step_size' is 0, which StepLR refuses"),
        ("scheduler.warmup=0.1", "scheduler=none has no settings"),
        ("model=signnet data.size=8 data.batch_size=1", "'data.batch_size' is 1"),
        ("augmentation=batched augmentation.batch.light.exposure=1e39", "'augmentation.batch.light' fails"),
        (
            "preprocessing=clahe4 preprocessing.transforms.0.clip_limit=-3",
            "'preprocessing.transforms.0.clip_limit' is -3",
        ),
        (
            "+augmentation.transforms=[{_target_:albumentations.RandomCrop,height:99,width:99,p:0.001}]",
            "'augmentation.transforms.0' fails",
        ),
        ("model.dropout=1.5", "'model.dropout' is 1.5, but should be less than 1"),
        ("model.init=xavier", "'truncated_normal'"),
        ("trainer.max_epochs=0", "'trainer.max_epochs' is 0"),
        ("trainer.max_epochs=2.5", "'trainer.max_epochs' is 2.5"),
        ("trainer.threads=0", "'trainer.threads' is 0"),
        ("seed=-1", "'seed' is -1"),
        ("data.size=12", "needs at least 16"),
        ("data.fold=5", "numbered 0 to 4"),
        ("data.val_share=0 stop=patience", "Set stop=none"),
        ("seed=1,2", "-m"),
        ("lenet", "not an override"),
        ("seed=(", "cannot parse"),
        ("seed=${nowhere}", "nowhere"),
        ("preprocessing=clahe4 preprocessing.transforms.0.clip_limit=40", "random results"),
        ("preprocessing=clahe4 +preprocessing.transforms.0.clip=4", "unknown key 'preprocessing.transforms.0.clip'"),
        ("preprocessing.transforms=[{_target_:albumentations.Normalize}]", "must give uint8"),
        ("+augmentation.transforms=[{_target_:albumentations.RandomCrop,height:9,width:9}]", "must keep images"),
    ],
)
def test_mistakes_are_named(composer, overrides, message):
    with pytest.raises(InputError) as caught:
        preflight([composer.config([*TINY, *overrides.split()])])
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("overrides", "can_be_added"),
    [
        *((line, False) for line in ("criterion=focal", "trainer.foo=1", "optimizer.momentum=0.5", "model.classes=3")),
        ("stop.epochs=3", False),
        ("optimizer.eps=1e-7", True),
        ("augmentation=basic augmentation.transforms.0.p=0.5", True),
        ("augmentation.batch.blur._target_=tsr.transforms.batch.Blur", True),
    ],
)
def test_adding_a_key_is_advised_just_where_it_works(composer, overrides, can_be_added):
    *others, line = overrides.split()
    with pytest.raises(InputError, match=f"unknown key '{line.partition('=')[0]}'") as caught:
        composer.config([*others, line])
    assert ("write +" in str(caught.value)) == can_be_added
    with nullcontext() if can_be_added else pytest.raises(InputError):
        try_components(composer.config([*others, f"+{line}"]))


def test_each_torch_optimizer_takes_a_step_or_is_refused(composer):
    config, refused = composer.config([]), set()
    for name, _ in inspect.getmembers(torch.optim, inspect.isclass):
        try:
            try_components(config.model_copy(update={"optimizer": {"_target_": f"torch.optim.{name}"}}))
        except InputError as error:
            assert str(error).startswith("'optimizer")
            refused.add(name)
    assert refused == {"Muon", "Optimizer", "SparseAdam"}


FAULTY = """
from torch import nn

class Raises(nn.Module):
    def forward(self, anything: OnlyForTypeCheckers):
        raise ValueError("out of luck")

class Shrinks(nn.Module):
    def forward(self, pixels):
        return pixels[..., :20]

class Picky(nn.Identity):
    def __init__(self, first: int = 1, second: int = 1):
        assert second < 5
        super().__init__()

class ThirdEpoch:
    def __call__(self, accuracies):
        return len(accuracies) > 2 and accuracies[-4] > accuracies[-1]
"""


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+augmentation.batch.own._target_=faulty.Raises", "'augmentation.batch.own' fails"),
        ("+augmentation.batch.own._target_=faulty.Shrinks", "'augmentation.batch.own' gives a batch that the model"),
        ("+augmentation.batch.own={_target_:faulty.Picky,first:9,second:9}", "'augmentation.batch.own.second' is 9,"),
        ("+preprocessing.transforms=[{_target_:faulty.Raises}]", "'preprocessing.transforms.0' fails"),
        ("+stop._target_=faulty.ThirdEpoch", "'stop' fails"),
        ("+balance._target_=faulty.Raises", "'balance' fails"),
        ("+balance._target_=faulty.Picky +balance.second=9", "'balance.second' is 9,"),
        (
            "+scheduler._target_=torch.optim.lr_scheduler.OneCycleLR +scheduler.max_lr=1 +scheduler.pct_start=1",
            "'scheduler' fails within",
        ),
    ],
)
def test_a_component_that_fails_is_named_before_a_run_exists(composer, override, message, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    trust([tmp_path])
    with pytest.raises(InputError) as caught:
        preflight([composer.config([*TINY, "trainer.max_epochs=5", *override.split()])])
    assert str(caught.value).startswith(message)


def test_a_misspelt_key_costs_no_heavy_import_and_leaves_nothing(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tsr", "train", "optimizer.lrr=1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 2
    assert "hydra" in imported and not {"torch", "mlflow"} & imported
    assert not list(tmp_path.iterdir())


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text("aß道 ?%()[]{}=~,'\"\\$#:*0", min_size=1, max_size=12))
def test_any_path_is_taken_as_typed_and_survives_saving(composer, name):
    config = composer.config([f"data.root=/data/{name}"])
    assert config.data.root == f"/data/{name}"
    assert RunConfig.from_yaml(config.to_yaml().encode(), "it") == config


@pytest.mark.parametrize("group", ["model", "optimizer", "scheduler", "balance", "stop", "data", "preprocessing"])
@pytest.mark.parametrize(
    "target",
    [
        *("os.getcwd", "torch.os.getcwd", "torch.hub.load", "torch.optim.os.getcwd", "this.s", "albumentations.load"),
        *("tsr.data.sources.download", "tsr.data.sources.Path", "tsr.__main__.main", "tsr.models.reference.Literal"),
    ],
)
def test_a_config_cannot_name_arbitrary_code(composer, group, target):
    with pytest.raises(InputError, match="_target_"):
        preflight([composer.config([*TINY, f"++{group}._target_={target}"])])
    assert "this" not in sys.modules


def test_a_saved_config_is_plain_data(composer, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    text = composer.config(["data.root=/here"]).to_yaml().replace("/here", "/${oc.env:SECRET}")
    saved = RunConfig.from_yaml(f"{text}hydra: {{searchpath: [pkg://this]}}\n".encode(), "it")
    assert composer.config(["seed=1"], saved).data.root == "/${oc.env:SECRET}"


def test_a_newer_format_is_refused(composer):
    with pytest.raises(InputError, match="Upgrade tsr"):
        RunConfig.from_yaml(composer.config([]).to_yaml().replace("format: ", "format: 9").encode(), "it")


def test_a_group_override_replaces_that_section_of_a_saved_config(composer):
    saved = composer.config(["optimizer.lr=0.5", "model.dropout=0.1", "data.batch_size=7"])
    config = composer.config(["optimizer=sgd", "optimizer.momentum=0.5", "data=synthetic"], saved)
    assert config.optimizer == composer.config(["optimizer=sgd"]).optimizer | {"momentum": 0.5}
    assert (config.choices["optimizer"], config.model["dropout"], config.data.batch_size) == ("sgd", 0.1, 7)


def test_sweep_grammar(composer):
    plan = make_plan(
        composer, ["seed=range(2)", "preprocessing=glob(clahe*,exclude=*rgb)", "model.filters=[4,8],[6,16]"], True
    )
    assert len({trial.name for trial in plan.trials}) == 8
    assert plan.trials[-1].name == "seed=1 preprocessing=clahe8 model.filters=[6,16]"


def test_the_command_line_wins_over_an_experiments_grid(composer):
    plan = make_plan(composer, ["experiment=demo", "model=signnet"], multirun=False)
    assert plan.is_sweep
    assert [trial.name for trial in plan.trials] == [f"preprocessing={name}" for name in ("rgb", "gray", "clahe4")]


@pytest.mark.parametrize("overrides", [["seed=range(1000000000)"], ["seed=range(200)", "data.split_seed=range(200)"]])
def test_an_absurd_grid_is_refused(composer, overrides):
    with pytest.raises(InputError, match="10,000"):
        make_plan(composer, overrides, True)


def test_interpolations_follow_what_a_search_draws(composer):
    lines = ["hydra/sweeper=optuna", "optimizer.lr=interval(0.1,0.2)", "optimizer.weight_decay=${optimizer.lr}"]
    plan = make_plan(composer, lines, True)
    search = Search(plan, plan.search)
    optimizer = search.numbered(0).config.optimizer
    assert 0.1 <= optimizer["lr"] == optimizer["weight_decay"] < 0.2


@pytest.mark.slow
def test_hydras_flags(empty):
    assert "lr: 0.01\n" in empty.tsr("train", "optimizer=sgd", "--cfg", "job").out
    assert "optimizer: adam, adamw, muon, rmsprop, sgd" in empty.tsr("train", "--help").out
    assert "model/lenet" in empty.tsr("train", "--info", "defaults").out
    assert empty.tsr("-sc", "query=bash", COMP_LINE="tsr train model=le").out.split() == ["model=lenet"]
    assert "tsr train" in empty.refuses("trian")
    assert not list(empty.folder.iterdir())
