import http.server
import pickle
import shutil
import threading
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from tsr.config.schema import DataConfig
from tsr.data import sources
from tsr.data.boxes.gtsdb import download_gtsdb
from tsr.data.checks import describe, doubts, faults
from tsr.data.drawn import roads
from tsr.data.drawn.roads import draw_scene
from tsr.data.images import fit
from tsr.data.near_copies.scenes import scene_pairs
from tsr.data.readers.download import Archive
from tsr.data.readers.folder import connected
from tsr.data.scenes import IGNORED, THUMBNAIL
from tsr.data.split import with_validation
from tsr.data.subset import with_classes
from tsr.errors import InputError
from tsr.runs.datasets import load_splits
from tsr.runs.image_list import as_listed, from_csv, to_csv
from tsr.signs import CLASS_NAMES, OUT_OF_CLASS
from tsr.tasks.detection import unlabelled

TRUTH = "00000.ppm;10;5;29;24;14\n00000.ppm;10;5;29;24;14\n00000.ppm;40;5;49;14;1\n00600.ppm;0;0;63;39;14\n"


def drawn(**settings):
    return load_splits(DataConfig(_target_="tsr.data.sources.synthetic", scenes=True, tracks=4, frames=2, **settings))


def write_scene(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(40, 64, 3), dtype=np.uint8)).save(path)


@pytest.fixture
def gtsdb(tmp_path):
    folder = tmp_path / "gtsdb" / "FullIJCNN2013"
    for seed, name in enumerate(["00000.ppm", "00001.png", "00600.JPG", "14/00000.ppm"]):
        write_scene(folder / name, seed)
    (folder / "gt.txt").write_text(TRUTH)
    return folder


def test_drawn_scenes_make_splits_that_hold_their_scenes():
    splits = drawn()
    assert [len(splits.train) + len(splits.val), len(splits.test)] == [8, 4]
    assert not list(faults(splits))
    whole = splits.everything()
    assert whole.class_counts.sum() == sum(len(scene.labels) for scene in whole.scenes) > 12
    for rows in (np.array([9, 2]), np.arange(12) == 5, slice(3, 5)):
        part = whole[rows]
        for thumbnail, scene in zip(part.images, pickle.loads(pickle.dumps(part.scenes)), strict=True):
            assert (scene.boxes.dtype, scene.labels.dtype) == (np.float32, np.int64)
            assert np.array_equal(thumbnail, fit(Image.fromarray(scene.pixels()), THUMBNAIL))
    assert drawn(size=64).fingerprint == splits.fingerprint != drawn(seed=1).fingerprint
    assert any("val_map50" in doubt for doubt in doubts(splits))


def test_a_drawn_box_is_exactly_its_sign(monkeypatch):
    monkeypatch.setattr(roads, "_face", lambda label: Image.new("RGBA", (200, 170), (255, 0, 255, 255)))
    scene = draw_scene(500, 300, seed=3, labels=[14, 1, 2])
    pixels, boxed = scene.pixels().astype(int), np.zeros((300, 500), bool)
    for left, top, right, bottom in scene.boxes.astype(int):
        assert 16 <= right - left <= 96
        boxed[top:bottom, left:right] = True
    assert scene.labels.tolist() == [14, 1, 2]
    assert np.array_equal(boxed, (pixels[..., 1] < 6) & (pixels[..., 0] > 150))


def test_folds_and_fractions_take_whole_scenes():
    folds = [drawn(fold=fold, folds=2).val.origins["file"].tolist() for fold in (0, 1)]
    assert sorted(folds[0] + folds[1]) == [f"train[{row}]" for row in range(8) if row != 5]  # the only empty one stays
    assert set(drawn(fraction=0.5).train.origins["file"]) < set(drawn().train.origins["file"])


def test_choosing_classes_keeps_every_scene_and_the_list_gives_them_again(gtsdb):
    source = sources.gtsdb(gtsdb, scenes=True)
    chosen = with_classes(source, ["stop"])
    assert chosen.train.class_names == ("Stop",)
    assert [scene.labels.tolist() for scene in chosen.train.scenes] == [[0, OUT_OF_CLASS], []]
    assert chosen.train.class_counts.tolist() == [1] and not list(faults(chosen))
    write_scene(gtsdb / "00002.ppm", 9)
    grown = sources.gtsdb(gtsdb, scenes=True)
    assert grown.fingerprint != source.fingerprint
    for splits, classes in ((source, None), (chosen, [14])):
        assert as_listed(grown, from_csv(to_csv(splits), "list"), classes).fingerprint == splits.fingerprint


def test_a_source_without_scenes_names_those_that_have_them():
    with pytest.raises(InputError, match=r"data=boxes.*data=gtsdb"):
        load_splits(DataConfig(_target_="tsr.data.sources.folder", root="signs", scenes=True))


def test_gtsdbs_unlabelled_signs_are_added_to_their_own_scenes(gtsdb, tmp_path, monkeypatch):
    listed = np.loadtxt(unlabelled.GTSDB_OTHERS, int, delimiter=",")
    assert listed[:, 0].max() < 600 and set(listed[:, 5]) == {OUT_OF_CLASS, IGNORED}
    (path := tmp_path / "others.csv").write_text("0,1,2,8,9,-1\n77,0,0,5,5,-2\n")
    monkeypatch.setattr(unlabelled, "GTSDB_OTHERS", path)
    first, second = unlabelled.with_gtsdb_others(sources.gtsdb(gtsdb, scenes=True).train).scenes
    assert (first.boxes[2:].tolist(), first.labels[2:].tolist()) == ([[1, 2, 8, 9]], [OUT_OF_CLASS])
    assert not len(second.boxes)


