"""The pages and files of explore and evaluate."""

import csv
import io
import json
import os
import shutil
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from browsing import HOSTILE, open_offline
from cli import TINY
from matplotlib.figure import Figure
from matplotlib.text import Text
from samples import picture, save, write_class_folders
from training import train

from tsr.analysis import robustness
from tsr.analysis.distinct import one_per_sign
from tsr.analysis.evaluation import Evaluation
from tsr.analysis.mistakes import mistakes_csv, select
from tsr.data.drawn.synthetic import draw_splits
from tsr.data.signset import SignSet, origins_of
from tsr.data.sources import synthetic
from tsr.figures import fonts
from tsr.figures.evaluation import _recall_by_size
from tsr.figures.looks import Looks
from tsr.figures.mistakes import add_mistakes
from tsr.figures.page import Page
from tsr.figures.style import class_label, to_png, wrap
from tsr.files import write_files
from tsr.inference.predictions import Predictions
from tsr.inference.saliency import Saliency

NAMES = ("止まれ", "منعطف خطير 50", "आगे मोड़ है", "=cmd")


def table(content):
    return list(csv.DictReader(io.StringIO(content.decode())))


@pytest.mark.slow
def test_explore_and_evaluate_on_a_users_own_signs(trained, browser):
    root = trained.folder / "signs"
    write_class_folders(root / "train", HOSTILE)
    write_class_folders(root / "test", HOSTILE, 2)
    shutil.copy(root / "train/止まれ/2-1.png", root / "test/止まれ/copy.png")
    data = ("data=folder", "data.root=signs")
    trained.tsr("explore", *data, "--out", "signs/train/data")
    text = open_offline(browser, trained.folder / "signs/train/data/index.html")
    assert HOSTILE[0] in text and "another split: 1." in text
    pictures = {path.stem for path in (root / "train/data").glob("*.png")}
    assert {"balanced", "preprocessing", "augmentation", "duplicates", "classes_val", "class_histograms"} <= pictures
    assert "止まれ #2" in text
    assert "the model does not" in trained.refuses("evaluate", "latest", *data)
    trained.tsr("train", *data, "trainer.max_epochs=1", "trainer.threads=1", "name=signs")
    for name in ("photos_01.png", "mine.png"):
        trained.newest.save(f"evaluation/test/{name}", b"")
    scores = json.loads(trained.tsr("evaluate", "signs", "--json").out)
    run = trained.newest
    assert run.has("evaluation/test/mine.png") and not run.has("evaluation/test/photos_01.png")
    assert "data" not in [c["name"] for c in scores["per_class"]]
    assert scores["accuracy"] == run.record.metrics["test_acc"] == run.record.metrics["evaluation/test/accuracy"]
    assert scores["macro_f1"] == run.record.metrics["test_f1"] == run.record.metrics["evaluation/test/macro_f1"]
    assert {levels[0]["accuracy"] for levels in scores["robustness"].values()} == {scores["accuracy"]}
    text = open_offline(browser, run.folder / "evaluation/test/index.html")
    assert HOSTILE[0] in text and "near-copies of learnt ones" in text and "as far as the pictures tell" in text
    assert b"'=cmd" in run.read("evaluation/test/per_class.csv")
    mistakes = table(run.read("evaluation/test/mistakes.csv"))
    assert len(mistakes) == round(7 * (1 - scores["accuracy"])) > 0
    assert all((root / row["file"]).parent == root / "test" / row["label"].lstrip("'") for row in mistakes)
    assert [row["split"] for row in table(run.read("evaluation/test/suspect_labels.csv"))] == ["test"] * 7


@pytest.mark.slow
def test_evaluate_matches_other_data_by_class_name_or_id(trained):
    write_class_folders(trained.folder / "photos", ["stop", "13", "-1"], 3)
    scores = json.loads(trained.tsr("evaluate", "latest", "data=folder", "data.root=photos", "--json").out)
    assert {c["name"]: c["images"] for c in scores["per_class"] if c["images"]} == {"Yield": 3, "Stop": 3}
    assert "belongs to the trained model" in trained.refuses("evaluate", "latest", "model=gray_net")


