"""tsr predict, tsr.load, and evaluation on photos, with the shipped model unless a test says otherwise."""

import json
import subprocess
import sys
from random import Random

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import tsr
from tsr.analysis.photos import PhotoResult, PhotoScores
from tsr.data.drawn.backgrounds import draw_background
from tsr.data.drawn.drawings import BLACK, RED, WHITE, Pen, draw_sign
from tsr.errors import InputError
from tsr.inference.calibration import best_temperature
from tsr.inference.recogniser import SHIPPED

STOP_BOX = (400, 60, 560, 220)


def street(sign=None, box=STOP_BOX, seed=10**6, degrees=0):
    """The seeds lie beyond those of the training backgrounds."""
    scene = Image.fromarray(draw_background(Random(seed))).resize((640, 480), Image.Resampling.BICUBIC)
    if sign:
        sign = sign.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
        sign = sign.crop(sign.getbbox()).resize((box[2] - box[0], box[3] - box[1]))
        scene.paste(sign, box[:2], sign)
    return scene


def limit(number):
    pen = Pen()
    pen.disc(50, 50, 48, RED)
    pen.disc(50, 50, 37, WHITE)
    pen.text(number, 46, BLACK)
    return pen.image


def near(found, box):
    return found is not None and np.abs(np.subtract(found, box)).max() < 0.15 * max(box[2] - box[0], box[3] - box[1])


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.fixture(scope="module")
def model():
    return tsr.load()


def test_small_tilted_and_squeezed_signs_are_found(model):
    random, right = Random(0), 0
    for label in range(43):
        high = random.choice((80, 120, 300))
        wide, left, top = int(high * random.uniform(0.7, 1.1)), random.randrange(300), random.randrange(480 - high)
        box = left, top, left + wide, top + high
        result = model.predict(street(draw_sign(label), box, 10**6 + label, random.uniform(-15, 15)))
        right += result.top[0].class_id == label and not result.unknown and near(result.box, box)
    assert right >= 40


def test_no_sign_and_a_strange_sign_are_unknown(model):
    empty = model.predict([street(seed=10**6 + seed) for seed in range(20)] + [Image.new("RGB", (1, 1), "white")])
    assert sum(result.unknown for result in empty) >= 20 and empty[-1].box is None
    forty, fifty = model.predict([street(limit("40")), street(limit("50"))])
    assert forty.unknown and near(forty.box, STOP_BOX) and len(forty.top) == 5
    assert not fifty.unknown and fifty.top[0].name == "Speed limit (50km/h)"


def test_photos_as_people_have_them(empty):
    photo, folder = street(draw_sign(14)), empty.folder / "photos"
    (folder / "more").mkdir(parents=True)
    for name, image in {"a.JPG": photo, "b.webp": photo, "more/c.jpg": photo.convert("CMYK")}.items():
        image.save(folder / name)
    photo.save(folder / "png.jpg", "PNG")
    photo.quantize().save(folder / "palette.gif")
    photo.convert("L").save(folder / "gray.png")
    Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 257).save(folder / "16-bit.png")
    exif = Image.Exif()
    exif[274] = 6
    for suffix in ("jpg", "png", "tif", "webp"):
        photo.rotate(90, expand=True).save(folder / f"turned.{suffix}", exif=exif)
    clip_art = Image.new("RGBA", photo.size)
    clip_art.paste(draw_sign(14).resize((160, 160)), STOP_BOX[:2])
    clip_art.save(folder / "clip art.png")
    photo.resize((8320, 6240), Image.Resampling.NEAREST).save(folder / "zz-large.jpg")
    *small, large = lines(empty.tsr("predict", "photos", "--json", "--top", "2"))
    assert len(small) == 12 and list(large) == ["file", "top", "box", "unknown"]
    for line in [*small, large | {"box": np.divide(large["box"], 13)}]:
        assert [guess["name"] for guess in line["top"]][:-1] == ["Stop"], line
        assert near(line["box"], STOP_BOX) and not line["unknown"], line


def test_each_bad_file_gets_its_own_error_and_the_rest_go_on(empty):
    street(draw_sign(14)).save(empty.folder / "good.jpg")
    (empty.folder / "cut.jpg").write_bytes((empty.folder / "good.jpg").read_bytes()[:3000])
    empty.write("text.png", "no picture")
    empty.write("huge.ppm", "P6 13000 13000 255\n")
    empty.write("huger.ppm", "P6 90000 90000 255\n")
    (empty.folder / "nothing").mkdir()
    causes = {"cut.jpg": "truncated", "text.png": "not an image", "huge.ppm": "limit", "huger.ppm": "limit"}
    causes |= {"absent.jpg": "No such file", "nothing": "without images"}
    *bad, good = lines(empty.tsr("predict", *causes, "good.jpg", "--json", status=2))
    assert [(line["file"], cause in line["error"]) for line, cause in zip(bad, causes.values(), strict=True)] == [
        (file, True) for file in causes
    ]
    assert good["top"][0]["class_id"] == 14
    result = empty.tsr("predict", "text.png", "good.jpg", status=2)
    assert result.err.startswith("error: cannot read text.png") and result.out.startswith("good.jpg: Stop")


def test_out_writes_a_picture_for_each_photo_and_overwrites_none(empty):
    for name in ("a/x.png", "b/x.png", "a/x.tsr.png"):
        (empty.folder / name).parent.mkdir(exist_ok=True)
        street(draw_sign(13)).save(empty.folder / name)
    before = (empty.folder / "a/x.tsr.png").read_bytes()
    empty.tsr("predict", "a", "b", "--out", "a")
    assert len(list((empty.folder / "a").iterdir())) == 5 and (empty.folder / "a/x.tsr.png").read_bytes() == before


