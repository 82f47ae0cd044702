"""tsr composes as the installed Hydra does, but for the differences that docs/hydra.md lists."""

import functools
import random
import re
import shlex
from datetime import datetime
from importlib.resources import files
from pathlib import Path

import hydra
import pytest
import torch
import yaml
from cli import TINY
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import OmegaConfBaseException

from tsr.components import build
from tsr.config.compose import Composer
from tsr.config.display import config_text, help_text
from tsr.config.plan import Plan, make_plan
from tsr.config.schema import RunConfig
from tsr.errors import InputError
from tsr.inference.recogniser import SHIPPED
from tsr.scope import call_scope
from tsr.sweeps.search import Search
from tsr.targets import Kind
from tsr.tracking.record import Tag
from tsr.trust import is_named, trusted

GLOBAL = "# @package _global_\n"
OPTIONS = {
    "paths/default": "root: /data\nsigns: ${.root}/signs\nout: /out",
    "paths/other": "defaults: [default]\nroot: /other",
    "callbacks/mine": "mine: {_target_: own.Callback, every: 2}",
    "callbacks/default": "defaults: [ema, mine, _self_]\nema: {decay: 0.9}",
    "model/small/wide": "# @package model\n_target_: own.Net\nwidth: 64",
    "debug/quick": GLOBAL + "trainer: {max_epochs: 1}",
    "experiment/long": GLOBAL + "defaults: [override /optimizer: sgd]\nlr: 0.5\ntrainer: {max_epochs: 99}",
}
OWN = "lr: 0.02\noptimizer:\n  lr: ${lr}\ndata:\n  root: ${paths.signs}\n"
# What a user writes, and the list that says the same to Hydra, with tsr's config spelt out.
USERS_LIST = "[model: gray_net, callbacks: default, paths: default, optional local: absent, _self_, debug: null]"
OVERRIDES = [
    "seed=3", "seed=4", "++seed=5", "scaling=unit", "trainer.max_epochs=7", "trainer={keep:last,test:false}",
    "optimizer=sgd", "optimizer=adamw", "optimizer.lr=1e-2", "optimizer={lr:0.01}", "optimizer={weight_decay:0.1}",
    "+optimizer={eps:1e-7}", "optimizer={eps:1e-6}", "++optimizer.amsgrad=true", "optimizer.momentum=0.5",
    "optimizer.weight_decay=${optimizer.lr}", "optimizer.weight_decay=${.lr}", "~optimizer.fused",
    "++optimizer._partial_=true", "model=signnet", "model=lenet", "model.dropout=0.25", "~model.dropout",
    "scheduler=cosine", "~scheduler", "~stop=none", "loss=focal", "loss.class_weights=balanced",
    "loss.class_weights=[1,2.5]", "mix=mixup", "callbacks=ema", "callbacks=[ema,none]", "callbacks=[]",
    "callbacks.ema.decay=0.5", "~callbacks.ema", "logger=[csv,tensorboard]", "++callbacks.own._target_=a.B",
    "++callbacks.own={_target_:a.C,n:[1,{m:2}]}", "preprocessing=clahe4", "preprocessing.transforms.0.clip_limit=[3,3]",
    "data.batch_size=${trainer.max_epochs}", "data=folder", "data.splits={train:A}",
    "++model.where=${hydra:runtime.cwd}/a", "++model.tag=${hydra:runtime.choices.optimizer}",
    "++model.home=${oc.env:NO_SUCH_NAME,none}", "++model.text='a, b'", "++model.text=\\${x}",
]  # fmt: skip
USERS_OVERRIDES = ["paths=other", "paths.root=/typed", "experiment=long", "debug=quick", "model=small/wide"]
CHOSEN = [
    "", "optimizer={lr:0.01} optimizer={weight_decay:0.1}", "optimizer={lr:0.01} optimizer=sgd", "seed=1 seed=2",
    "model=nope model=signnet", "~optimizer.lr +optimizer.lr=3", "optimizer={lrr:1}", "~seed=1", "seed=???",
    "seed=??? seed=2", "+rate=0.1 optimizer.lr=${rate}", "+rate=0.1 rate=0.2 optimizer.lr=${rate}", "seed=${nowhere}",
    "+a={b:[1,2]} seed=${a.b[1]}", "+a.x=2 +b=x seed=${a.${b}}", "+n=4 seed=${oc.select:n,1}", "+n=16 data.size=${..n}",
    "~callbacks", "callbacks=ema +logger=[csv]", "+optimizer@model.inner=sgd", "+optimizer@o=sgd seed=${o.nowhere}",
    "optimizer=adamw optimizer.betas.-1=0.9", "model=lenet.yaml", "~model.nothing", "+callbacks=[ema]",
    "scheduler={a:1}",
]  # fmt: skip