def made_up(answers, names=NAMES):
    """Two signs of three frames in each class. The later an image, the more confident its answer."""
    images, labels = np.zeros((24, 8, 8, 3), np.uint8), np.arange(24) // 6
    files = [f"{names[label]}/{row}.png" for row, label in enumerate(labels)]
    signs = SignSet(images, labels, np.arange(24) // 3, names, origins_of(images, files))
    probabilities = np.eye(4)[[answers.get(row, label) for row, label in enumerate(labels)]]
    probabilities *= np.linspace(0.5, 0.96, 24)[:, None]
    return Evaluation(Predictions(probabilities, labels, names), images, None, []), signs


def test_the_worst_classes_lead_with_one_frame_of_each_sign(tmp_path, browser):
    evaluation, signs = made_up({0: 3, 6: 0, 7: 0, 8: 2, 9: 0, 12: 1, 13: 1})
    selection, page = select(evaluation, signs), Page("Title")
    assert selection.rows == [8, 9, 13, 0]
    add_mistakes(page, evaluation, signs, selection, Looks(signs.images[:4], Saliency(np.ones((4, 8, 8)))))
    write_files(tmp_path, page.files("index.html"))
    text = open_offline(browser, tmp_path / "index.html").translate({0x2068: None, 0x2069: None})
    parts = [f"{NAMES[1]} #1: 4 of 6 wrong", f"{NAMES[0]} #0 (3×), {NAMES[2]} #2 (1×)", f"Taken for {NAMES[2]} #2, 66%"]
    parts += [f"{NAMES[1]}/8.png", "3 wrong frames", f"{NAMES[2]} #2: 2 of 6 wrong", f"{NAMES[0]} #0: 1 of 6 wrong"]
    assert sorted(parts, key=text.index) == parts and text.count("looked at") == 4
    assert (tmp_path / "mistakes.png").exists()


def test_the_list_of_mistakes_holds_text_that_stays_text():
    evaluation, signs = made_up({0: 3, 23: 0})
    signs.origins["file"][0] = os.fsdecode(b"caf\xe9.png")
    assert [list(row.values())[:4] for row in table(mistakes_csv(evaluation, signs))] == [
        ["'=cmd/23.png", "'=cmd", "止まれ", "0.96"],
        ["caf\\udce9.png", "止まれ", "'=cmd", "0.5"],
    ]
    assert mistakes_csv(*made_up({})).startswith(b"file,label,prediction,confidence,")


def test_without_tracks_the_frames_of_a_sign_are_known_by_their_looks():
    scenes = draw_splits(32, 1, 1, 0, False).train.images[:3]
    images = np.stack([np.roll(scene, shift, 1) for shift in (0, 1, -1) for scene in scenes])
    signs = SignSet(images, np.zeros(9, int), np.full(9, -1), ("a",))
    for tracks in (signs.tracks, np.arange(9)):
        assert one_per_sign(replace(signs, tracks=tracks), np.array([2, 3, 0, 1, 4, 6]), 8) == [(3, 3), (1, 2), (2, 1)]
    split = replace(signs, tracks=np.array([0, 1, 2, 0, 3, 4, 5, 6, 7]))
    assert one_per_sign(split, np.arange(9), 8, guessed=True) == [(0, 3), (1, 3), (2, 3)]


def test_a_mistake_says_when_the_set_has_no_example_of_the_answer():
    evaluation, signs = made_up({0: 3})
    predictions = Predictions(evaluation.predictions.probabilities[:6], signs.labels[:6], NAMES)
    evaluation, signs, page = replace(evaluation, predictions=predictions), signs[:6], Page("Title")
    add_mistakes(page, evaluation, signs, select(evaluation, signs), Looks(signs.images[:1], Saliency(None)))
    assert "no image of =cmd #3" in page.files("index.html")["index.html"]


def test_the_ids_of_classes_with_one_size_and_recall_stay_apart():
    evaluation = replace(made_up({0: 3, 6: 0, 12: 0})[0], training_counts=np.full(4, 9))
    to_png(figure := _recall_by_size(evaluation))
    boxes = {text.get_text(): Text.get_window_extent(text) for text in figure.axes[0].texts}
    assert list(boxes) == ["0", "1", "2"] and not any(a.overlaps(b) for a, b in combinations(boxes.values(), 2))


@pytest.fixture
def installed(monkeypatch):
    """Stands for the machine's fonts, of which there are none to begin with."""
    monkeypatch.setattr(fonts, "_installed", (paths := []).copy)
    fonts._family.cache_clear()
    yield paths
    fonts._family.cache_clear()


@pytest.mark.filterwarnings("error:Glyph")
def test_a_picture_shows_a_number_for_a_name_that_no_font_has(installed):
    names = (*NAMES, "Προσοχή")
    axes = Figure().subplots()
    axes.barh(["root=止まれ", "b"], [1, 2])
    axes.set_title("止まれ.png")
    to_png(axes.figure)
    assert [axes.get_title(), axes.get_yticklabels()[0].get_text()] == ["….png", "root=…"]
    arabic = f"1 \N{LEFT-TO-RIGHT MARK}{NAMES[1]}"  # matplotlib's own font has these letters
    assert [class_label(n, names) for n in range(5)] == ["class 0", arabic, "class 2", "3 =cmd", "4 Προσοχή"]


@pytest.mark.filterwarnings("error:Glyph")
def test_a_picture_uses_an_installed_font_that_has_the_letters(installed):
    installed += [__file__, fonts.font_manager.findfont("STIXGeneral")]
    axes, name = Figure().subplots(), "\N{HIRAGANA LETTER NO}"
    axes.set_title(class_label(0, (name,)))
    to_png(axes.figure)
    assert axes.get_title() == f"0 {name}"


def test_a_line_does_not_break_between_a_letter_and_its_marks():
    assert wrap("ทางโค้งขวา", 5, 3) == "ทางโค้\nงขวา"


def test_a_model_that_views_its_feature_maps_trains_and_loads(trained):
    trained.write("mine/model/flat.yaml", "_target_: flat.Flat")
    trained.write(
        "mine/flat.py",
        """
        from torch import nn

        class Flat(nn.Sequential):
            def __init__(self, channels: int, classes: int):
                super().__init__(nn.Conv2d(channels, 4, 8, 8), nn.Linear(64, classes))

            def forward(self, x):
                return self[1](self[0](x).view(-1, 64))
        """,
    )
    train = ("train", *TINY, "-cd", "mine", "model=flat", "trainer.max_epochs=1")
    assert "set trainer.memory_format=contiguous" in trained.refuses(*train, "trainer.memory_format=channels_last")
    trained.tsr(*train)
    assert b"memory_format: contiguous" in trained.newest.read("config.yaml")
    save(picture(0), trained.folder / "a.png")
    trained.tsr("predict", "a.png", "--whole", "--run", "latest", "-cd", "mine")


def test_a_costly_network_is_distorted_on_fewer_images(monkeypatch):
    classifier, signs = train("trainer.max_epochs=1").module.model, synthetic(tracks=4, frames=1).train
    cost = sum(layer.multiply_adds for layer in classifier.layers())
    for allowed, expected in ((10**6, len(signs)), (120, 120), (1, 100)):
        monkeypatch.setattr(robustness, "MULTIPLY_ADDS", allowed * cost)
        assert {result.images for result in robustness.robustness(classifier, signs)} == {expected}