def test_the_finder_stands_in_front_of_a_runs_classifier(trained):
    street(draw_sign(14)).save(trained.folder / "stop.png")
    (by_run,) = lines(trained.tsr("predict", "stop.png", "--run", "latest", "--json"))
    assert near(by_run["box"], STOP_BOX)
    trained.tsr("export", "latest", "--out", "mine.safetensors")
    assert lines(trained.tsr("predict", "stop.png", "--model", "mine.safetensors", "--json")) == [by_run]
    (whole,) = lines(trained.tsr("predict", "stop.png", "--run", "latest", "--json", "--whole"))
    assert whole["box"] is None and whole["top"] != by_run["top"]
    assert "not a tsr model" in trained.refuses("predict", "stop.png", "--model", "stop.png")


def test_evaluate_scores_and_draws_labelled_photos(empty):
    (empty.folder / "photos").mkdir()
    for name, sign in {"stop": draw_sign(14), "yield": draw_sign(13), "forty": limit("40")}.items():
        street(sign).save(empty.folder / f"photos/{name}.jpg")
    empty.write("photos/labels.csv", "file,class_id\nstop.jpg,14\nyield.jpg,12\nforty.jpg,-1\n")
    scores = json.loads(empty.tsr("evaluate", "data=folder", "data.root=photos", "--json", "--out", "out").out)
    counts = {"known": 2, "first_choice_right": 1, "wrongly_unknown": 0, "others": 1, "others_unknown": 1}
    assert scores["photos"] == counts | {"named_right": 1, "named_wrong": 1} and scores["accuracy"] == 0.5
    assert (empty.folder / "out/photos_01.png").exists() and not (empty.folder / "mlruns").exists()
    _, mistake = (empty.folder / "out/mistakes.csv").read_text().splitlines()
    assert mistake.startswith("yield.jpg,Priority road,Yield,")
    assert "Truth: Priority road #12" in (empty.folder / "out/index.html").read_text()


def test_a_known_sign_that_is_answered_unknown_is_not_counted_as_right(model):
    stop, forty = model.predict([street(draw_sign(14)), street(limit("40"))])
    answers = [(14, stop), (13, stop), (forty.top[0].class_id, forty), (-1, forty)]
    scores = PhotoScores([PhotoResult("a.jpg", truth, recognition, None) for truth, recognition in answers])
    assert scores.summary()["first_choice_right"] == 2
    assert scores.headline() == {
        "named right": "1 of 3",
        "named wrong": "1 of 3",
        "wrongly called unknown": "1 of 3",
        "other signs called unknown": "1 of 1",
    }


def test_evaluate_counts_an_unknown_photo_as_a_mistake(empty, model):
    (empty.folder / "photos").mkdir()
    for frame in "01":
        street(limit("40")).save(empty.folder / f"photos/00007_0000{frame}.png")
    first = model.predict(empty.folder / "photos/00007_00000.png").top[0].class_id
    empty.write("photos/labels.csv", f"file,class_id\n00007_00000.png,{first}\n00007_00001.png,{first}\n")
    result = empty.tsr("evaluate", "data=folder", "data.root=photos", "--json", "--out", "photos")
    scores, page = json.loads(result.out), (empty.folder / "photos/index.html").read_text()
    assert scores["photos"]["first_choice_right"] == 2 and scores["accuracy"] == 0
    assert all("for 2 of the 2" in text and "right for 100.0%" in text for text in (result.err, page))
    assert f"likeliest class was {model.class_names[first]} #{first} (2×)" in page
    assert "2 wrong frames of this sign" in page
    assert scores["per_class"][first]["recall"] == 0


def test_python_takes_paths_images_and_arrays_alike(model, tmp_path):
    photo = street(draw_sign(17))
    photo.save(tmp_path / "a.png")
    forms = [tmp_path / "a.png", str(tmp_path / "a.png"), photo, np.asarray(photo), (tmp_path / "a.png").read_bytes()]
    results = [*model.predict(forms), *map(model.predict, forms), *model.predict(np.stack([photo, photo]))]
    assert [result.to_dict() for result in results] == [results[0].to_dict()] * 12
    assert results[0].top[0].class_id == 17 and model.predict([]) == []
    with pytest.raises(InputError, match="uint8"):
        model.predict(np.asarray(photo) / 255)


@pytest.mark.slow
def test_loading_imports_none_of_the_training_stack():
    program = "import sys, numpy, tsr; tsr.load().predict(numpy.zeros((9, 9, 3), 'uint8')); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in loaded and not {"pytorch_lightning", "hydra", "mlflow", "albumentations"} & set(loaded)
    assert SHIPPED.stat().st_size < 4_000_000


def test_a_model_file_cannot_name_code(tmp_path):
    blueprint = {"format": 1, "preprocessing": {}, "scaling": "unit", "size": 32, "class_names": ["a", "b"]}
    blueprint["model"] = {"_target_": "os.mkdir", "path": str(tmp_path / "made")}
    safetensors.torch.save_file({}, tmp_path / "bad", {"tsr": json.dumps(blueprint)})
    with pytest.raises(InputError, match="not a model that tsr knows"):
        tsr.load(tmp_path / "bad")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("temperature", [0.5, 1, 2.5])
def test_calibration_recovers_a_known_temperature(temperature):
    logits = 2 * torch.randn(5000, 10, generator=torch.manual_seed(0))
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert best_temperature(temperature * logits, labels) == pytest.approx(temperature, rel=0.07)
