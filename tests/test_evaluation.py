"""The pages and files of explore and evaluate."""

import json
import shutil

from browsing import HOSTILE, open_offline
from samples import write_class_folders


def test_explore_and_evaluate_on_a_users_own_signs(trained, browser):
    root = trained.folder / "signs"
    write_class_folders(root / "train", HOSTILE)
    write_class_folders(root / "test", HOSTILE, 2)
    shutil.copy(root / "train/止まれ/2-0.png", root / "test/止まれ/copy.png")
    data = ("data=folder", "data.root=signs")
    trained.tsr("explore", *data, "--out", "data")
    text = open_offline(browser, trained.folder / "data/index.html")
    assert HOSTILE[0] in text and "another split: 1." in text
    pictures = {path.stem for path in (trained.folder / "data").glob("*.png")}
    assert {"balanced", "preprocessing", "augmentation", "duplicates", "classes_val", "class_histograms"} <= pictures
    assert "the model does not" in trained.refuses("evaluate", "latest", *data)
    trained.tsr("train", *data, "trainer.max_epochs=1", "trainer.threads=1")
    scores = json.loads(trained.tsr("evaluate", "latest", "--json").out)
    run = trained.newest
    assert scores["accuracy"] == run.record.metrics["test_acc"] == run.record.metrics["evaluation/test/accuracy"]
    assert scores["macro_f1"] == run.record.metrics["test_f1"] == run.record.metrics["evaluation/test/macro_f1"]
    assert {levels[0]["accuracy"] for levels in scores["robustness"].values()} == {scores["accuracy"]}
    assert HOSTILE[0] in open_offline(browser, run.folder / "evaluation/test/index.html")
    assert b"'=cmd" in run.read("evaluation/test/per_class.csv")


def test_evaluate_matches_other_data_by_class_name_or_id(trained):
    write_class_folders(trained.folder / "photos", ["stop", "13", "-1"], 3)
    scores = json.loads(trained.tsr("evaluate", "latest", "data=folder", "data.root=photos", "--json").out)
    assert {c["name"]: c["images"] for c in scores["per_class"] if c["images"]} == {"Yield": 3, "Stop": 3}
    assert "belongs to the trained model" in trained.refuses("evaluate", "latest", "model=gray_net")
