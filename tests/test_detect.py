"""tsr detect and tsr.load().detect, with the shipped model, and what they draw."""

import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli import wait_until
from clips import cut_short, passing, write_clip
from PIL import Image

import tsr
from tsr.data.readers.tree import survey
from tsr.data.video import read_video
from tsr.errors import InputError
from tsr.figures.boxes import LabelledBox, draw_boxes


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def known(signs):
    return sorted(sign.name for sign in signs if sign.class_id >= 0)


@pytest.fixture
def trip(empty):
    write_clip(empty.folder / "trip/a.MOV", passing(6), rate=10, sound=1)
    Image.fromarray(passing(1)[0]).save(empty.folder / "trip/a.png")
    return empty


def test_a_folder_gives_json_and_drawings_that_are_never_taken_for_input(trip):
    trip.write("trip/notes.mp4", "no video")
    result = trip.tsr("detect", "trip", "--json", "--out", "trip", status=2)
    *frames, photo, error = lines(result)
    assert [(line["file"], line["frame"], line["time"]) for line in frames] == [
        ("trip/a.MOV", n, n / 10) for n in range(6)
    ]
    assert list(photo) == ["file", "signs"] and list(photo["signs"][0]) == ["box", "class_id", "name", "score"]
    assert error["file"] == "trip/notes.mp4" and "not a video" in error["error"]
    with (trip.folder / "trip/a.tsr.csv").open() as file:
        passed = {(int(row["track"]), row["name"]) for row in csv.DictReader(file)}
    assert passed == {(sign["track"], sign["name"]) for frame in frames for sign in frame["signs"]}
    assert sorted(name for _, name in passed if name != "unknown") == ["Stop", "Yield"] and "Yield" in result.err

    drawn = list(read_video(str(trip.folder / "trip/a.tsr.mp4")))
    assert [still.time for still in drawn] == [frame["time"] for frame in frames]
    for pixels in (drawn[0].pixels, np.asarray(Image.open(trip.folder / "trip/a.tsr.png"))):
        assert (np.abs(pixels - passing(1)[0].astype(int)).max(2) > 40).mean() > 0.03
    assert [file.name for file in survey(trip.folder / "trip").files] == ["a.MOV", "a.png", "notes.mp4"]
    (trip.folder / "trip/notes.mp4").unlink()
    assert [Path(file).name for file in tsr.load().detect(trip.folder / "trip")] == ["a.MOV", "a.png"]


def test_a_file_that_is_cut_short_is_listed_and_drawn_and_no_input_is_overwritten(empty):
    cut_short(write_clip(empty.folder / "a.mkv", passing(10), rate=10, codec="ffv1"))
    named = write_clip(empty.folder / "a.tsr.mp4", passing(1))
    before = named.read_bytes()
    result = empty.tsr("detect", "a.mkv", "a.tsr.mp4", "missing.mp4", "--out", ".", status=2)
    assert result.out.count("signs passed") == result.out.count("Stop") == 2 and "0:00.00" in result.out
    assert "error: cannot read all of a.mkv: it is cut short" in result.err and "No such file" in result.err
    assert "'a.mkv' is drawn in 'a-2.tsr.mp4'" in result.err
    assert named.read_bytes() == before and 4 <= len(list(read_video(str(empty.folder / "a-2.tsr.mp4")))) < 10


@pytest.mark.slow
def test_ctrl_c_leaves_no_file(empty):
    write_clip(empty.folder / "a.mp4", passing(1) * 2000, rate=1)
    command = empty.start("detect", "a.mp4", "--json", "--out", "out")
    wait_until(lambda: list(empty.folder.glob("out/.*")))
    os.kill(command.pid, signal.SIGINT)
    result = command.finish()
    assert result.status == 130 and lines(result) and not list((empty.folder / "out").iterdir())


def test_wrong_usage_says_what_to_do(trip):
    assert "from 0 to 1" in trip.refuses("detect", "trip", "--min-score", "nan")
    assert "--whole" in trip.refuses("detect", "trip", "--whole")
    assert "FILE.safetensors" in trip.refuses("detect", "trip", "--model", trip.write("a.onnx", "graph").name)
    assert "tsr detect" in trip.refuses("predict", "trip/a.MOV")


def test_python_gives_frames_and_passed_signs(trip):
    model = tsr.load()
    footage, photo = model.detect([trip.folder / "trip/a.MOV", trip.folder / "trip/a.png"])
    assert [(frame.frame, known(frame.signs)) for frame in footage] == [(n, ["Stop", "Yield"]) for n in range(6)]
    assert known(footage.passed) == known(photo) == ["Stop", "Yield"]

    damaged = model.detect(cut_short(write_clip(trip.folder / "b.mkv", passing(4), codec="ffv1")))
    with pytest.raises(InputError, match="cut short"):
        list(damaged)
    assert known(damaged.passed) == ["Stop", "Yield"]
    with pytest.raises(InputError, match="No such file"):
        model.detect("missing.mp4")
    with (trip.folder / "trip/a.png").open("rb") as file, pytest.raises(InputError, match="open file"):
        model.detect(file)


@pytest.mark.slow
def test_python_imports_only_what_it_needs(trip):
    program = """import sys, tsr
tsr.load().detect("trip/a.png")
assert "av" not in sys.modules
assert tsr.load().detect("trip/a.MOV").passed
assert not {"pytorch_lightning", "hydra", "mlflow", "matplotlib"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], cwd=trip.folder, check=True)


def test_labels_cover_no_sign_and_not_each_other():
    pixels, colours = np.zeros((300, 400, 3), np.uint8), [(255, 200, 50 * n) for n in range(5)]
    corners = [(200, 100), (200, 122), (200, 144), (0, 0), (384, 284)]
    boxes = [LabelledBox((x, y, x + 16, y + 16), "Стоп 90%", c) for (x, y), c in zip(corners, colours, strict=True)]
    drawn = draw_boxes(pixels, boxes)
    assert not pixels.any() and not any(drawn[y : y + 16, x : x + 16].any() for x, y in corners)
    areas = [(drawn == colour).all(2).sum() for colour in colours]
    assert min(areas) > max(600, 0.8 * max(areas))


@pytest.mark.parametrize("size", [(1, 1), (20, 30), (400, 8)])
def test_any_label_can_be_drawn_on_any_picture(size):
    boxes = [LabelledBox((0, 0, *size[::-1]), label) for label in ("止まれ" * 20, "قف\n\x1b", "x" * 200, " ")]
    assert draw_boxes(np.zeros((*size, 3), np.uint8), boxes).shape == (*size, 3)
