"""Training on a fraction of the tracks or on some of the classes, and the learning curve."""

import csv
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from browsing import open_offline
from cli import TINY, weights
from samples import picture, save, write_class_folders
from test_held_out import NO_PAGE, SHORT
from test_statistics import study_of, trial

from tsr.config.compose import Composer
from tsr.config.overrides import normalise, parse
from tsr.data.names import model_ids
from tsr.data.signset import UNKNOWN_TRACK, SignSet, Splits
from tsr.data.subset import class_ids, with_classes, with_fraction
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.signs import CLASS_NAMES
from tsr.tracking.record import Tag


def signs_of(tracks_of_each_class, random):
    of_track = np.repeat(np.arange(len(tracks_of_each_class)), tracks_of_each_class)
    tracks = random.permutation(np.repeat(np.arange(len(of_track)), random.integers(1, 5, len(of_track))))
    images = random.integers(256, size=(len(tracks), 2, 2, 3), dtype=np.uint8)
    return SignSet(images, of_track[tracks], tracks, tuple("abcd"))


@pytest.mark.parametrize("seed", range(10))
def test_fractions_are_nested_whole_tracks_of_every_class(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 30, 4)
    whole, smaller = Splits(*(signs_of(counts, random) for _ in range(3))), set()
    for fraction in (1e-12, *sorted(random.uniform(size=3)), 1):
        part = with_fraction(whole, fraction, seed)
        tracks = set(part.train.tracks.tolist())
        assert smaller <= tracks and part.val is whole.val and part.test is whole.test
        assert len(part.train) == np.isin(whole.train.tracks, list(tracks)).sum()
        kept = [len(set(part.train.tracks[part.train.labels == label])) for label in range(4)]
        assert kept == [math.ceil(fraction * count) for count in counts]
        smaller = tracks


def test_a_fraction_needs_tracks_and_depends_on_the_split_seed():
    signs = signs_of([20] * 4, np.random.default_rng(0))
    assert len({with_fraction(Splits(signs), 0.5, seed).fingerprint for seed in (0, 0, 1)}) == 2
    with pytest.raises(InputError, match="takes whole tracks"):
        with_fraction(Splits(replace(signs, tracks=np.full(len(signs), UNKNOWN_TRACK))), 0.5, 0)


def test_classes_keep_their_images_and_order_in_every_split():
    random = np.random.default_rng(0)
    whole = Splits(signs_of([3, 3, 0, 3], random), *(signs_of([2] * 4, random) for _ in range(2)))
    part = with_classes(whole, ["D", 1])
    for signs, before in zip(part.present().values(), whole.present().values(), strict=True):
        assert signs.class_names == ("b", "d")
        assert np.array_equal(signs.images[signs.labels == 1], before.images[before.labels == 3])
    with pytest.raises(InputError, match="has c, of which there is no training image"):
        with_classes(whole, ["a", "c"])


@pytest.mark.parametrize(
    ("typed", "ids"),
    [
        ("[14,13]", [13, 14]),
        ("stop,YIELD,014", [13, 14]),
        ("[no_entry, priority road]", [12, 17]),
        ("0-2,Speed limit (60km/h)", [0, 1, 2, 3]),
        ("['Stop',\"13\"]", [13, 14]),
    ],
)
def test_classes_are_found_as_users_type_them(typed, ids):
    assert class_ids(Composer().config([f"data.classes={typed}"]).data.classes, CLASS_NAMES) == ids


def test_odd_names_stay_text_and_brackets_make_a_sweep():
    assert parse(normalise("data.classes=止まれ,true,1e3,07,0-8,stop")).value() == [
        "止まれ",
        "true",
        "1e3",
        "07",
        "0-8",
        "stop",
    ]
    assert normalise("data.classes=[1,stop],[0-8]", sweeping=True) == "data.classes=[1,stop],[0-8]"
    assert class_ids([7, "10-20"], ("00001", "00007", "00010", "00020", "00030")) == [1, 2, 3]


@pytest.mark.parametrize(
    ("word", "offer"),
    [("stpo", "Stop"), ("43", "from 0 to 42"), ("40-50", "from 0 to 42"), ("keep", "38 'Keep right'")],
)
def test_an_unknown_class_gets_a_suggestion(word, offer):
    with pytest.raises(InputError, match=f"no class of this data.*{offer}"):
        class_ids([14, word], CLASS_NAMES)


@pytest.mark.parametrize("line", ["data.fraction=0", "data.fraction=50", "data.classes=[]"])
def test_a_meaningless_part_is_refused(line):
    with pytest.raises(InputError, match=line.partition("=")[0]):
        Composer().config([line])


def test_a_model_of_some_gtsrb_classes_knows_their_ids_and_its_own():
    names = ("Yield", "Stop")
    assert model_ids(["14", "13", "2", "No entry"], names) == [1, 0, -1, -1]
    assert model_ids(["1", "0"], names) == [1, 0]


