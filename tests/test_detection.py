"""Detection as a task: what it learns from, how it is scored, and the commands around it."""

import csv
import json

import numpy as np
import pytest
import torch
from cli import weights
from PIL import Image, ImageDraw

import tsr
from tsr.analysis.detections import Answers, Detections, by_category, by_size
from tsr.analysis.scene_mistakes import mistakes_of
from tsr.data.drawn.drawings import BLUE, WHITE, Pen, draw_sign
from tsr.data.drawn.roads import draw_scene
from tsr.data.scenes import IGNORED, Scene
from tsr.inference.classifier import Classifier
from tsr.inference.detection import Found
from tsr.models.finder import Finder
from tsr.signs import OUT_OF_CLASS
from tsr.tasks.detection.looks import FalseBoxes, cutouts_to_name
from tsr.tasks.detection.scenery import Scenery, in_range
from tsr.tasks.detection.tiles import BOXES, EMPTY, cut_tiles
from tsr.tasks.detection.unlabelled import with_unlabelled
from tsr.transforms.boxes import cut_out, into_view, out_of_view, overlaps, scaled
from tsr.transforms.scaling import resized, to_pixels

SMALL = ("experiment=detection", "data=synthetic", "data.tracks=6", "data.frames=2", "data.val_share=0.3")
SMALL += ("data.batch_size=8", "trainer.max_epochs=2", "trainer.limit_train_batches=3", "trainer.threads=1")


def scene_of(boxes, labels, pixels=None):
    return Scene(lambda: pixels, np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, np.int64))


def found(*signs):
    """Each is a box, a class id and a score."""
    boxes, ids, scores = zip(*signs, strict=True) if signs else ((), (), ())
    scores = torch.tensor(scores, dtype=torch.float32)
    return Found(torch.tensor(boxes).float().view(-1, 4), torch.tensor(ids, dtype=torch.int64), scores, scores)


def square(left, side=30):
    return [left, 0, left + side, side]


