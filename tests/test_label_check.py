"""Finding wrong labels, among drawn signs of which some were given another class's."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from samples import save

from tsr.analysis import label_check
from tsr.analysis.label_check import check_labels
from tsr.data.drawn.synthetic import draw_splits
from tsr.data.signset import SignSet


@pytest.fixture(scope="module")
def signs():
    """Five classes, each with twelve tracks of three frames."""
    drawn = draw_splits(32, 12, 3, 0, False).train
    rows = np.flatnonzero((drawn.labels >= 12) & (drawn.labels < 17))
    return SignSet(drawn.images[rows], drawn.labels[rows] - 12, drawn.tracks[rows], tuple("abcde"))


def relabelled(signs, rows):
    labels = signs.labels.copy()
    labels[rows] = (labels[rows] + 1) % 5
    return replace(signs, labels=labels)


def test_wrong_labels_come_first_also_if_a_whole_track_has_them(signs):
    assert len(check_labels({"train": signs}).likely_wrong) == 0
    wrong = [0, 80, *np.flatnonzero(signs.tracks == signs.tracks[-1])]
    check = check_labels({"train": relabelled(signs, wrong)})
    assert sorted(check.likely_wrong) == wrong and (check.suggested[wrong] == signs.labels[wrong]).all()


def test_other_splits_help_to_judge_and_a_sample_of_them_is_enough(signs, monkeypatch):
    monkeypatch.setattr(label_check, "MAX_FITTED", 100)
    held = np.isin(signs.tracks, signs.tracks[::36])
    test = relabelled(signs[held], [4])
    assert check_labels({"test": test}, [signs[~held]]).likely_wrong.tolist() == [4]


def test_no_label_is_accused_without_evidence(signs):
    lone = (signs.labels != 0) | (signs.tracks == signs.tracks[0])
    check = check_labels({"train": signs[lone]})
    assert (check.unchecked, len(check.likely_wrong), sorted(check.ranked[-3:])) == (3, 0, [0, 1, 2])
    meaningless = replace(signs[::3], labels=np.random.default_rng(0).integers(2, size=60))
    check = check_labels({"train": meaningless})
    assert (check.margins > label_check.LIKELY).any() and len(check.likely_wrong) == 0
    assert not replace(check, margins=np.array([-1, -1, -1, -1, 1])).reliable
    for few in (signs[:1], signs[::36].with_images(np.zeros((5, 8, 8, 1), np.uint8))):
        assert len(check_labels({"test": few}).likely_wrong) == 0


@pytest.mark.slow
def test_one_command_finds_moved_files_in_training_and_in_validation(signs, trained):
    root = trained.folder / "signs"
    for row, (image, label) in enumerate(zip(signs.images, signs.labels, strict=True)):
        save(Image.fromarray(image), root / signs.class_names[label] / f"{row // 3:05}_{row % 3:05}.png")
    trained.tsr("train", "data=folder", "data.root=signs", "trainer.max_epochs=1", "trainer.threads=1")
    listed, moved = list(csv.DictReader(io.StringIO(trained.newest.read("images.csv").decode()))), set()
    for split in ("train", "val"):
        file = root / next(row["file"] for row in listed if row["split"] == split)
        file.rename(root / "c" / file.name)
        moved.add((f"c/{file.name}", split, "c", "a"))
    result = trained.tsr("evaluate", "latest", "--split", "train", "--out", "out")
    ranked = list(csv.DictReader((trained.folder / "out/suspect_labels.csv").read_text().splitlines()))
    assert {(row["file"], row["split"], row["label"], row["suggestion"]) for row in ranked[:2]} == moved
    assert [row["likely_wrong"] for row in ranked] == ["True"] * 2 + ["False"] * 178
    page = (trained.folder / "out/index.html").read_text()
    assert all(file in page and file in result.out for file, *_ in moved)
