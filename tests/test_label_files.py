"""Label files as labelling tools export them, alone and beside class folders."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from samples import picture, save
from test_layouts import fill, for_training

from tsr.data import sources
from tsr.errors import InputError


def write(root, images, **tables):
    """Table names have __ for a slash."""
    for number, name in enumerate(images.split()):
        save(picture(number), root / name)
    for name, text in tables.items():
        (root / f"{name.replace('__', '/')}.csv").write_text(text)
    return root


def labels(splits):
    return {
        name: {file: signs.class_names[label] for file, label in zip(signs.origins["file"], signs.labels, strict=True)}
        for name, signs in splits.present().items()
    }


def test_a_file_for_each_split_with_bare_ids(tmp_path):
    tables = {"train": "id,label\n1,a\n2,b", "test": "id,label\n1,b", "sample_submission": "id,label\n1,a"}
    tables |= dict.fromkeys(("mistakes", "suspect_labels"), "file,label\ntrain_images/001.jpg,b")
    write(tmp_path, "train_images/001.jpg train_images/002.png test_images/001.jpg", **tables)
    assert labels(sources.folder(tmp_path)) == {
        "train": {"train_images/001.jpg": "a", "train_images/002.png": "b"},
        "test": {"test_images/001.jpg": "b"},
    }


def test_files_whose_names_give_no_split_are_refused(tmp_path):
    write(tmp_path, "1.png 2.png 3.png 4.png", first="file,label\n1,a\n2,b", second="file,label\n3,a\n4,b")
    with pytest.raises(InputError, match=r"'data.splits=\{train:first.csv,test:second.csv\}'"):
        sources.folder(tmp_path)
    splits = sources.folder(tmp_path, splits={"train": "first.csv", "test": "second.csv"})
    assert labels(splits) == {"train": {"1.png": "a", "2.png": "b"}, "test": {"3.png": "a", "4.png": "b"}}


@pytest.mark.parametrize("column", ["usage Training PublicTest", "is_test 0 1", "isTrain True False"])
def test_a_column_of_splits_is_found_under_any_heading(tmp_path, column):
    write(tmp_path, "1.png 2.png", labels="file,label,{}\n1.png,a,{}\n2.png,a,{}".format(*column.split()))
    assert labels(sources.folder(tmp_path)) == {"train": {"1.png": "a"}, "test": {"2.png": "a"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label,subset\n1.png,a,train\n2.png,a,holdout", "the split is 'holdout'"),
        ("file,label\n1.png,a\n2.png,NaN", "line 3 has the label 'NaN'"),
        ("file,label\n1.png,a\n2.png,b\n3.png,a|b", "line 4 has the label"),
    ],
)
def test_cells_that_would_be_misread_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        sources.folder(write(tmp_path, "1.png 2.png 3.png", labels=text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("splits.csv", "file,split\nstop/0.png,train\nstop/1.png,test\nyield/1.png,test"),
        ("test.csv", "file\nstop/1.png\nyield/1.png"),
        ("test.txt", "stop/1\nyield/1\n"),
        ("test_list.txt", "stop/1.png 0\nyield/1.png 1\n"),
    ],
)
def test_lists_of_splits_beside_class_folders(tmp_path, name, text):
    (fill(tmp_path, "*") / name).write_text(text)
    assert labels(sources.folder(tmp_path)) == {
        "train": {"stop/0.png": "stop", "yield/0.png": "yield"},
        "test": {"stop/1.png": "stop", "yield/1.png": "yield"},
    }


def test_hugging_faces_metadata(tmp_path):
    lines = [json.dumps({"file_name": f"{n}.png", "label": label}) for n, label in enumerate(["a", "b"])]
    (write(tmp_path, "0.png 1.png") / "metadata.jsonl").write_text("\n".join(lines))
    assert labels(sources.folder(tmp_path)) == {"train": {"0.png": "a", "1.png": "b"}}


def test_a_file_for_each_class_with_boxes_whose_axes_are_swapped_as_in_belgiumtsc(tmp_path):
    tall = Image.new("RGB", (30, 60))
    tall.paste("red", (5, 6, 25, 54))
    for folder in ("Training/00001", "Training/00002", "Testing/00001"):
        save(tall, tmp_path / folder / "00025_00000.ppm")
        header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"
        (tmp_path / folder / "GT.csv").write_text(header + f"00025_00000.ppm;60;30;6;5;54;25;{folder[-1]}\n" * 2)
    splits = sources.folder(tmp_path, crop=True)
    assert (splits.train.class_names, len(splits.train), len(splits.test)) == (("00001", "00002"), 2, 1)
    assert (splits.train.images == (255, 0, 0)).all()


ONE_HOT = "filename, sign, Unlabeled, yield\n0.png, 1, 0, 0\n1.png, 0, 0, 1\n"


def test_roboflows_one_hot_classes(tmp_path):
    folders = {"train": "train", "val": "valid", "test": "test_data"}
    images = " ".join(f"{folder}/{n}.png" for folder in folders.values() for n in range(2))
    write(tmp_path, images, **{f"{folder}___classes": ONE_HOT for folder in folders.values()})
    expected = {split: {f"{f}/0.png": "sign", f"{f}/1.png": "yield"} for split, f in folders.items()}
    assert labels(sources.folder(tmp_path)) == labels(sources.folder(tmp_path, "_classes.csv")) == expected
    (tmp_path / "valid").rename(tmp_path / "holdout")
    with pytest.raises(InputError, match=r"holdout.*data.splits"):
        sources.folder(tmp_path)


def test_one_hot_rows_with_several_labels_or_none_are_all_named(tmp_path):
    write(tmp_path, "0.png 1.png 2.png 3.png", _classes=ONE_HOT + "2.png, 1, 0, 1\n3.png, 0, 1, 0\n4.png, 1, 0, n/a")
    with pytest.raises(InputError, match=r"2.png \(line 4\) has sign and yield, 3.png .* none, 4.png .* 'n/a' under y"):
        sources.folder(tmp_path)


def label_studio(root, column, rows):
    with (root / "project-1-at-2027-01-04.csv").open("w") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["annotation_id", "annotator", column, "created_at", "id", "image", "lead_time", "updated_at"])
        writer.writerows([n, 1, label, "2027", n, image, 1.5, "2027"] for n, (image, label) in enumerate(rows))


@pytest.mark.parametrize("column", ["choice", "kind_of_sign"])
def test_label_studios_choices(tmp_path, column):
    save(picture(9), write(tmp_path, "b.jpg day/c.jpg night/c.jpg") / "IMG (1).jpg")
    rows = [
        ("/data/upload/1/8a3f1c2d-IMG_1.jpg", "Stop"),
        ("https://example.com/signs/b.jpg?token=1", "Yield"),
        ("/data/local-files/?d=signs%2Fday%2Fc.jpg", "Stop"),
        ("s3://bucket/night/c.jpg", "Yield"),
    ]
    label_studio(tmp_path, column, rows)
    expected = {"IMG (1).jpg": "Stop", "b.jpg": "Yield", "day/c.jpg": "Stop", "night/c.jpg": "Yield"}
    assert labels(sources.folder(tmp_path, "project-*.csv")) == {"train": expected}
    label_studio(tmp_path, column, [("b.jpg", json.dumps({"choices": ["Stop", "Yield"]}))])
    with pytest.raises(InputError, match=r"b\.jpg needs one label"):
        sources.folder(tmp_path, "project-*.csv")


def test_label_studios_boxes(tmp_path):
    scene = Image.new("RGB", (200, 100), "red")
    scene.paste("blue", (100, 0, 200, 100))
    save(scene, tmp_path / "a.png")
    boxes = [
        {"x": x, "y": 10, "width": 20, "height": 30, "rectanglelabels": [name], "original_width": 200}
        for x, name in ((10, "red"), (60, "blue"))
    ]
    label_studio(tmp_path, "label", [("/data/upload/1/8a3f1c2d-a.png", json.dumps(boxes))])
    signs = sources.folder(tmp_path, crop=True).train
    assert signs.labels.tolist() == [1, 0] and signs.images.mean((1, 2)).tolist() == [[255, 0, 0], [0, 0, 255]]
    with pytest.raises(InputError, match=r"data\.crop=true"):
        sources.folder(tmp_path)


@pytest.mark.parametrize("names", [("stop", "yield"), ("14", "13")])
def test_tracks_beside_class_folders_are_used(tmp_path, names):
    rows = [f"{f}/{n}.png,{name},{n // 2}" for f, name in zip(("stop", "yield"), names, strict=True) for n in range(4)]
    (fill(tmp_path, "*", 4) / "labels.csv").write_text("\n".join(["file,label,track", *rows]))
    (tmp_path / "signnames.csv").write_text("ClassId,SignName\n14,Stop")
    signs = sources.folder(tmp_path).train
    assert signs.class_names == ("stop", "yield") and signs.tracks.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("rows", ["stop/0.png,yield", "stop/0.png,14\nstop/1.png,13", "stop/0.png,1\nyield/0.png,1"])
def test_a_label_file_that_disagrees_with_the_folders_is_refused(tmp_path, rows):
    (fill(tmp_path, "*") / "labels.csv").write_text(f"file,label\n{rows}")
    with pytest.raises(InputError, match=r"disagrees.*data.labels=labels.csv or data.labels=none"):
        sources.folder(tmp_path)
    assert len(sources.folder(tmp_path, "none").train) == 4
    assert len(sources.folder(tmp_path, "labels.csv").train) == rows.count(",")


def test_a_file_of_tracks_alone_is_used_too(tmp_path):
    (fill(tmp_path, "*") / "tracks.csv").write_text("file,track\nstop/0.png,a\nstop/1.png,a")
    assert sources.folder(tmp_path).train.tracks.tolist() == [0, 0, 1, 2]


def test_tracks_are_per_class(tmp_path):
    rows = [(f"{c}{t}_{k}.png", c, t) for c, n in {"a": 4, "c": 1, "d": 2}.items() for t in range(n) for k in range(2)]
    text = "file,label,track\n" + "".join(f"{file},{label},{track}\n" for file, label, track in rows)
    write(tmp_path, " ".join(row[0] for row in rows), labels=text)
    for seed in range(10):
        splits = for_training(tmp_path, seed)
        assert (splits.train.class_counts.tolist(), splits.val.class_counts.tolist()) == ([6, 2, 2], [2, 0, 2])


def test_a_track_in_two_splits_is_named(tmp_path):
    rows = "file,label,split,track\n0.png,a,train,T1\n1.png,a,val,T1\n2.png,b,train,T2\n3.png,b,val,T3\n"
    with pytest.raises(InputError, match="track T1 of class a is in train and val"):
        for_training(write(tmp_path, "0.png 1.png 2.png 3.png", labels=rows))


def first_class(root, name, encoding):
    (write(root, "0.png") / "labels.csv").write_text(f"file;label\n0.png;{name}\n", encoding)
    return sources.folder(root).train.class_names[0]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Стоп", "cp1251"), ("Стоп", "koi8-r"), ("Přednost", "cp1250"), ("Ustąp", "cp1250"), ("Stůj", "cp1250"),
        ("Elsőbbség", "cp1250"), ("Železnice", "cp1250"), ("停车", "gbk"), ("限速30", "gbk"), ("止まれ", "shift_jis"),
        ("Στοπ", "cp1253"), ("Yaya geçişi", "cp1254"), ("정지", "cp949"),
    ],
)  # fmt: skip
def test_other_encodings_are_refused_with_the_remedy(tmp_path, name, encoding):
    with pytest.raises(InputError, match="as CSV UTF-8"):
        first_class(tmp_path, name, encoding)
    assert first_class(tmp_path, name, "utf-8") == name


def test_western_names_in_windows_1252_are_read(tmp_path):
    for name in (
        "Größe", "Überholverbot", "Arrêt", "Barrière", "Cédez à droite", "Señal", "Atenção", "Peões", "Høyre",
        "Väistämisvelvollisuus", "Velocità", "Più", "30°", "Fin d’interdiction", "Nº 5", "Vejkørsel", "Manœuvre",
    ):  # fmt: skip
        assert first_class(tmp_path, name, "cp1252") == name


@pytest.mark.parametrize("turn", [5, 6, 7, 8])
@pytest.mark.parametrize("given", ["stored size", "upright size", "no size"])
def test_a_box_is_cut_from_the_image_as_its_label_file_saw_it(tmp_path, turn, given):
    stored, exif = Image.new("RGB", (200, 100)), Image.Exif()
    stored.paste("red", box := (120, 8, 168, 40))
    exif[274] = turn
    stored.save(tmp_path / "a.jpg", exif=exif, quality=95)
    size = {"stored size": "200,100", "upright size": "100,200", "no size": ","}[given]
    if given == "upright size":
        box = stored.transpose({5: 5, 6: 4, 7: 6, 8: 2}[turn]).getbbox()
    text = f"filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,{size},red,{','.join(map(str, box))}"
    (tmp_path / "labels.csv").write_text(text)
    assert np.abs(sources.folder(tmp_path, crop=True).train.images.mean((0, 1, 2)) - (255, 0, 0)).max() < 15


@pytest.mark.parametrize(
    ("cells", "right"), [("0.1,0.2,0.3,0.6,,", True), ("20,20,60,60,40,40", True), ("20,20,60,60,100,200", False)]
)
def test_boxes_as_fractions_with_their_own_size_or_for_a_turned_image(tmp_path, cells, right):
    scene = Image.new("RGB", (200, 100))
    scene.paste("red", (20, 20, 60, 60))
    save(scene, write(tmp_path, "", labels=f"file,label,x1,y1,x2,y2,width,height\na.png,red,{cells}") / "a.png")
    if right:
        assert (sources.folder(tmp_path, crop=True).train.images == (255, 0, 0)).all()
    else:
        with pytest.raises(InputError, match="for an image of 100×200, and it is 200×100"):
            sources.folder(tmp_path, crop=True)
