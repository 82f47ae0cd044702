import json
import re
import shutil
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from tsr.data import sources
from tsr.data.checks import doubts
from tsr.data.drawn.roads import draw_scene
from tsr.data.scenes import IGNORED
from tsr.errors import InputError

WIDTH, HEIGHT = 80, 40
NAMES = ("stop", "yield")
BOX, LINE = [8, 10, 24, 30], "1 0.2 0.5 0.2 0.5\n"  # the same box, of a yield sign
HASH = "0123456789abcdef0123456789abcde"


def write(root, files):
    """None stands for an image of noise, which differs with its path."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            noise = np.random.default_rng(zlib.crc32(name.encode())).integers(256, size=(HEIGHT, WIDTH, 3))
            Image.fromarray(noise.astype(np.uint8)).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def voc(*signs, size=(WIDTH, HEIGHT), extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax>"
        f"<ymax>{y2}</ymax></bndbox></object>\n"
        for name, (x1, y1, x2, y2) in signs
    )
    return f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>"


def coco(images, categories=((1, "stop"), (2, "yield"))):
    """`images` gives each file's annotations. A name alone has BOX."""
    images = images if isinstance(images, dict) else {name: [{}] for name in images}
    signs = [
        {"image_id": n, "category_id": 2, "bbox": [8, 10, 16, 20]} | sign
        for n, own in enumerate(images.values())
        for sign in own
    ]
    parts = {
        "images": [{"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT} for n, name in enumerate(images)],
        "categories": [{"id": id, "name": name, "supercategory": "signs"} for id, name in categories],
        "annotations": [{"id": 100 + n} | sign for n, sign in enumerate(signs)],
    }
    return (
        "{" + ",\n".join(f'"{key}": [\n' + ",\n".join(map(json.dumps, rows)) + "]" for key, rows in parts.items()) + "}"
    )


def read(root, files=None, **settings):
    return sources.boxes(write(root, files or {}), scenes=True, **settings)


def content(scenes):
    return [(scene.labels.tolist(), scene.boxes.tolist()) for scene in scenes.scenes]


def refusal(root, files=None, **settings):
    with pytest.raises(InputError) as caught:
        read(root, files, **settings)
    return str(caught.value).replace(f"{root}/", "")


def pair(image, label, text=LINE):
    return {image: None, label: text}


XML = voc(("yield", BOX))
LIST = "stop\nyield\n"
ROBOFLOW = ((0, "signs"), (1, "stop"), (2, "yield"))
# Each has the scene `a` for training, and `b` for validation.
LAYOUTS = {
    "ultralytics": pair("images/train/a.jpg", "labels/train/a.txt") | pair("images/val/b.JPG", "labels/val/b.txt")
    | {"signs.yaml": "path: ../signs\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: stop\n  1: yield"},
    "windows paths": pair("car/x/images/a.png", "car/x/labels/a.txt") | pair("car/y/images/b.png", "car/y/labels/b.txt")
    | {"car/data.yaml": "train: C:\\car\\x\\images\r\nval: C:\\car\\y\\images\r\nnc: 2\r\nnames: [stop, yield]"},
    "ultralytics lists": pair("images/a.png", "labels/a.txt") | pair("images/b.png", "labels/b.txt")
    | {"data.yaml": "train: 1.txt\nval: 2.txt\nnames: [stop, yield]", "1.txt": "./images/a.png", "2.txt": "/b.png"},
    "roboflow yolo": pair("train/images/a.jpg", "train/labels/a.txt") | pair("valid/images/b.jpg", "valid/labels/b.txt")
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['stop', 'yield']"},
    "darknet and cvat": pair("obj_data/a.png", "obj_data/a.txt") | pair("obj_data/b.png", "obj_data/b.txt")
    | {"obj.names": LIST, "train.txt": "data/obj_data/a.png\n", "valid.txt": "data\\obj_data\\b.png\r\n"},
    "labelimg": pair("my_test/train/a.png", "my_test/train/a.txt") | pair("my_test/val/b.png", "my_test/val/b.txt")
    | {"my_test/train/classes.txt": LIST, "my_test/val/classes.txt": LIST},
    "label studio": pair("train/images/a.png", "train/labels/0a1b2c3d-a.txt")
    | pair("val/images/b.png", "val/labels/b.txt") | {"classes.txt": LIST, "notes.json": '{"categories": []}'},
    "coco": pair("train2017/a.jpg", "annotations/instances_train2017.json", coco(["a.jpg"]))
    | pair("val2017/b.jpg", "annotations/instances_val2017.json", coco(["b.jpg"])),
    "roboflow coco": pair("train/a.jpg", "train/_annotations.coco.json", coco(["a.jpg"], ROBOFLOW))
    | pair("valid/b.jpg", "valid/_annotations.coco.json", coco(["b.jpg"], ROBOFLOW)),
    "label studio coco": pair("images/a.jpg", "train.json", coco(["../../media/upload/1/0a1b2c3d-a.jpg"]))
    | pair("images/b.jpg", "val.json", coco(["/data/local-files/?d=photos%5Cx/b.jpg"])),
    "roboflow voc": pair("train/a.jpg", "train/a.xml", XML) | pair("valid/b.jpg", "valid/b.XML", XML)
    | {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nstop:1,2,3::\nyield:4,5,6::"},
    "vocdevkit": pair("VOC/JPEGImages/a.jpg", "VOC/Annotations/a.xml", XML)
    | pair("VOC/JPEGImages/b.jpg", "VOC/Annotations/b.xml", XML) | {"VOC/SegmentationClass/a.png": None}
    | {f"VOC/ImageSets/{name}.txt": ids for name, ids in [("Main/trainval", "a\nb"), ("Main/val", "b"),
       ("Main/yield_train", "b 1"), ("Segmentation/train", "b")]} | {"classes.txt": LIST},
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_tools_export_is_read(layout, tmp_path):
    splits = read(tmp_path, LAYOUTS[layout])
    assert splits.train.class_names == NAMES and not splits.notes and not splits.test
    for scenes, stem in ((splits.train, "a"), (splits.val, "b")):
        assert [scene.picture.stem for scene in scenes.scenes] == [stem]
        assert content(scenes) == [([1], [BOX])]


@pytest.mark.parametrize("seed", range(4))
def test_the_same_boxes_read_alike_in_all_formats_and_from_an_archive(seed, tmp_path):
    random, scenes = np.random.default_rng(seed), {}
    for name in "abcd":
        corners = random.integers((0, 0, 1, 1), (WIDTH // 2, HEIGHT // 2) * 2, (random.integers(name == "a", 5), 4))
        scenes[name] = [(int(random.integers(2)), *box) for box in corners.tolist()]
    texts = {
        f"{name}.txt": "".join(
            f"{c} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n" for c, x, y, w, h in signs
        )
        for name, signs in scenes.items()
    }
    xmls = {f"{n}.xml": voc(*((NAMES[c], (x, y, x + w, y + h)) for c, x, y, w, h in s)) for n, s in scenes.items()}
    entries = {f"{n}.png": [{"category_id": c + 1, "bbox": box} for c, *box in s] for n, s in scenes.items()}
    expected = [([sign[0] for sign in s], [[x, y, x + w, y + h] for _, x, y, w, h in s]) for s in scenes.values()]
    fingerprints = set()
    for kind, labels in {"yolo": texts, "voc": xmls, "coco": {"all.json": coco(entries)}}.items():
        root = write(tmp_path / kind, dict.fromkeys(entries) | labels | {"classes.txt": LIST})
        splits = read(tmp_path / shutil.make_archive(root, "zip", root) if seed % 2 else root)
        assert content(splits.train) == expected
        assert splits.train.scenes[0].pixels().shape == (HEIGHT, WIDTH, 3)
        fingerprints.add(splits.fingerprint)
    assert len(fingerprints) == 1


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\r\n1\t0,2  0,5 0,2 0,5 \r\n\r\n",
        "1.0,0.2,0.5,0.2,0.5",
        LINE.encode("utf-16"),
        LINE + LINE,
        "1 0.1 0.25 0.3 0.25 0.2 0.75",
    ],
)
def test_yolo_lines_as_tools_write_them(text, tmp_path):
    splits = read(tmp_path, pair("train.png", "train.txt", text) | {"data.yaml": "names: [no, 010]"})
    assert content(splits.train) == [([1], [BOX])] and splits.train.class_names == ("no", "010")


def test_a_box_that_pokes_out_is_clipped(tmp_path):
    assert content(read(tmp_path, pair("a.png", "a.xml", voc(("stop", (-3, 20, 20, 44))))).train) == [
        ([0], [[0, 20, 20, 40]])
    ]


def test_bad_yolo_lines_are_refused_together(tmp_path):
    bad = f"{LINE}\n2 .5 .5 .1 .1\n0 40 20 8 8\n0 .5 .5 0 .1\n"
    files = pair("a.png", "a.txt", bad) | pair("b.png", "b.txt", "0 .5 nan .1 .1\n0 .5 .5 .1") | {"classes.txt": LIST}
    found = re.findall(
        r"(\w\.txt), line (\d): .*(class 2|outside|no area|not a number|4 values)", refusal(tmp_path, files)
    )
    assert found == [
        ("a.txt", "3", "class 2"), ("a.txt", "4", "outside"), ("a.txt", "5", "no area"),
        ("b.txt", "1", "not a number"), ("b.txt", "2", "4 values"),
    ]  # fmt: skip


def test_bad_coco_annotations_are_refused_by_line_and_id(tmp_path):
    signs = [
        {"note": '"}{'},
        {"category_id": 7},
        {"bbox": [200, 0, 9, 9]},
        {"bbox": [0.1, 0.1, 0.2, 0.2]},
        {"bbox": [1]},
    ]
    message = refusal(tmp_path, pair("a.png", "a.json", coco({"a.png": signs})))
    found = re.findall(r"a.json, line (\d+), annotation (\d+): .*(class 7|outside|fractions|'bbox')", message)
    assert found == [
        ("8", "101", "class 7"),
        ("9", "102", "outside"),
        ("10", "103", "fractions"),
        ("11", "104", "'bbox'"),
    ]
    assert "a.json, line 2:" in refusal(tmp_path, {"a.json": '{"images": [\n{"id" 1}]}'})


def test_bad_voc_objects_are_refused_by_line(tmp_path):
    files = pair("a.png", "a.xml", voc(("stop", BOX), ("stpo", BOX), ("stop", (9, 9, 3, 20)))) | {"classes.txt": LIST}
    files |= pair("b.png", "b.xml", XML[:-5])
    files |= pair("c.png", "c.xml", f'<!DOCTYPE a [<!ENTITY e "stop">]>{voc(("&e;", BOX))}')
    found = re.findall(r"(\w)\.xml, line (\d): .*('stpo'|swapped|XML: unclosed|entity)", refusal(tmp_path, files))
    assert found == [("a", "4", "'stpo'"), ("a", "5", "swapped"), ("b", "4", "XML: unclosed"), ("c", "1", "entity")]


def test_crowds_and_difficult_signs_are_ignored_and_never_cut_out(tmp_path):
    signs = [{}, {"iscrowd": 1, "bbox": [0, 0, 9, 9]}, {"ignore": True, "bbox": [5, 5, 0, 0]}]
    crowd = read(tmp_path / "coco", pair("a.png", "a.json", coco({"a.png": signs}))).train
    assert content(crowd) == [([1, IGNORED], [BOX, [0, 0, 9, 9]])] and crowd.class_counts.tolist() == [0, 1]
    assert sources.boxes(tmp_path / "coco").train.labels.tolist() == [1]
    files = pair("a.png", "a.xml", voc(("stop", BOX), extra="<difficult>1</difficult>"))
    assert content(read(tmp_path / "voc", files).train) == [([IGNORED], [BOX])]


def test_what_an_image_without_labels_means_in_each_format(tmp_path):
    unlabelled = {"b.png": None, "more/c.png": None}
    yolo = read(tmp_path / "yolo", pair("a.png", "a.txt") | unlabelled | {"gone.txt": LINE})
    assert content(yolo.train) == [([1], [BOX]), ([], [])] and yolo.train.class_names == ("0", "1")
    assert yolo.reading.left_out == {
        "label files without an image": ["gone.txt"], "images without a label or a split": ["more/c.png"]
    }  # fmt: skip
    assert any("no label file for 1 image: b.png" in note for note in yolo.notes)
    assert len(read(tmp_path / "voc", pair("a.png", "a.xml", XML) | unlabelled).train) == 1
    listed = read(
        tmp_path / "coco", pair("a.png", "a.json", coco({"a.png": [{}], "b.png": [], "d.png": [{}]})) | unlabelled
    )
    assert content(listed.train) == [([1], [BOX]), ([], [])]
    assert listed.notes == ("1 of the 3 images in a.json are missing, and are left out.",)


@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_a_box_follows_an_exif_rotation(turn, tmp_path):
    image, exif = Image.new("RGB", (WIDTH, HEIGHT)), Image.Exif()
    image.paste("white", (50, 4, 70, 12))
    exif[ExifTags.Base.Orientation] = turn
    image.save(tmp_path / "a.png", exif=exif)

    def box_of(box, size):
        scene = read(tmp_path, {"a.xml": voc(("stop", box), size=size)}).train.scenes[0]
        upright = Image.fromarray(scene.pixels()).getbbox()
        assert scene.boxes.tolist() == [list(upright)]
        return upright

    box_of(box_of((50, 4, 70, 12), (WIDTH, HEIGHT)), (HEIGHT, WIDTH))
    box_of((50, 4, 70, 12), (0, 0))


def test_boxes_are_scaled_to_a_resized_image_and_refused_on_a_turned_one(tmp_path):
    splits = read(tmp_path, pair("a.png", "a.xml", voc(("stop", (32, 20, 96, 60)), size=(320, 80))))
    assert content(splits.train) == [([0], [BOX])] and "scaled" in splits.notes[0]
    assert "turned" in refusal(tmp_path, {"a.xml": voc(("stop", BOX), size=(HEIGHT, WIDTH))})


@pytest.mark.parametrize(
    ("files", "advice", "settings"),
    [
        (pair("a.png", "a.txt") | {"a.xml": XML}, "'data.labels=*.txt'", {"labels": "*.txt"}),
        (
            pair("a.png", "new/x.json", coco(["a.png"])) | {"old/x.json": coco(["a.png"])},
            "data.labels=new",
            {"labels": "new"},
        ),
        (pair("a.png", "a.txt") | {"x.names": LIST, "y.names": "a\nb"}, "data.labels=x.names", {"labels": "[x.names]"}),
        (
            pair("train/a.png", "train/a.txt") | pair("night/b.png", "night/b.txt"),
            "'data.splits={train:train,test:night}'",
            {"splits": {"train": "train", "test": "night"}},
        ),
    ],
)
def test_an_ambiguity_is_refused_with_the_setting_that_settles_it(files, advice, settings, tmp_path):
    assert advice in refusal(tmp_path, files)
    assert content(read(tmp_path, **settings).train) == [([1], [BOX])]


def test_namesakes_keep_their_own_labels(tmp_path):
    files = pair("images/train/a.png", "labels/train/a.txt") | pair("images/val/a.png", "labels/val/a.txt", "")
    splits = read(tmp_path, files | {"images/train/b.png": None, "labels/val/b.txt": LINE})
    assert content(splits.train) == [([1], [BOX]), ([], [])] and content(splits.val) == [([], [])]


def test_a_folder_that_is_named_for_two_splits_is_only_trained_on(tmp_path):
    splits = read(
        tmp_path, pair("images/a.png", "labels/a.txt") | {"d.yaml": "train: images\nval: images\nnames: [a, b]"}
    )
    assert len(splits.train) == 1 and not splits.val and "several splits" in splits.notes[0]


def test_roboflows_copies_share_a_track_and_a_leak_is_told(tmp_path):
    stems = [f"train/x_jpg.rf.{HASH}0", f"train/y_jpg.rf.{HASH}1", f"valid/x_jpg.rf.{HASH}2"]
    splits = read(tmp_path, {name: text for stem in stems for name, text in pair(f"{stem}.jpg", f"{stem}.txt").items()})
    assert splits.val.tracks[0] == splits.train.tracks[0] != splits.train.tracks[1]
    assert any("1 of the 1 val scenes have a near-copy" in doubt and "val_map50" in doubt for doubt in doubts(splits))


def test_scenes_before_one_background_are_told_apart_by_their_signs(tmp_path):
    background = Image.fromarray(draw_scene(192, 128, labels=[]).pixels())
    for number in range(13):  # the last repeats the first
        row, column = divmod(number % 12, 3)
        scene, box = background.copy(), (8 + 30 * column, 4 + 30 * row, 14 + 30 * column, 10 + 30 * row)
        scene.paste("red", box)
        scene.save(tmp_path / f"{number}.jpg", quality=95 - number)
        write(tmp_path, {f"{number}.xml": voc(("stop", box), size=scene.size)})
    tracks = read(tmp_path).train.tracks
    assert len(set(tracks)) == 12 and tracks[0] == tracks[12]


def test_input_past_the_limits_is_refused(tmp_path):
    assert "over 10,000 boxes" in refusal(tmp_path, pair("a.png", "a.txt", LINE * 10_001))
    assert "larger than 4 MB" in refusal(tmp_path, {"a.txt": " " * (2**22 + 1)})
    assert "cannot read a.png" in refusal(tmp_path, {"a.txt": LINE, "a.png": "no image"})


@pytest.mark.slow
def test_the_command_gives_each_bad_box_its_own_line(empty):
    write(empty.folder / "scenes", {"a.png": None, "a.txt": "0 0.5 0.5 0 0\n0 3 3 1 1\n"})
    heading, *faults = empty.tsr("explore", "data=boxes", "data.root=scenes", status=2).err.splitlines()
    assert "2 labels" in heading and [re.search(r"a.txt, line (.)", fault)[1] for fault in faults] == ["1", "2"]


@pytest.mark.slow
def test_a_classifier_trains_on_the_boxes_and_is_reproduced_after_a_scene_is_added(empty):
    files = {"classes.txt": LIST}
    for number in range(12):
        files |= pair(f"images/{number}.png", f"labels/{number}.txt", f"{LINE}0 0.7 0.5 0.2 0.5")
    root = write(empty.folder / "scenes", files)
    trained = empty.tsr("train", "data=boxes", "data.root=scenes", "trainer.max_epochs=1", "trainer.threads=1")
    assert "train: 20 images in 10 tracks" in trained.err
    write(root, pair("images/new.png", "labels/new.txt"))
    assert "train: 20 images in 10 tracks" in empty.tsr("reproduce", "latest").err