def write(folder, texts):
    for name, text in texts.items():
        path = folder / (name if "." in name else f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder


@pytest.fixture
def mine(tmp_path):
    """Write files into a user's folder, and give its Composer."""
    return lambda config_name=None, /, **texts: Composer([write(tmp_path, OPTIONS | texts)], config_name)


@pytest.fixture(autouse=True)
def hydras_state(monkeypatch):
    """The real Hydra leaves its singletons and resolvers behind."""
    monkeypatch.setattr(Singleton, "_instances", dict(Singleton._instances))
    monkeypatch.setattr(BaseContainer, "_resolvers", dict(BaseContainer._resolvers))


def by_hydra(lines, folder=None, name="config"):
    """The resolved job config, or None if Hydra refuses."""
    search = ["hydra.searchpath=[pkg://tsr.conf]"] if folder else []
    with hydra.initialize_config_dir(str(folder or files("tsr.conf")), version_base="1.3"):
        try:
            config = hydra.compose(name, [*search, *lines], return_hydra_config=True)
            HydraConfig.instance().set_config(config)
            job = OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])
            return OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
        except HydraException, OmegaConfBaseException, ValueError:
            return None


def by_tsr(composer, lines):
    try:
        return make_plan(composer, lines, multirun=False).trials[0].config.model_dump(exclude={"choices"})
    except InputError:
        return None


def as_run(values):
    """Hydra's config without the user's own keys, and with the schema's defaults."""
    known = values and {key: value for key, value in values.items() if key in RunConfig.model_fields}
    return known and RunConfig.checked(known).model_dump(exclude={"choices"})


def random_overrides(pool, count, seed):
    generator = random.Random(seed)
    return [generator.sample(pool, generator.randint(2, 6)) for _ in range(count)]


few_or_many = pytest.mark.parametrize("count", [6, pytest.param(150, marks=pytest.mark.slow)])


@few_or_many
def test_overrides_give_what_hydra_gives(count):
    composer, accepted = Composer(), 0
    for lines in [*map(str.split, CHOSEN), *random_overrides(OVERRIDES, count, seed=0)]:
        config = by_tsr(composer, lines)
        assert config == as_run(by_hydra(lines)), lines
        accepted += bool(config)
    assert len(CHOSEN) / 2 < accepted < len(CHOSEN) + count - 5


@few_or_many
def test_a_users_folder_gives_what_hydra_gives(mine, tmp_path, count):
    tsrs = yaml.safe_load((files("tsr.conf") / "config.yaml").read_text())
    left_out = [e for e in tsrs.pop("defaults")[1:] if not {"model", "callbacks", "experiment"} & set(e)]
    whole = {"defaults": ["values", *left_out, *yaml.safe_load(USERS_LIST), {"experiment": None}]}
    composer = mine(config=f"defaults: {USERS_LIST}\n{OWN}", values=yaml.dump(tsrs), whole=yaml.dump(whole) + OWN)
    chosen = [[], ["lr=0.3", "callbacks=[ema,mine]"], ["+callbacks=[none]", "~callbacks.mine"], USERS_OVERRIDES]
    accepted = 0
    for lines in [*chosen, *random_overrides(OVERRIDES + 4 * USERS_OVERRIDES, count, seed=1)]:
        config = by_tsr(composer, lines)
        assert config == as_run(by_hydra(lines, tmp_path, "whole")), lines
        accepted += bool(config)
    assert accepted > len(chosen) + count / 4


