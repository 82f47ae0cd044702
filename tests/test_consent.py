"""What a saved config or a model file may name, and the copy that a run keeps of the user's code."""

import pytest
import yaml
from cli import TINY, weights

from tsr.config.compose import Composer
from tsr.config.schema import RunConfig, TrainerConfig

SAVER = "pytorch_lightning.callbacks.ModelCheckpoint"
NET = """
from torch import nn
open("imported", "a").close()

class Net(nn.Sequential):
    def __init__(self, classes, activation, head=None):
        assert not isinstance(activation, nn.Module)
        super().__init__(nn.Flatten(), nn.Linear(3072, 8), activation(), nn.Linear(8, classes))
"""


def saved_with(project, name, **sections):
    config = yaml.safe_load(project.runs()[-1].read("config.yaml"))
    return project.write(name, yaml.safe_dump(config | sections))


@pytest.mark.slow
def test_a_saved_config_names_a_callback_only_with_consent(trained):
    saved_with(trained, "theirs/config.yaml", callbacks={"save": {"_target_": SAVER, "dirpath": "written"}})
    reproduce = ("reproduce", "theirs/config.yaml")
    other = "+callbacks.timer._target_=pytorch_lightning.callbacks.Timer"
    for extra in ((), (other,), ("-cd", "theirs"), ("--trust", "pytorch_lightning.loggers")):
        assert "--trust pytorch_lightning.callbacks" in trained.refuses(*reproduce, *extra)
    trained.tsr(*reproduce, "callbacks=ema", other)
    assert not (trained.folder / "written").exists()
    trained.write("mine/callbacks/save.yaml", f"mine: {{_target_: {SAVER}}}")
    for extra in (("-cd", "mine"), ("--trust", "pytorch_lightning")):
        trained.tsr(*reproduce, *extra)
    assert len(list((trained.folder / "written").glob("*.ckpt"))) == 2


@pytest.mark.parametrize("target", ["pytorch_lightning.seed_everything", "pytorch_lightning.os.getcwd", "os.getcwd"])
def test_consent_covers_only_what_belongs_in_that_place(trained, target):
    saved_with(trained, "theirs.yaml", callbacks={"a": {"_target_": target}})
    assert "callbacks.a._target_" in trained.refuses(
        "reproduce", "theirs.yaml", "--trust=pytorch_lightning", "--trust=os"
    )


@pytest.mark.slow
def test_an_installed_model_is_typed_and_then_trusted(trained):
    trained.write("site/installed.py", NET)
    path = {"before": "sys.path.append('site')"}
    model = ("model._target_=installed.Net", "+model.activation={_target_:torch.nn.GELU,_partial_:true}")
    removed = (f"~model.{key}" for key in ("filters", "widths", "dropout", "init", "init_std"))
    trained.tsr("train", "-m", *TINY, *model, *removed, "seed=0,1", **path)
    trained.tsr("export", "latest", "--out", "m.safetensors", "--trust", "installed", **path)
    (trained.folder / "imported").unlink()
    for command in (
        "evaluate --model m.safetensors data=synthetic",
        "train init_from=m.safetensors",
        "reproduce latest",
    ):
        assert "--trust installed" in trained.refuses(*command.split(), **path)
    assert not (trained.folder / "imported").exists()
    assert "identical" in trained.tsr("reproduce", "latest", "--trust", "installed", **path).out


