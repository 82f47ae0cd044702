"""A run knows its images, and never counts those that it learnt from as held out."""

import csv
import json
import shutil

import pytest
from cli import Project
from samples import picture, save
from test_layouts import fill

from tsr.inference.classifier import Classifier
from tsr.tracking.record import Tag

SHORT = ("data=folder", "data.size=16", "trainer.max_epochs=1", "trainer.threads=1")
# The page and its distortions are tested elsewhere, and take most of the time.
NO_PAGE = "import tsr.reports.evaluate as e; e.Examined.files = lambda self: {}; e.robustness = lambda *_: []"


@pytest.fixture(scope="module")
def first(first_run, tmp_path_factory):
    project = Project(shutil.copytree(first_run.folder, tmp_path_factory.mktemp("own") / "project"))
    fill(project.folder / "signs", "*", 20)
    project.tsr("train", *SHORT, "data.root=signs")
    return project


@pytest.fixture
def own(first, tmp_path):
    """A copy, whose run still points at the first one's data."""
    return Project(shutil.copytree(first.folder, tmp_path / "project"))


def images(run, split):
    return {
        row["file"] for row in csv.DictReader(run.read("images.csv").decode().splitlines()) if row["split"] == split
    }


def scores(project, *arguments):
    return json.loads(project.tsr("evaluate", "latest", *arguments, "--json", before=NO_PAGE).out)


def test_a_run_lists_its_images(first):
    run, everything = first.newest, {f"{name}/{n}.png" for name in ("stop", "yield") for n in range(20)}
    assert len(images(run, "val")) == run.record.metrics["val_images"] == 4
    assert images(run, "train") == everything - images(run, "val") and run.record.tags[Tag.VALIDATION]


def test_evaluate_takes_the_runs_own_validation_images_whatever_has_changed(own):
    run, signs = own.newest, own.folder / "signs"
    expected = scores(own)
    assert (expected["images"], expected["accuracy"]) == (4, run.record.metrics["val_acc"])
    assert scores(own, "data.split_seed=1", "data.val_share=0.5") == expected
    save(picture(1), signs / "stop/0a.png")
    (signs / min(images(run, "val"))).rename(signs / "stop/renamed.png")
    assert scores(own, "data.root=signs") == expected


@pytest.mark.slow
def test_reproduce_follows_the_list_after_images_were_added(own):
    own.tsr("train", *SHORT, "data.root=signs")
    source = own.newest
    save(picture(1), own.folder / "signs/stop/0a.png")
    fill(own.folder / "signs", "bump")
    result = own.tsr("reproduce", "latest")
    assert "identical" in result.out and "images that the run did not have: 3 (bump/0.png" in result.err
    assert images(own.newest, "val") == images(source, "val")
    own.tsr("reproduce", "latest", "data.root=signs")
    assert "stop/0a.png" in images(own.newest, "train") | images(own.newest, "val")


@pytest.mark.slow
def test_evaluate_says_how_many_of_the_runs_test_images_were_in_training(own):
    shutil.copytree(own.folder / "signs/stop", fill(own.folder / "signs", "test/yield") / "test/stop")
    own.tsr("train", *SHORT, "data.root=signs")
    learnt = sum(file.startswith("stop/") for file in images(own.newest, "train"))
    assert f"{learnt} of the run's own test images" in own.tsr("evaluate", "latest", before=NO_PAGE).err


def test_images_that_were_learnt_are_left_out_of_other_data(own):
    other = fill(own.folder / "other", "new/*", 3) / "new"
    for number, file in enumerate(sorted(images(own.newest, "train"))[:2]):
        shutil.copy(own.folder / "signs" / file, other / f"stop/copy{number}.png")
    assert scores(own, "data.root=other", "--whole")["photos"]["known"] == 6
    assert "does not draw one" in own.refuses("evaluate", "latest", "data.root=other", "--split", "val")


@pytest.mark.slow
def test_fine_tuning_holds_out_nothing_that_its_source_learnt(own):
    source = own.newest
    fill(own.folder / "signs", "*", 30)
    own.tsr("train", *SHORT, "data.root=signs", "init_from=latest", "data.val_share=0.5")
    held_out = images(own.newest, "val")
    assert len(held_out) == 24 and not held_out & images(source, "train")
    own.tsr("train", *SHORT, "data.root=signs", "init_from=latest", "data.val_share=0")
    assert "--split train" in own.refuses("evaluate", "latest")
    assert "learnt from all" in own.refuses("train", *SHORT, "data.root=signs", "init_from=latest")


@pytest.mark.slow
def test_a_class_that_only_the_test_set_has_counts_as_mistakes(trained):
    fill(trained.folder / "signs", "A/* B/stop B/bump", 4)
    told = trained.tsr("train", *SHORT, "data.root=signs", "data.splits={train:A,test:B}").err
    assert "only the test set has bump. These 4 images count as mistakes" in told and "test: 8 images, from B/" in told
    run = trained.newest
    assert Classifier.from_bytes(run.read("model.safetensors")).class_names == ("stop", "yield")
    found = json.loads(trained.tsr("evaluate", "latest", "--json").out)
    assert (found["images"], found["top5_accuracy"], found["accuracy"]) == (8, 0.5, run.record.metrics["test_acc"])
    assert found["per_class"][-1] | {"name": "bump", "recall": 0} == found["per_class"][-1]


def test_a_sweep_over_different_validation_images_has_no_best_trial(own):
    out = own.tsr("train", "-m", *SHORT, "data.root=signs", "data.val_share=0.1,0.5").out
    assert "none is the best" in out and Tag.BEST not in own.sweep()[0].record.tags


def test_data_without_a_training_set_can_be_evaluated(own):
    fill(own.folder / "later", "val/* test/*", 3)
    assert "no training set" in own.refuses("train", *SHORT, "data.root=later")
    assert scores(own, "data.root=later", "--split", "val")["images"] == 6
