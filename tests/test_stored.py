"""What each release stored still opens, resumes and reruns, and what a newer one stored is refused."""

import io
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from cli import Project, points

import tsr
from tsr.inference.predictions import Predictions
from tsr.targets import Kind, locate
from tsr.tracking.record import Tag

RELEASES = sorted(Path(__file__).with_name("stored").glob("*.zip"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "project")
    return Project(tmp_path / "project")


def test_there_is_a_sample_of_this_release():
    from tsr import __version__

    assert RELEASES and (".dev" in __version__ or __version__ in [path.stem for path in RELEASES])


def test_a_stored_model_answers_as_it_did(stored):
    expected = (stored.folder / "answers.jsonl").read_text().splitlines()
    for model in (("--model", "model.safetensors"), ("--run", "latest")):
        found = stored.tsr("predict", "signs", *model, "--whole", "--json").out.splitlines()
        for before, now in zip(map(json.loads, expected), map(json.loads, found), strict=True):
            assert now["top"] == [pytest.approx(guess, abs=1e-4) for guess in before["top"]]


def test_a_stored_model_with_its_own_detector_answers_as_it_did():
    """tsr 0.1.0 trained it with photos=scenes, and gave these answers."""
    folder = Path(__file__).with_name("stored") / "0.1.0-detector"
    model = tsr.load(folder / "model.safetensors")
    for before in map(json.loads, (folder / "answers.jsonl").read_text().splitlines()):
        now = model.predict(folder / before["file"], top=2).to_dict()
        assert (now["box"], now["unknown"]) == (before["box"], before["unknown"]) and now["box"]
        assert now["top"] == [pytest.approx(guess, abs=1e-4) for guess in before["top"]]


def test_a_stored_config_trains_again(stored):
    old = stored.runs()[-1]
    assert Predictions.from_bytes(old.read("val/predictions.npz")).accuracy == old.record.metrics["val_acc"]
    stored.tsr("reproduce", "config.yaml")
    assert stored.newest.curve("epoch/train_loss") == pytest.approx(old.curve("epoch/train_loss"), abs=1e-3)


def test_a_stored_config_reruns_where_a_fix_changes_its_bits(stored):
    """Its source file, which 0.1.0 knew only by its path, has moved too."""
    config = yaml.safe_load((stored.folder / "config.yaml").read_text())
    halves = [{"_target_": f"albumentations.{name}", "p": 0.5} for name in ("HorizontalFlip", "InvertImg")]
    config |= {"augmentation": {"transforms": halves}, "init_from": "/gone/project/model.safetensors"}
    stored.write("changed.yaml", yaml.safe_dump(config))
    warning = f"warning: starting from {stored.folder / 'model.safetensors'}"
    assert warning in stored.tsr("reproduce", "changed.yaml").err
    assert stored.newest.record.params["augmentation.transforms.1.p"] == "0.5"
    assert stored.newest.record.status == "FINISHED"


@pytest.mark.slow
def test_a_stored_sweep_continues_from_its_checkpoints(stored):
    first_epochs = [points(run, "epoch/train_loss") for run in stored.sweep()[1]]
    assert "continuing after epoch 1" in stored.tsr("resume", stored.sweep()[1][0].id).err
    stored.tsr("resume", "latest")
    parent, trials = stored.sweep()
    assert [run.record.status for run in (parent, *trials)] == ["FINISHED"] * 3
    assert [points(run, "epoch/train_loss")[:-2] for run in trials] == first_epochs
    assert all(re.match(r"(.*; )?tsr [\d.]+ to ", run.record.tags[Tag.UPGRADED]) for run in (parent, *trials))


@pytest.mark.slow
def test_a_stored_sweep_and_a_stored_run_are_extended(stored):
    lone, (parent, before) = stored.runs()[-1], stored.sweep()
    stored.tsr("extend", parent.id, "loss=focal", "seed=0")
    trials = stored.sweep()[1]
    assert [run.id for run in trials[:2]] == [run.id for run in before]
    assert [(run.record.swept, run.record.params["loss"], run.record.status) for run in trials] == [
        ({"seed": seed, "loss": loss}, loss, "FINISHED") for loss in ("cross_entropy", "focal") for seed in (0, 1)
    ]
    assert len({run.record.tags[Tag.DATA] for run in trials}) == 1
    stored.tsr("extend", lone.id, "trainer.max_epochs=4")
    curve = stored.newest.curve("epoch/train_loss")
    assert curve.pop(4) and curve == pytest.approx(lone.curve("epoch/train_loss"), abs=1e-3)


def test_newer_formats_are_refused(stored):
    def newer(content):
        return re.sub(rb'(format"?): \d', rb"\1: 9", content)

    parent, (trial, _) = stored.sweep()
    model = stored.folder / "model.safetensors"
    model.write_bytes(model.read_bytes().replace(rb"format\": 1", rb"format\": 9"))
    (stored.folder / "config.yaml").write_bytes(newer((stored.folder / "config.yaml").read_bytes()))
    parent.save("sweep.json", newer(parent.read("sweep.json")))
    stored.runs()[-1].log(tags={Tag.FORMAT: 9})
    for command in (
        "predict signs --model model.safetensors",
        "reproduce config.yaml",
        "resume latest",
        "evaluate latest",
    ):
        assert re.search(r"version 9, and this tsr reads up to \d. Upgrade tsr.", stored.refuses(*command.split()))
    checkpoint = io.BytesIO()
    torch.save(torch.load(io.BytesIO(trial.read("checkpoint.pt"))) | {"format": 9}, checkpoint)
    trial.save("checkpoint.pt", checkpoint.getvalue())
    assert "Upgrade tsr" in stored.tsr("resume", trial.id, status=1).err and trial.has("checkpoint.pt")


@pytest.mark.parametrize(
    "target",
    [
        *("data.balance.RotatedCopies", "data.sources.folder", "data.sources.gtsrb", "data.sources.synthetic"),
        *("models.finder.Finder", "models.reference.GrayNet", "models.reference.LeNet", "models.signnet.SignNet"),
        *("training.muon.Muon", "training.schedules.cosine", "training.schedules.linear"),
        *("training.stopping.BelowPrevious", "training.stopping.Patience", "transforms.jitter.Jitter"),
        *(f"transforms.batch.{name}" for name in ("Affine", "Blur", "Colour", "Erase", "Light")),
        *("transforms.colour.ChannelCLAHE", "transforms.colour.ToHSV", "transforms.stage.Stage"),
    ],
)
def test_each_target_of_0_1_0_is_still_there(target):
    assert locate({"_target_": f"tsr.{target}"}, Kind("a component", ("tsr",)), "it").__name__ == target.split(".")[-1]