def fraction_study():
    trials = []
    for model, lead in (("lenet", 0), ("signnet", 150)):
        for fraction, right in ((0.1, 1200), (1.0, 1800), (0.5, 1600)):
            for seed in range(3):
                swept = {"model": model, "data.fraction": fraction, "seed": seed}
                tags = {Tag.DATA: str(fraction), Tag.VALIDATION: "same"}
                record = trial(swept, right + lead + 5 * seed * (-1) ** right.bit_count(), 2000, tags)
                trials.append(replace(record, metrics=record.metrics | {"train_images": 30000 * fraction}))
    return study_of(trials)


def test_a_report_compares_fractions_and_has_a_line_for_each_other_setting():
    study = fraction_study()
    (lines,) = study.learning_curves
    assert {name: [point.images for point in points] for name, points in lines.items()} == {
        name: [3000, 15000, 30000] for name in ("model=signnet", "model=lenet")
    }
    effect = next(effect for effect in study.effects if effect.setting == "data.fraction")
    assert float(effect.best) == 1 and [comparison.clear for comparison in effect.comparisons] == [True] * 3
    assert not study_of([trial({"model": model}, 20) for model in "ab"]).learning_curves


@pytest.mark.slow
def test_a_sweep_over_fractions_draws_the_curve(trained, browser):
    trained.tsr("train", "-m", *TINY, "data.fraction=0.3,1", "seed=0,1")
    assert len({run.record.tags[Tag.VALIDATION] for run in trained.sweep()[1]}) == 1
    trained.tsr("report", "latest", "--out", "page")
    text = open_offline(browser, trained.folder / "page/report.html")
    assert "Learning curve" in text and (trained.folder / "page/learning_curve.png").exists()
    rows = list(csv.DictReader((trained.folder / "page/report.csv").read_text().splitlines()))
    assert sorted(float(row["data.fraction"]) for row in rows) == [0.3, 1]


def scored(project, *arguments):
    return json.loads(project.tsr("evaluate", *arguments, "--json", before=NO_PAGE).out)


@pytest.mark.slow
def test_every_command_follows_a_runs_classes(trained):
    whole = trained.newest
    trained.tsr("train", *TINY, "data.classes=stop,yield,2", "data.fraction=0.5")
    run = trained.newest
    assert Classifier.from_bytes(weights(run)).class_names == (CLASS_NAMES[2], "Yield", "Stop")
    listed = list(csv.DictReader(run.read("images.csv").decode().splitlines()))
    assert {row["class_id"] for row in listed} == {"0", "1", "2"}
    for split in ("train", "val", "test"):
        scores = scored(trained, run.id, "--split", split)
        assert scores["images"] == sum(row["split"] == split for row in listed)
        assert scores["accuracy"] == pytest.approx(run.record.metrics[f"{split}_acc"])
    tests = run.record.metrics["test_images"]
    assert scored(trained, whole.id, "data.classes=2,13,14")["images"] == tests
    assert scored(trained, run.id, "data.classes=13,14")["images"] == tests * 2 / 3
    trained.tsr("export", run.id, "--out", "part.safetensors")
    assert scored(trained, "--model", "part.safetensors", *TINY[:3])["images"] == tests
    save(picture(0), trained.folder / "photo.png")
    assert "Stop" in trained.tsr("predict", "photo.png", "--run", run.id, "--json").out

    trained.tsr("reproduce", run.id)
    assert weights(trained.newest) == weights(run)
    trained.tsr("extend", run.id, "trainer.max_epochs=3")
    assert trained.newest.read("images.csv") == run.read("images.csv")
    trained.tsr("train", *TINY, f"init_from={run.id}")
    assert trained.newest.record.metrics["val_images"] == whole.record.metrics["val_images"]
    assert "Stop" in trained.refuses("train", *TINY, "data.classes=stpo,yield")
    assert "at least two classes" in trained.refuses("train", *TINY, "data.classes=stop")


@pytest.mark.slow
def test_a_run_keeps_its_classes_when_a_new_one_shifts_the_ids(trained):
    root = write_class_folders(trained.folder / "signs", "bcd", 10)
    trained.tsr("train", *SHORT, "data.root=signs", "data.classes=1,2", "data.fraction=0.5")
    run = trained.newest
    for number in range(5):
        save(picture(77, number), root / f"a/{number}.png")
    assert scored(trained, run.id)["images"] == run.record.metrics["val_images"]
    trained.tsr("reproduce", run.id)
    assert weights(trained.newest) == weights(run)


def test_a_number_among_the_names_is_given_as_the_reason_that_ids_do_not_count():
    with pytest.raises(InputError, match="A class is named 7, so a number means a name"):
        class_ids([1], ["7", "stop", "yield"])