@pytest.mark.parametrize(
    ("text", "overrides", "same_as"),
    [
        ("", "", ""),
        ("seed: 5\noptimizer: {lr: 0.5}", "optimizer=sgd", "seed=5 optimizer=sgd optimizer.lr=0.5"),
        ("trainer: {max_epochs: 2}", "experiment=lenet", "experiment=lenet"),
        ("defaults: [optimizer: sgd]\noptimizer: {lr: 0.5}", "", "optimizer=sgd optimizer.lr=0.5"),
        ("defaults: [_self_, optimizer: sgd, experiment: null]\noptimizer: {lr: 0.5}", "", "optimizer=sgd"),
        ("defaults: [override optimizer: sgd]", "", "optimizer=sgd"),
        ("defaults: [config, override model: signnet, _self_]\nseed: 5", "", "model=signnet seed=5"),
        ("defaults: [optional logger: '${metrics}', mix: '${stop}']", "", ""),
        ("defaults: [base, _self_]", "", "optimizer=sgd seed=2"),
        ("defaults: [logger: [csv, tensorboard]]", "", "logger=[csv,tensorboard]"),
        ("defaults: [callbacks: default]", "callbacks=null", "~callbacks"),
        ("defaults: [model: '???']\nseed: ???", "model=signnet seed=2", "model=signnet seed=2"),
        ("model: {_target_: own.Net}", "model=signnet", "model=signnet"),
    ],
)
def test_what_a_primary_config_leaves_out_comes_from_the_defaults(mine, text, overrides, same_as):
    composer = mine(config=text, base="defaults: [optimizer: sgd]\nseed: 2")
    assert composer.config(overrides.split()) == composer.config(same_as.split(), with_primary=False)