@pytest.mark.slow
def test_a_run_keeps_the_modules_that_it_imported_and_reproduce_names_changes(trained):
    files = {
        "own.py": "from torch import nn\nfrom parts import size\n"
        "class Own(nn.Sequential):\n    def __init__(self, classes):\n"
        "        super().__init__(nn.Flatten(), nn.Linear(size.INPUTS, classes))\n"
        "    def never(self):\n        import unused\n",
        "parts/__init__.py": "",
        "parts/size.py": "INPUTS = 3072\n",
    }
    others = {"unused.py": "", "parts/other.py": "", ".env": "KEY=1", "model/own.yaml": "_target_: own.Own"}
    for name, text in (files | others).items():
        trained.write(f"mine/{name}", text)
    trained.tsr("train", *TINY, "-cd", "mine", "model=own")
    copy = (source := trained.newest).folder / "code"
    assert {p.relative_to(copy).as_posix(): p.read_text() for p in copy.rglob("*") if p.is_file()} == files

    trained.write("mine/parts/size.py", "INPUTS = 3 * 32 * 32\n")
    (copy / "own.py").write_text("open('ran', 'w')\n" + files["own.py"])
    result = trained.tsr("reproduce", source.id, "-cd", "mine")
    assert "has changed since the run: parts/size.py." in result.err and "identical" in result.out
    tuned = trained.tsr("train", *TINY, "-cd", "mine", f"init_from={source.id}")
    assert "may not suit it: parts/size.py." in tuned.err
    assert str(copy) in trained.refuses("reproduce", source.id) and not (trained.folder / "ran").exists()
    trained.tsr("reproduce", source.id, "-cd", copy)
    assert (trained.folder / "ran").exists() and weights(trained.newest) == weights(source)


def test_a_saved_config_without_the_newer_keys_means_what_it_did():
    today = Composer().config([])
    bare = {"format": 1, "data": today.data.source, "model": today.model, "optimizer": today.optimizer}
    read = RunConfig.from_yaml(yaml.safe_dump(bare).encode(), "it")
    assert read.model_copy(update={"choices": today.choices, "preprocessing": today.preprocessing}) == today
    assert read.trainer == TrainerConfig()


def test_a_nested_target_in_a_config_of_0_1_0_stays_a_dict():
    model = {"_target_": "nets.Own", "stem": {"_target_": "nets.Stem"}}
    values = Composer().config([]).model_dump() | {"model": model}
    for version, expected in ((1, model | {"_recursive_": False}), (2, model)):
        assert RunConfig.from_yaml(yaml.safe_dump(values | {"format": version}).encode(), "it").model == expected


@pytest.mark.parametrize("fault", ["sys.modules['numba'] = None", "import numba; numba.config.DISABLE_JIT = 1"])
@pytest.mark.slow
def test_without_a_compiler_the_plain_layers_are_used_and_recorded(trained, fault):
    before = f"[sys.modules.pop(name) for name in list(sys.modules) if name.startswith('tsr.models.cpu.')]\n{fault}"
    assert "so it uses torch's own" in trained.tsr("evaluate", "latest", before=before).err
    assert "so trainer.kernels=plain" in trained.tsr("train", *TINY, before=before).err
    fallen = trained.newest
    assert fallen.record.params["trainer.kernels"] == "plain"
    assert "identical" in trained.tsr("reproduce", "latest").out


def test_a_preprocessing_outside_the_folders_is_never_served_from_the_cache(trained):
    own = "preprocessing.transforms=[{_target_:shade.Shade}]"
    for divisor in (2, 200):
        trained.write(
            "site/shade.py",
            f"""
            from albumentations import ImageOnlyTransform
            class Shade(ImageOnlyTransform):
                def apply(self, img, **params):
                    return img // {divisor}
            """,
        )
        trained.tsr("train", *TINY, own, before="sys.path.append('site')")
    assert weights(trained.runs()[0]) != weights(trained.runs()[1])


def test_the_working_directory_may_be_the_config_dir(trained):
    trained.write("own.py", "from torch import nn\nclass Own(nn.CrossEntropyLoss): ...")
    trained.tsr("train", *TINY, "-cd", ".", "loss._target_=own.Own", "~loss.class_weights")
    assert "identical" in trained.tsr("reproduce", "latest", "-cd", ".").out


def test_settings_cannot_slip_past_their_checks_without_a_name(trained):
    reading = {"_target_": "albumentations.HistogramMatching", "_args_": [["photo.png"]]}
    saved_with(trained, "theirs.yaml", preprocessing={"transforms": [reading]})
    assert "_args_' cannot be used" in trained.refuses("reproduce", "theirs.yaml")


def test_an_unused_key_is_noted_once_when_an_experiment_turns_out_to_sweep(trained):
    trained.write("mine/experiments/two.yaml", "hydra: {run: {dir: out}, sweeper: {params: {seed: '0,1'}}}")
    assert trained.tsr("train", "-cd", "mine", "experiment=two", *TINY).err.count("hydra.run.dir") == 1
