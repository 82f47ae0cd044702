"""One run: what it logs, and training it again."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
import torch
from cli import TINY, Project, add_moody_model, points, weights
from samples import write_class_folders, write_pickles

from tsr.config.compose import Composer
from tsr.inference.classifier import Classifier
from tsr.inference.predictions import Predictions
from tsr.tracking.record import Tag

SHORT = ("trainer.max_epochs=1", "trainer.threads=1")


def test_a_run_logs_everything(first_run):
    (run,) = first_run.runs()
    params, metrics, tags = run.record.params, run.record.metrics, run.record.tags
    assert run.record.status == "FINISHED" and "synthetic" in run.record.name
    expected = {"model": "lenet", "preprocessing": "clahe4", "optimizer.lr": "0.001", "data.batch_size": "32"}
    assert expected.items() <= params.items()
    assert "auto" not in params.values()
    for curve in ("train_loss", "train_acc", "val_loss", "val_acc", "lr"):
        assert [step for step, _ in points(run, f"epoch/{curve}")] == [1, 2]
    assert metrics["val_acc"] == max(run.curve("epoch/val_acc").values())
    assert Predictions.from_bytes(run.read("test/predictions.npz")).accuracy == metrics["test_acc"]
    assert len(run.read("test/per_class.csv").splitlines()) == 44
    assert b"64,811" in run.read("layers.txt")
    assert tags["version.torch"] == torch.__version__.partition("+")[0] and tags["hardware.cpu"]
    assert tags[Tag.DATA] == params["data.fingerprint"]
    assert not run.has("checkpoint.pt")
    assert [path.name for path in first_run.folder.iterdir()] == ["mlruns"]


@pytest.mark.slow
def test_nothing_contacts_the_network(trained):
    watch = "sys.addaudithook(lambda e, a: e in ('socket.connect', 'socket.getaddrinfo') and os._exit(99))"
    command = [sys.executable, "-c", f"import os, sys; {watch}; from tsr.cli.main import main; main()", "train", *TINY]
    assert subprocess.run(command, cwd=trained.folder, capture_output=True).returncode == 0


def test_the_git_commit_is_logged_with_a_flag_for_changes(trained):
    def git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.check_output(command, cwd=trained.folder, text=True).strip()

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    for dirty in ("false", "true"):
        trained.tsr("train", *TINY)
        tags = trained.newest.record.tags
        assert (tags["mlflow.source.git.commit"], tags["mlflow.source.git.dirty"]) == (git("rev-parse", "HEAD"), dirty)
        trained.write("notes.txt", "uncommitted")


@pytest.mark.slow
def test_every_shipped_experiment_runs(trained):
    composer = Composer()
    for name in composer.options("experiment"):
        grid = composer.tree([f"experiment={name}"]).hydra.sweeper.params or {}
        first = [f"{key}={str(values).split(',')[0]}" for key, values in grid.items()]
        if name.startswith("detector"):
            first = ["detection.paste.signs._target_=tsr.data.sources.synthetic", "~detection.paste.signs.root"]
            first += ["+detection.paste.signs.tracks=1", "trainer.limit_train_batches=2"]
            first += ["detection.gtsdb_others=false"]
        trained.tsr("train", f"experiment={name}", *first, *TINY, "data.tracks=2", "data.frames=1", *SHORT)
        assert trained.newest.record.params["experiment"] == name


def test_reproduce_is_exact(trained):
    source = trained.newest
    result = trained.tsr("reproduce", source.id[:6])
    assert source.id in result.err and "identical" in result.out
    assert trained.newest.record.tags[Tag.REPRODUCES] == source.id
    assert weights(trained.newest) == weights(source)


def test_the_logged_command_trains_the_same_weights(trained):
    source = trained.newest
    trained.tsr(*shlex.split(source.record.tags[Tag.COMMAND])[1:])
    assert trained.newest.id != source.id and weights(trained.newest) == weights(source)


def test_a_config_alone_trains_the_same_weights_elsewhere(first_run, empty):
    empty.write("config.yaml", first_run.newest.read("config.yaml").decode())
    empty.tsr("reproduce", "config.yaml")
    assert weights(empty.newest) == weights(first_run.newest)


def test_the_same_but(trained):
    source = trained.newest
    assert "differ" not in trained.tsr("reproduce", "latest", "optimizer=sgd", "seed=3").out
    params = trained.newest.record.params
    assert (params["optimizer"], params["seed"], params["preprocessing"]) == ("sgd", "3", "clahe4")
    assert "optimizer.betas" not in params and weights(trained.newest) != weights(source)


@pytest.mark.slow
def test_a_difference_is_reported_with_its_causes(trained):
    mine = add_moody_model(trained)
    trained.tsr("train", *mine, *TINY)
    source, code = trained.newest, trained.folder / "mine/moody.py"
    assert "--config-dir" in trained.refuses("reproduce", "latest")
    assert "--config-dir" in trained.refuses("evaluate", "latest")
    code.write_text(code.read_text().replace("0.1", "0.25"))
    environment = json.loads(source.read("environment.json"))
    environment["versions"]["torch"], environment["hardware"]["cpu"] = "1.0", "abacus"
    source.save("environment.json", json.dumps(environment))
    out = trained.tsr("reproduce", "latest", *mine[:2], status=1).out
    assert all(text in out for text in ("the weights", "versions: torch was 1.0", "hardware: cpu was abacus"))
    assert "code: your code differs in moody.py\n" in out and "data: " not in out


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has the device")
def test_a_lacking_device_is_chosen_again(trained):
    trained.write("config.yaml", trained.newest.read("config.yaml").decode().replace("device: cpu", "device: cuda"))
    assert "lacks trainer.device=cuda" in trained.tsr("reproduce", "config.yaml").err
    assert trained.newest.record.params["trainer.device"] == "cpu"


@pytest.mark.slow
def test_a_run_outlasts_a_library_that_draws_its_signs_differently(trained, tmp_path):
    source = trained.newest
    redrawn = "import tsr.data.drawn.synthetic as s; s.draw_sign = lambda n, draw=s.draw_sign: draw(n).rotate(n == 40)"
    options = {"before": redrawn, "TSR_CACHE": str(tmp_path / "cache")}
    assert "in some pixels" in trained.tsr("extend", source.id, "trainer.max_epochs=3", **options).err
    assert trained.newest.record.tags[Tag.DATA] != source.record.tags[Tag.DATA]
    assert "data: fingerprint was" in trained.tsr("reproduce", source.id, status=1, **options).out
    trained.tsr("evaluate", source.id, **options)


@pytest.mark.slow
def test_data_is_known_by_its_fingerprint(trained, tmp_path):
    trained.tsr("train", *SHORT, TSR_DATA=write_pickles(tmp_path / "here"))
    source = trained.newest
    trained.write("config.yaml", source.read("config.yaml").decode())
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert "TSR_DATA" in trained.refuses("reproduce", source.id)
    write_pickles(tmp_path / "here", seed=1)
    assert "identical" in trained.tsr("reproduce", source.id, TSR_DATA=moved).out
    assert "data: fingerprint was" in trained.tsr("reproduce", source.id, status=1).out
    assert "not the data of this run" in trained.refuses("reproduce", "config.yaml")


@pytest.mark.slow
def test_a_project_with_its_data_can_move_between_awkward_paths(tmp_path):
    data = "Maß 道 (a,b)=?%20"
    project = Project(write_pickles(tmp_path / "von 100%41 ß?" / data).parent)
    project.tsr("train", f"data.root={data}", *SHORT)
    project = Project(project.folder.rename(tmp_path / "標識 (copy) %20?#"))
    assert "identical" in project.tsr("reproduce", "latest").out
    assert [run.folder.is_relative_to(project.folder) for run in project.runs()] == [True, True]
    assert [path.name for path in tmp_path.iterdir()] == [project.folder.name]


def test_users_add_a_transform_and_an_experiment(trained):
    trained.write(
        "mine/flip.py",
        """
        import albumentations as A

        class Negative(A.ImageOnlyTransform):
            def apply(self, img, **params):
                return 255 - img
        """,
    )
    trained.write("mine/preprocessing/negative.yaml", "transforms: [{_target_: flip.Negative}]")
    trained.write(
        "mine/augmentation/either.yaml",
        """
        _target_: albumentations.OneOf
        transforms: [{_target_: albumentations.Rotate, limit: 10}, {_target_: albumentations.HueSaturationValue}]
        """,
    )
    trained.write("mine/experiments/own.yaml", "defaults: [override /preprocessing: negative]\nseed: 7")
    trained.write("mine/experiments/typo.yaml", "trainer: {max_epoch: 7}")
    trained.tsr("train", "-cd", "mine", "experiment=own", "augmentation=either", *TINY)
    params = trained.newest.record.params
    assert (params["preprocessing"], params["augmentation"], params["seed"]) == ("negative", "either", "7")
    assert "'trainer.max_epochs'?" in trained.refuses("train", "-cd", "mine", "experiment=typo")


def test_a_final_fit_has_no_validation_score_and_a_grid_can_skip_the_test(trained):
    trained.tsr("train", *TINY, "data.val_share=0", "trainer.test=false")
    assert {name for name in trained.newest.record.metrics if "acc" in name} == {"train_acc", "epoch/train_acc"}


@pytest.mark.slow
def test_fine_tuning_keeps_the_network_and_replaces_the_head(trained):
    source, root = trained.newest, write_class_folders(trained.folder / "signs", ["停", "Maß", "c"])
    shutil.copy(source.folder / "model.safetensors", trained.folder / "start.safetensors")
    for start in ("latest", "start.safetensors"):
        trained.tsr("train", "data=folder", f"data.root={root}", f"init_from={start}", "optimizer.lr=0", *SHORT)
        before, after = (Classifier.from_bytes(weights(run)) for run in (source, trained.newest))
        assert after.class_names == ("c", "Maß", "停") and after.network[-1].out_features == 3
        assert torch.equal(after.network[0].weight, before.network[0].weight)
        assert trained.newest.record.params["preprocessing"] == "clahe4"
        assert start != "latest" or trained.newest.record.params["init_from"] == source.id
    assert "identical" in trained.tsr("reproduce", "latest").out
    assert "different network" in trained.refuses("train", *TINY, "init_from=latest", "model=gray_net")


def test_naming_runs(trained, empty):
    assert "no runs yet" in empty.refuses("reproduce", "latest")
    assert "no run 'abc123'" in trained.refuses("reproduce", "abc123")
    assert "no sweep" in trained.refuses("runs", "latest")
    assert "not a sweep" in trained.refuses("runs", trained.newest.id)
    assert "neither" in trained.refuses("reproduce", "missing.yaml")
    (row,) = json.loads(trained.tsr("runs", "--json").out)
    assert (row["run_id"], row["val_acc"]) == (trained.newest.id, trained.newest.record.metrics["val_acc"])


def test_a_deleted_experiment_does_not_block_new_runs(trained):
    trained.newest.client.delete_experiment(trained.newest.record.experiment_id)
    assert "tsr-2" in trained.tsr("train", *TINY).err
    assert len(trained.runs()) == 1