def test_a_printed_config_is_a_primary_config(mine):
    lines = ["model=signnet", "optimizer=sgd", "data=synthetic", "data.size=48", "preprocessing=clahe4"]
    composer = mine("printed.yaml", printed=config_text(Composer(), lines))
    assert by_tsr(composer, []) == by_tsr(Composer(), lines)
    assert composer.config([]).choices["model"] == "custom"
    others = ["data=folder", "preprocessing=gray"]
    assert by_tsr(composer, others) == by_tsr(Composer(), lines + others)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("data:\n  root: ???", "", "'data.root' is ???, so it needs a value. Add data.root=VALUE."),
        ("lr: ???\noptimizer: {lr: '${lr}'}", "", "Add lr=VALUE."),
        ("defaults: [optimizer: '???']", "", "Add optimizer=OPTION, one of: adam, adamw"),
        ("optimiser: {lr: 1}", "", "Did you mean 'optimizer'?"),
        ("sead: 1", "", "Did you mean 'seed'?"),
        ("trainer: {max_epoch: 1}", "", "Did you mean 'trainer.max_epochs'?"),
        ("model: signnet", "", "only under 'defaults:'"),
        ("experiment: lenet", "", "only under 'defaults:'"),
        ("hydra:", "", "nothing under it"),
        ("", "hydra.sweeper=optuna", "choose hydra/sweeper=OPTION"),
        ("seed: [", "", "config.yaml is not a valid config"),
        ("tags: [a]", "tags=[b]", "tsr does not use 'tags'"),
        ("", "+lr=1 optimizer.weight_decay=${.lr}", "unknown key 'lr'"),
        (f"defaults: [paths: default]\n{OWN}", "+paths.rot=/x", "unknown key 'paths.rot'"),
        (f"defaults: [paths: default]\n{OWN}", "paths=othre", "Did you mean 'paths=other'?"),
        ("", "callbacks=[ema,mien]", "Did you mean 'callbacks=mine'?"),
        ("", "hydra.job.chdir=true", "tsr does not use 'hydra.job.chdir'"),
        ("", "+hydra={run:{dir:x}}", "tsr does not use 'hydra.run.dir'"),
        ("", "hydra/job_logging=disabled", "tsr does not use 'hydra/job_logging'"),
        ("", "+hydra.sweeper.n_trials=3", "tsr does not use 'hydra.sweeper.n_trials'"),
        ("", "~hydra/launcher", "tsr cannot run hydra/launcher=null"),
        ("callbacks: {a: {dirpath: '${hydra:runtime.output_dir}/a'}}", "", "logs/RUN/"),
    ],
)
def test_mistakes_are_named(mine, text, overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_plan(mine(config=text), overrides.split(), multirun=False)


def test_a_missing_value_can_be_shown_swept_and_searched(mine):
    composer = mine(config="defaults: [model: '???', _self_]\noptimizer:\n  lr: ???")
    assert "lr: ???" in config_text(composer, ["model=lenet"])
    assert "paths: default, other" in help_text(composer, [])
    assert len(make_plan(composer, ["model=lenet,signnet", "optimizer.lr=1,2"], True).trials) == 4
    plan = make_plan(composer, ["hydra/sweeper=optuna", "model=lenet", "optimizer.lr=interval(0.1,0.2)"], True)
    search = Search(plan, plan.search)
    assert 0.1 < search.numbered(0).config.optimizer["lr"] < 0.2


def test_unused_keys_of_yaml_are_noted_once(mine, caplog):
    texts = {
        "config": "defaults: [_self_, hydra: default]\ntags: [dev]\ntrain: true\nout: ${hydra:runtime.output_dir}",
        "hydra/default": "defaults: [override job_logging: colorlog]\nrun: {dir: '${out}'}\njob: {chdir: true}",
    }
    composer = mine(**texts)
    make_plan(composer, ["seed=0,1", "model=lenet,signnet"], True)
    assert "out: ${hydra:runtime.output_dir}" in config_text(composer, [], resolve=True)
    (message,) = caplog.messages
    assert message.endswith(": tags, train, out, hydra.run.dir, hydra.job.chdir, hydra/job_logging.")


def test_a_saved_config_in_the_folder_is_not_composed(mine, tmp_path):
    saved = Composer().config(["seed=9"]).to_yaml().replace("tsr.models.reference.LeNet", "this.s")
    composer = mine(config=saved, copy=saved, extends="defaults: [copy]", **{"experiments/run": saved})
    assert composer.config([]).seed == 0
    for name, lines in (("config", []), ("copy", []), ("extends", []), (None, ["experiment=run"])):
        with pytest.raises(InputError, match="tsr reproduce"):
            Composer([tmp_path], name).config(lines)
    assert "this.s" in saved and not is_named("this.s")


def test_a_primary_config_does_not_alter_a_saved_one(mine):
    saved, lines = Composer().config(["seed=9"]), ["optimizer=sgd", "+lr=0.5", "optimizer.momentum=${lr}"]
    composer = mine(config="defaults: [model: '???']\nseed: 1\noptimizer: {lr: 7}")
    assert composer.config([], saved) == saved
    assert composer.config(lines, saved) == Composer().config(["seed=9", *lines])
    both = composer.config(["+logger=[csv]"], Composer().config(["logger=tensorboard"]))
    assert (list(both.logger), both.choices["logger"]) == (["tensorboard", "csv"], "[tensorboard,csv]")
    with pytest.raises(InputError, match="'debug' cannot be chosen for a saved config"):
        composer.config(["+debug=quick"], saved)


def test_a_trials_command_composes_its_config(mine, tmp_path):
    text = f"defaults: [paths: default]\n{OWN}hydra: {{sweeper: {{params: {{seed: '1,2'}}}}}}"
    lines = ["lr=0.1,0.2", "paths=default,other", "+jobs=1", "hydra.launcher.n_jobs=${jobs}"]
    plan = Plan.from_json(make_plan(mine("train", train=text), lines, True).to_json().encode())
    trial = plan.trials[-1]
    assert (plan.size, trial.name, trial.config.params()["paths"]) == (8, "seed=2 lr=0.2 paths=other", "other")
    _, _, _, folder, flag, name, *overrides = shlex.split(trial.command())
    assert (folder, flag) == (str(tmp_path), "--config-name")
    (again,) = make_plan(Composer([Path(folder)], name), overrides, False).trials
    assert again.config == trial.config


def test_a_stored_search_follows_own_keys(mine):
    own = "lr: 1\nrates: {main: '${lr}', home: '${oc.env:NO_SUCH_NAME,0.9}', idle: '${hydra:run.dir}'}\n"
    text = own + "optimizer: {lr: '${rates.main}', betas: ['${rates.home}', '${beta}']}"
    lines = ["hydra/sweeper=optuna", "lr=interval(0.1,0.2)", "+beta=0.5,0.6", "+net=a.B,c.D", "model._target_=${net}"]
    plan = Plan.from_json(make_plan(mine("train", train=text), lines, True).to_json().encode())
    trial = Search(plan, plan.search).trial({"lr": 0.15, "+beta": "0.6", "+net": "c.D", "variant": 0})
    assert (trial.config.optimizer["lr"], trial.config.optimizer["betas"]) == (0.15, ["0.9", 0.6])
    assert trial.name == "lr=0.15 beta=0.6 net=c.D" and "--config-name train" in trial.command()
    assert trusted().typed == ["a.B", "c.D"]
    with pytest.raises(InputError, match="each dict the same keys"):
        make_plan(Composer(), ["hydra/sweeper=optuna", "+own={a:1},{b:2}", "+model.own=${own}"], True)


def test_an_own_key_may_name_the_model_to_start_from():
    (trial,) = make_plan(Composer(), [f"+start='{SHIPPED}'", "init_from=${start}"], False).trials
    assert (trial.config.init_from, trial.config.choices["model"]) == (str(SHIPPED), "signnet")


def test_a_later_override_ends_a_sweep_over_its_key():
    lines = ["seed=0,1", "optimizer.lr=1,2", "optimizer=adam,sgd", "seed=3", "optimizer={lr:5}"]
    trials = make_plan(Composer(), lines, True).trials
    assert [(t.name, t.config.seed, t.config.optimizer["lr"]) for t in trials] == [
        ("optimizer=adam", 3, 5),
        ("optimizer=sgd", 3, 5),
    ]


def test_hydras_values_and_the_time():
    lines = ["seed=0,1", "+model.a=${now:%Y %f}", "+model.b=${hydra:job.name}-${hydra:job.override_dirname}"]
    first, second = (trial.config.model for trial in make_plan(Composer(), lines, True).trials)
    assert first["a"] == second["a"] and abs(int(first["a"][:4]) - datetime.now().astimezone().year) < 2
    assert second["b"].startswith("tsr-+model.a=${now") and second["b"].endswith(",seed=1")


def test_a_programs_own_hydra_is_left_alone(tmp_path):
    folder = write(tmp_path, {"experiments/secret": "seed: ${twice:4}", "app": "a: 1"})
    with hydra.initialize_config_dir(str(folder), version_base="1.3"):
        OmegaConf.register_new_resolver("twice", lambda number: 2 * number)
        OmegaConf.register_new_resolver("now", lambda: "theirs", replace=True)
        before = GlobalHydra.instance().hydra, dict(BaseContainer._resolvers), ConfigStore.instance().list("")
        with call_scope():
            assert Composer([folder]).config(["experiment=secret"]).seed == 8
        assert before == (GlobalHydra.instance().hydra, BaseContainer._resolvers, ConfigStore.instance().list(""))
        assert hydra.compose("app") == {"a": 1}
    assert "secret" not in Composer().options("experiment")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_are_read(tmp_path, encoding):
    (write(tmp_path, OPTIONS) / "debug/quick.yaml").write_text(OPTIONS["debug/quick"], encoding, newline="\r\n")
    assert Composer([tmp_path]).config(["+debug=quick"]).trainer.max_epochs == 1


CODE = """
class Part:
    def __init__(self, *values, **settings):
        self.values, self.settings = values, settings
"""
PART = """
_target_: parts.Part
_args_: [1, {_target_: torch.nn.ReLU}]
later: {_target_: torch.nn.LeakyReLU, _partial_: true, negative_slope: 0.5}
inner: {_target_: parts.Part, _recursive_: false, spec: {_target_: torch.nn.Tanh}}
plain: {a: [1]}
"""


def built(mine, *lines):
    spec = mine(**{"parts.py": CODE, "model/part": PART}).config(["model=part", *lines]).model
    return build(spec, Kind("a part", ()), "model"), hydra.utils.instantiate(spec)


def test_instantiates_keys_work_from_yaml_and_the_command_line(mine):
    lines = ["+model._convert_=all", "model._args_.0=2", "+model.typed={_target_:torch.nn.Dropout,_args_:[0.25]}"]
    for part in built(mine, *lines):
        assert part.values[0] == 2 and isinstance(part.values[1], torch.nn.ReLU)
        assert (part.settings["later"]().negative_slope, part.settings["typed"].p) == (0.5, 0.25)
        assert part.settings["inner"].settings["spec"] == {"_target_": "torch.nn.Tanh"}


@pytest.mark.slow
def test_a_run_with_own_keys_reproduces(trained):
    trained.write("mine/config.yaml", "seed: ???")
    trained.write("mine/train.yaml", "lr: ???\ntags: [dev]\noptimizer: {_partial_: true, lr: '${lr}'}")
    assert trained.tsr("train", "-cp", "mine", "-cn", "train", "lr=0.02", *TINY).err.count("tags") == 1
    run = trained.newest
    assert "--config-name train" in run.record.tags[Tag.COMMAND]
    assert RunConfig.from_yaml(run.read("config.yaml"), "it").optimizer["lr"] == 0.02
    trained.tsr("reproduce", run.id, "-cd", "mine")
    assert trained.newest.record.tags[Tag.IDENTICAL] == "true"


def left_out_group(mine, folder):
    return "model" not in by_hydra([], write(folder, {"config": "seed: 1"})) and mine().config([]).model


def folder_comes_first(mine, folder):
    composer = mine(**{"optimizer/adam": "_target_: torch.optim.SGD"})
    theirs = by_hydra([f"hydra.searchpath=[file://{folder}]"])  # where Hydra's --config-dir puts it too
    return theirs["optimizer"]["_target_"] != composer.config([]).optimizer["_target_"]


def experiment_sweeps(mine, folder):
    composer = mine(**{"experiment/grid": GLOBAL + "hydra: {sweeper: {params: {seed: '1,2'}}}"})
    theirs = by_hydra([f"hydra.searchpath=[file://{folder}]", "experiment=grid"])
    return theirs["seed"] == 0 and make_plan(composer, ["experiment=grid"], False).size == 2


def search_through_resolver(mine, folder):
    link = "optimizer.lr=${oc.select:lr,1}"
    with pytest.raises(InputError, match="depends on a searched key"):
        make_plan(mine(), ["hydra/sweeper=optuna", "+lr=2,3", link], True)
    return by_hydra(["+lr=3", link])["optimizer"]["lr"] == 3


def config_store(mine, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ConfigStore.instance().repo, "model", {})
        ConfigStore.instance().store("stored", {"_target_": "a.B"}, "model")
        return by_hydra(["model=stored"]) and not by_tsr(mine(), ["model=stored"])


def partial_section(mine, folder):
    ours, theirs = built(mine, "+model._partial_=true")
    return isinstance(theirs, functools.partial) and ours.values[0] == 1


def converted(mine, folder):
    ours, theirs = built(mine, "+model._convert_=none")
    return type(ours.settings["plain"]) is dict and type(theirs.settings["plain"]) is DictConfig


def output_dir(mine, folder):
    line = "data.root=${hydra:runtime.output_dir}"  # Hydra fills it in as a job starts
    theirs = by_hydra([line, "hydra.runtime.output_dir=/job"])
    return theirs["data"]["root"] == "/job" and not by_tsr(mine(), [line])


SHOWN_BY = {
    "`data.root=${hydra:runtime.output_dir}`": output_dir,
    "A primary config that leaves out a group": left_out_group,
    "A primary config in a `--config-dir`": folder_comes_first,
    "An experiment with `hydra.sweeper.params`": experiment_sweeps,
    "A search over a key that a resolver reads": search_through_resolver,
    "A config in the program's `ConfigStore`": config_store,
    "`_partial_: true` on a section": partial_section,
    "`_convert_: none`": converted,
}
TABLE = (Path(__file__).parents[1] / "docs/hydra.md").read_text().partition("## Differences")[2]


@pytest.mark.parametrize(
    "row", re.findall(r"^\| (.*?) \| (.*?) \| (.*?) \|", TABLE, re.MULTILINE)[1:], ids=lambda row: row[0]
)
def test_each_listed_difference_is_real(row, mine, tmp_path):
    example, in_hydra, in_tsr = row
    if example in SHOWN_BY:
        assert SHOWN_BY[example](mine, tmp_path)
        return
    theirs, ours = by_hydra(lines := [example.strip("`")]), by_tsr(Composer(), lines)
    assert (theirs is None, ours is None) == (in_hydra.startswith("Refuses"), in_tsr.startswith("Refuses"))
    if theirs and ours:
        section, name = example.strip("`~").partition("=")[0].split(".")
        assert theirs[section].get(name) != ours[section][name]