def two_tone_scene(seed):
    """On black, a sign that is red on its left and blue on its right."""
    random = np.random.default_rng(seed)
    (width, height), (wide, high) = random.integers(130, 900, 2), random.integers(24, 60) + random.integers(0, 20, 2)
    x, y, pixels = random.integers(width - wide), random.integers(height - high), np.zeros((height, width, 3), np.uint8)
    pixels[y : y + high, x : x + wide // 2, 0] = pixels[y : y + high, x + wide // 2 : x + wide, 2] = 255
    return scene_of([x, y, x + wide, y + high], [seed % 3], pixels)


def test_boxes_follow_their_signs_and_no_sign_is_named_in_a_mirror():
    torch.manual_seed(0)
    tiles = cut_tiles([two_tone_scene(seed) for seed in range(4)], 160)
    rows = np.flatnonzero(tiles.labels[:, 0] >= 0)[::2]
    batch = to_pixels(torch.from_numpy(tiles.images[rows])), *(torch.from_numpy(part[rows]) for part in tiles[1:])
    views = Scenery(128, torch.nn.Identity(), None)(*batch)
    whole = (views.boxes[:, 0].amin(1) > 8) & (views.boxes[:, 0].amax(1) < 120)
    whole &= in_range(views.boxes, views.labels, 128, 16)[:, 0] >= 0
    assert whole.sum() > 15 and 0.2 < views.mirrored[whole].float().mean() < 0.8
    lit = (views.pixels.sum(1, keepdim=True) > 60).float()
    inner, outer = (cut_out(lit, scaled(views.boxes[:, :1], factor), 16)[whole, 0] for factor in (0.8, 2))
    assert inner.mean((1, 2)).min() > 0.95 and outer.mean((1, 2)).median() == pytest.approx(0.25, abs=0.03)
    false = FalseBoxes(torch.tensor([[0.0, 0, 9, 9]]).expand(len(rows), 4), torch.rand(len(rows)))
    pixels, labels = cutouts_to_name(views, false, 16, 0, other=3)
    signs = pixels[labels < 3]
    assert len(signs) == 3 * (labels == 3).sum() > 9
    assert (signs[:, 0, :, :8].sum((1, 2)) > signs[:, 0, :, 8:].sum((1, 2))).all()


def test_no_sign_of_a_crowded_tile_becomes_background():
    boxes = [[x, y, x + 14, y + 14] for x in range(0, 160, 20) for y in range(0, 160, 20)]
    tiles = cut_tiles([scene_of(boxes, [0] * len(boxes), np.zeros((160, 160, 3), np.uint8))], 160)
    row = next(row for row in range(len(tiles.labels))[::-1] if tiles.boxes[row].max() == 154)
    assert tiles.labels[row].tolist() == [0] * (BOXES - 1) + [IGNORED]
    assert tiles.boxes[row, -1].tolist() == [0, 0, 154, 154]


def test_signs_beyond_the_detectors_range_are_ignored_and_far_larger_ones_are_background():
    boxes = torch.tensor([[square(5), square(5, 8), square(115), [-20, -20, 150, 150], [-200, -200, 300, 300]]])
    assert in_range(boxes.float(), torch.full((1, 5), 7), 128, 12).tolist() == [[7, IGNORED, IGNORED, IGNORED, EMPTY]]


def test_an_ignored_region_teaches_nothing():
    finder, pixels, boxes = Finder((4, 4, 4), 32, True), torch.zeros(1, 3, 32, 32), torch.tensor([[[0.0, 0, 12, 32]]])
    logits, nothing = torch.zeros(1, 64, requires_grad=True), torch.tensor([[False]])
    finder.loss(pixels, (logits, torch.ones(1, 64, 4)), boxes, nothing, ~nothing).backward()
    assert (logits.grad.view(8, 8) != 0).tolist() == [[False] * 3 + [True] * 5] * 8


def test_unlabelled_signs_are_ignored_unless_the_set_never_labels_their_kind():
    scenes = [scene_of([square(0)], [0])] * 6
    signs = found(
        (square(1), 14, 0.9), (square(100), 14, 0.9), (square(200), 17, 0.9), (square(300), -1, 0.9),
        (square(400), 17, 0.3),
    )  # fmt: skip
    marked = with_unlabelled(scenes, [signs] * 6, sure=0.5)[0]
    assert marked.labels.tolist() == [0, IGNORED, OUT_OF_CLASS, IGNORED, EMPTY]
    assert marked.boxes[:, 0].tolist() == [0, 100, 200, 300, 400]


def test_a_view_and_its_inverse_agree():
    boxes = torch.rand(50, 4, generator=torch.manual_seed(0)) * 50 + torch.tensor([0, 0, 60, 60])
    assert torch.allclose(out_of_view(into_view(boxes, boxes.roll(1, 0), 64), boxes.roll(1, 0), 64), boxes, atol=1e-3)
    assert into_view(boxes, boxes, 64)[7].tolist() == pytest.approx([0, 0, 64, 64], abs=1e-3)


@pytest.mark.parametrize("size", [(40, 61), (41, 62), (64, 100), (200, 333)])
def test_the_fast_resizing_equals_the_exported_one(size):
    pixels = to_pixels(torch.randint(256, (1, 81, 123, 3), generator=torch.manual_seed(0)))
    assert torch.allclose(
        resized(pixels, size), torch.nn.functional.interpolate(pixels, size, mode="bilinear"), atol=0.02
    )


def test_scores_are_those_worked_out_by_hand():
    scene = scene_of([square(0), square(100), square(200, 60), square(300), square(400)], [1, 1, 38, 18, IGNORED])
    signs = found(
        (square(0), 1, 0.9), (square(1), 1, 0.8), (square(100), 1, 0.7), (square(200, 60), 33, 0.6),
        (square(400), 1, 0.95), (square(500), -1, 0.9), (square(308), 18, 0.2),
    )  # fmt: skip
    detections = Detections([scene], [Answers.of(signs, scene)], 43)
    assert detections.counts(0.35) == (4, 2, 2) and detections.counts(0.1) == (4, 3, 2)
    speed = (51 + 50 * 2 / 3) / 101  # the duplicate comes between its two signs
    assert detections.scores()["map50"] == detections.score("map50") == pytest.approx((speed + 0 + 1) / 3)
    assert detections.scores()["map"] == pytest.approx((speed + 0 + 0.2) / 3)  # the last overlaps by 0.58
    assert by_category(detections) == pytest.approx({"prohibitory": speed, "danger": 1, "mandatory": 1})
    assert [(size["signs"], size["map50"]) for size in by_size(detections)][2:] == [(1, 0), (0, None)]
    notes = [(m.kind, m.note) for m in mistakes_of(detections, [f"c{id}" for id in range(43)])]
    assert notes == [
        ("missed", "taken for c33"), ("missed", "found, with a low score"),
        ("false box", "the label there is c1"), ("false box", "the label there is c38"),
    ]  # fmt: skip
    assert Detections([scene], [Answers.of(found(), scene)], 43).scores()["map50"] == 0


def test_the_shipped_model_finds_signs_of_every_size():
    model, right = tsr.load(), []
    for seed, sides in enumerate([(20, 28), (20, 28), (30, 90), (100, 200), (220, 330)]):
        scene = draw_scene(1280, 720, 10**6 + seed, [14, 13, 38], sides)
        signs = model.detect(scene.pixels())
        answers = Answers.of(found(*((sign.box, sign.class_id, sign.score) for sign in signs)), scene)
        right.append((answers.matches >= 0).sum() == len(scene.labels) == len(signs))
    assert right == [True] * 5


def test_a_square_sign_outside_the_classes_is_found():
    road, pen = Image.fromarray(draw_scene(640, 360, 10**6, []).pixels()), Pen()
    pen.box(0, 0, 100, 100, BLUE)
    pen.text("P", 90, WHITE)
    road.paste(pen.image.resize((40, 40)), (500, 120))
    sign = tsr.load().detect(road)[0]
    assert sign.class_id == OUT_OF_CLASS and overlaps(torch.tensor(sign.box), torch.tensor([500, 120, 540, 160])) > 0.7


def test_predict_finds_a_small_sign_in_a_large_photo():
    photo = Image.fromarray(draw_scene(500, 375, 10**6, []).pixels()).resize((3000, 2250), Image.Resampling.BICUBIC)
    photo.paste(sign := draw_sign(14).resize((40, 40)), (2000, 900), sign)
    result = tsr.load().predict(photo)
    assert result.top[0].name == "Stop" and not result.unknown
    assert overlaps(torch.tensor(result.box), torch.tensor([2000, 900, 2040, 940])) > 0.7


@pytest.mark.slow
def test_a_run_is_reproduced_extended_and_evaluated(empty):
    said = empty.tsr("train", *SMALL).out
    run = empty.newest
    assert "val_map50" in said and "acc" not in said and run.record.metrics["test_map50"] > 0.7
    kept, shipped = Classifier.from_bytes(weights(run)), tsr.load().classifier
    assert all(map(torch.equal, kept.network.state_dict().values(), shipped.network.state_dict().values(), strict=True))
    assert kept.temperature == shipped.temperature and kept.fingerprint != shipped.fingerprint
    scores = json.loads(empty.tsr("evaluate", "latest", "--json", "--out", "out").out)
    assert scores["map50"] == pytest.approx(run.record.metrics["test_map50"], abs=1e-3)
    kinds = [row["kind"] for row in csv.DictReader((empty.folder / "out/mistakes.csv").read_text().splitlines())]
    assert (kinds.count("missed"), kinds.count("false box")) == (
        scores["signs"] - scores["found"],
        scores["false_boxes"],
    )
    assert all(
        (empty.folder / f"out/{name}.png").exists() for name in ("precision_recall", "ap_by_class", "ap_by_size")
    )
    assert "identical" in empty.tsr("reproduce", "latest").out
    empty.tsr("extend", run.id, "trainer.max_epochs=3")
    assert list(empty.newest.curve("epoch/val_map50")) == [1, 2, 3]
    empty.tsr("explore", *SMALL, "--out", "data")
    assert "with its box" in (empty.folder / "data/index.html").read_text()


@pytest.mark.slow
def test_a_diverged_run_says_so(empty):
    assert "not finite" in empty.tsr("train", *SMALL, "optimizer.adam_lr=1e30", status=1).err


@pytest.mark.slow
def test_a_search_is_ranked_tested_and_reported_by_map(empty):
    search = "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "optimizer.lr=interval(0.001,0.01)"
    assert "Ranked by val_map50" in empty.tsr("train", "-m", *SMALL, *search).out
    assert sorted(run.record.is_tested for run in empty.sweep()[1]) == [False, True]
    assert "val mAP50 %" in empty.tsr("report", "latest", "--out", "report").out
    assert "accuracy" not in (empty.folder / "report/report.md").read_text()
    assert "val mAP %" in empty.tsr("report", "latest", "--metric", "map").out


@pytest.mark.slow
def test_new_classes_are_learnt_from_a_yolo_folder(empty):
    random, colours = np.random.default_rng(0), {"lemon": "yellow", "plum": "purple"}
    empty.write("fruit/classes.txt", "\n".join(colours))
    for number in range(24):
        scene = draw_scene(256, 192, number, [])
        image, (x, y), side = Image.fromarray(scene.pixels()), random.integers(10, 130, 2), random.integers(24, 50)
        ImageDraw.Draw(image).ellipse((x, y, x + side, y + 0.7 * side), list(colours.values())[number % 2], "black", 2)
        place = f"{(x + side / 2) / 256} {(y + 0.35 * side) / 192} {side / 256} {0.7 * side / 192}"
        image.save(empty.write(f"fruit/{number}.txt", f"{number % 2} {place}\n").with_suffix(".png"))
    data = "data=boxes", "data.root=fruit", "data.val_share=0.25", "data.batch_size=32"
    empty.tsr("train", "experiment=detection", *data, "trainer.max_epochs=2", "trainer.threads=1")
    assert empty.newest.record.metrics["val_map50"] > 0.8
    signs = json.loads(empty.tsr("detect", "fruit/1.png", "--run", "latest", "--json").out)["signs"]
    assert [sign["name"] for sign in signs] == ["plum"]
    assert "none of the data's classes" in empty.refuses("evaluate", *data[:2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("trainer.monitor=val_acc", "not a validation metric of detection"),
        ("data.scenes=false", "experiment=detection"),
        ("detection.gtsdb_others=true", "this is other data"),
        ("balance=rotate", "balance=none"),
        ("detection.unlabeled=0.4", "detection.unlabelled"),
        ("detection.finder.widths=[8,8,8]", "detection.pretrained=false"),
    ],
)
def test_a_wrong_setting_is_named(empty, override, cause):
    assert cause in empty.refuses("train", *SMALL, override)