def test_gtsdb_is_read_from_a_folder_or_an_archive(gtsdb, tmp_path):
    splits = sources.gtsdb(gtsdb, scenes=True)
    assert splits.train.class_names == CLASS_NAMES
    assert [scene.boxes.tolist() for scene in splits.train.scenes] == [[[10, 5, 30, 25], [40, 5, 50, 15]], []]
    assert splits.test.scenes[0].boxes.tolist() == [[0, 0, 64, 40]]
    assert describe(splits)[1] == "train: 2 scenes, with 2 boxes, from scenes 00000 to 00599"
    shutil.make_archive(tmp_path / "zipped" / "FullIJCNN2013", "zip", gtsdb.parent)
    assert sources.gtsdb(tmp_path / "zipped", scenes=True).fingerprint == splits.fingerprint


@pytest.mark.parametrize("line", ["00000.ppm;40;5;49;15;1", "00000.ppm;40;5;49;14;2"])
def test_fingerprints_cover_boxes_and_labels(gtsdb, line):
    before = sources.gtsdb(gtsdb, scenes=True).train
    (gtsdb / "gt.txt").write_text(TRUTH.replace("00000.ppm;40;5;49;14;1", line))
    after = sources.gtsdb(gtsdb, scenes=True).train
    assert before.fingerprint != after.fingerprint and before.source_fingerprint != after.source_fingerprint


@pytest.mark.parametrize(("line", "fault"), [("1;1;9;9;43", "43 is no class"), ("90;1;99;9;1", "outside the image")])
def test_gtsdb_refuses_a_bad_line(gtsdb, line, fault):
    (gtsdb / "gt.txt").write_text(f"{TRUTH}00001.ppm;{line}\n")
    with pytest.raises(InputError, match=f"gt.txt, line 5: .*{fault}"):
        sources.gtsdb(gtsdb, scenes=True)


def test_signs_are_cut_out_exactly_or_with_a_margin(gtsdb):
    scene = np.asarray(Image.open(gtsdb / "00000.ppm"))
    for crop, size, expected in ((True, 20, scene[5:25, 10:30]), (False, 26, scene[2:28, 7:33])):
        train = sources.gtsdb(gtsdb, size, crop).train
        assert np.array_equal(train.images[train.labels == 14][0], expected)


def test_a_scenes_signs_stay_together_and_training_keeps_every_class(gtsdb):
    classes = [(0, 1), (0, 2), (0, 3), (1, 4), (2, 4), (3, 4), (4, 5), (4, 5), (4,), (4,)]
    lines = [f"{n:05}.ppm;{8 * c};5;{8 * c + 7};14;{c}\n" for n, shown in enumerate(classes) for c in shown]
    (gtsdb / "gt.txt").write_text("".join(lines))
    (gtsdb / "00001.png").unlink()
    for number in range(len(classes)):
        write_scene(gtsdb / f"{number:05}.ppm", number)
    source = sources.gtsdb(gtsdb)
    for seed in range(30):
        splits = with_validation(source, 0.5, None, 5, seed)
        train, val = ({name[:5] for name in part.origins["file"]} for part in (splits.train, splits.val))
        assert not train & val and splits.train.class_counts[:6].all()


def test_the_download_is_checked_by_size_and_content(gtsdb, tmp_path):
    path = tmp_path / "served" / "all.zip"
    shutil.make_archive(path.with_suffix(""), "zip", gtsdb.parent)
    content = path.read_bytes()
    archive = Archive("all.zip", len(content), holds="FullIJCNN2013/gt.txt")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        fetch = partial(download_gtsdb, tmp_path / "download", f"http://127.0.0.1:{server.server_port}/", archive)
        for wrong in (content[:-9], content[:3000] + bytes(50) + content[3050:]):
            path.write_bytes(wrong)
            with pytest.raises(InputError, match=r"wrong size or content.*copy of GTSDB"):
                fetch()
        path.write_bytes(content)
        assert sources.gtsdb(fetch()).fingerprint == sources.gtsdb(gtsdb).fingerprint
        server.shutdown()


def test_edited_copies_are_joined_and_similar_roads_are_not():
    plans = [draw_scene(192, 128, seed) for seed in range(24)]
    scenes = [Image.fromarray(plan.pixels()) for plan in plans]
    copies = [
        scenes[0].resize((100, 100)),
        ImageEnhance.Brightness(scenes[1]).enhance(1.3),
        ImageOps.mirror(scenes[2]),
        scenes[3].crop((10, 4, 186, 122)),
    ]
    thumbnails = np.stack([fit(image, THUMBNAIL) for image in scenes + copies])
    tracks = connected(scene_pairs(thumbnails, [set(plan.labels.tolist()) for plan in plans + plans[:4]]), 28)
    assert tracks.tolist() == [*range(24), 0, 1, 2, 3]
