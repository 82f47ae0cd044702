"""A folder is read as its owner meant it, or refused with the reason."""

import shlex
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import picture, save, write_official

from tsr.config.overrides import value_of
from tsr.data import sources
from tsr.data.checks import describe, doubts, faults
from tsr.data.readers.layout import read_layout
from tsr.data.readers.tree import File
from tsr.data.split import with_validation
from tsr.errors import InputError


def fill(root, patterns, count=2):
    """Images in each of these folders. A * stands for both stop and yield."""
    for folder in {pattern.replace("*", name) for pattern in patterns.split() for name in ("stop", "yield")}:
        for number in range(count):
            save(picture(zlib.crc32(folder.encode()), number), root / folder / f"{number}.png")
    return root


def understood(splits):
    """The folders of each split's images, with a * for each that is named for the image's class."""
    return {
        name: " ".join(
            sorted(
                {
                    file.rpartition("/")[0].replace(signs.class_names[label], "*")
                    for file, label in zip(signs.origins["file"], signs.labels, strict=True)
                }
            )
        )
        for name, signs in splits.present().items()
    }


def for_training(root, seed=0, **options):
    splits = with_validation(sources.folder(root, **options), None, None, 5, seed)
    for fault in faults(splits):
        raise InputError(fault)
    return splits


@pytest.mark.parametrize(
    ("expected", "beside"),
    [
        ({"train": "train_images/*", "test": "test/*"}, ""),
        ({"train": "training_set/*", "test": "test_set/*"}, ""),
        ({"train": "GTSRB/Final_Training/Images/*", "test": "GTSRB/Final_Test/Images/*"}, ""),
        ({"train": "SignsTrain/Training/*", "val": "signs-valid/*", "test": "TestData/*"}, ""),
        ({"train": "data/train/*", "val": "data/val/*"}, "docs"),
        ({"train": "train/*"}, "test Meta"),
        ({"train": "train/*"}, "test/images"),
        ({"train": "*/train", "test": "*/test"}, ""),
        ({"train": "*", "test": "test/*"}, ""),
        ({"train": "*", "test": "*/test"}, "@eaDir"),
        ({"train": "*/clip1 */clip2"}, ""),
        ({"train": "*/images"}, "unlabeled"),
        ({"train": "test_project/*"}, ""),
        ({"val": "val/*", "test": "test/*"}, ""),
    ],
)
def test_structure_finds_the_splits_and_names_give_their_roles(tmp_path, expected, beside):
    splits = sources.folder(fill(tmp_path, " ".join([*expected.values(), beside])))
    assert understood(splits) == expected and splits.train.class_names == ("stop", "yield")
    left_out = splits.reading.left_out.get("images without a label or a split", [])
    assert sorted(left_out) == sorted(f"{folder}/{n}.png" for folder in beside.split() for n in range(2))


@pytest.mark.parametrize("classes", ["stop train", "stop train_crossing test_track", "no_train train_crossing"])
def test_a_class_may_be_named_like_a_split(tmp_path, classes):
    assert set(sources.folder(fill(tmp_path, classes)).train.class_names) == set(classes.split())


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("A/* B/*", {"train": "A/*", "test": "B/*"}),
        ("learn/* test/*", {"train": "learn/*", "test": "test/*"}),
        ("train/* holdout/* test/*", {"train": "train/*", "val": "holdout/*", "test": "test/*"}),
        ("train1/* train2/* test/*", {"train": "train1/* train2/*", "test": "test/*"}),
        ("Обучение/* Проверка/stop", {"train": "Обучение/*", "test": "Проверка/*"}),
        ("2019/* 2020/*", {"train": "2019/*", "test": "2020/*"}),
        ("train/day/* train/night/* test/*", {"train": "train/day/* train/night/*", "test": "test/*"}),
        ("signs/* figures", {"train": "signs/*"}),
        ("dataset/* screenshots", {"train": "dataset/*"}),
        ("* holdout/*", {"train": "*", "test": "holdout/*"}),
        ("Trainingsdaten/* Testdaten/*", {"train": "Trainingsdaten/*", "test": "Testdaten/*"}),
        ("测试集/* 训练集/* 训练集/bump", {"train": "训练集/*", "test": "测试集/*"}),
        ("* split", {"train": "*"}),
    ],
)
def test_unclear_folders_are_refused_with_an_override_that_works(tmp_path, folders, expected):
    with pytest.raises(InputError) as refusal:
        sources.folder(fill(tmp_path, folders))
    message = str(refusal.value)
    (override,) = shlex.split(message[message.index("'data.splits") : message.index("}'") + 2])
    assert understood(sources.folder(tmp_path, splits=value_of(override))) == expected


def test_folders_within_a_class_are_named(tmp_path):
    (note,) = sources.folder(fill(tmp_path, "warning/curve warning/bump order/stop order/yield order/clip1")).notes
    assert note.endswith("order/stop, order/yield, warning/bump, warning/curve.")


def test_the_user_can_say_that_look_alike_folders_are_classes(tmp_path):
    splits = sources.folder(fill(tmp_path, "*/near */far"), splits={"train": "."})
    assert understood(splits) == {"train": "*/far */near"}


@pytest.mark.parametrize(
    ("splits", "message"),
    [("test:B", "Quote it"), ({"trian": "A"}, "data.splits.train"), ({"train": "C"}, "no folder"),
     ({"train": "A", "test": "A/"}, "twice")],
)  # fmt: skip
def test_mistakes_in_data_splits(tmp_path, splits, message):
    with pytest.raises(InputError, match=message):
        sources.folder(fill(tmp_path, "A/* B/*"), splits=splits)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("val/* test/*", "no training set"),
        ("test_set/*", "no training set"),
        ("train/* val/images", "val/images .* no labels"),
        ("train/* val", "in val .* no labels"),
        ("train test/*", "in train .* no labels"),
        ("train/* val/* val/bump", "a class that training lacks: bump"),
        ("train/* test/unknown", "shares no class"),
        ("a/train/* a/test/* b/train/* b/test/*", "each hold splits"),
        ("train/* val/* val/images", "val/images .*not named like a class"),
        ("JPEGImages SegmentationClass", "needs a folder for each class"),
    ],
)
def test_splits_that_cannot_be_trained_on(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        for_training(fill(tmp_path, folders))


@pytest.mark.parametrize("loss", ["link", "empty", "svg", "dead files"])
def test_a_lost_class_is_an_error(tmp_path, loss):
    lost = fill(tmp_path, "train/* test/*") / "train/crossing"
    lost.symlink_to("../unmounted") if loss == "link" else lost.mkdir()
    if loss == "svg":
        (lost / "a.svg").write_text("<svg/>")
    if loss == "dead files":
        (lost / "a.png").symlink_to("gone.png")
    with pytest.raises(InputError, match="train/crossing should hold a class"):
        for_training(tmp_path)


def test_a_lost_class_is_an_error_in_gtsrb_too(tmp_path):
    save(picture(0), write_official(tmp_path) / "GTSRB/Final_Training/Images/00007/IMG_1.png")
    splits = sources.gtsrb(tmp_path)
    assert "Images/00007 should hold a class" in next(faults(splits))
    assert "IMG_1.png" in describe(splits)[-1]


def test_the_summary_counts_all_that_was_left_out(tmp_path):
    for name in ("stop/a.svg", "stop/b.cr2", "notes/about.txt", ".git/config"):
        (fill(tmp_path, "*", 10) / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "yield/gone.png").symlink_to("nowhere")
    save(picture(0), tmp_path / "cover.png")
    assert describe(for_training(tmp_path)) == [
        "2 classes: stop, yield",
        "train: 18 images, from ./",
        "val: 2 images, from tracks that are held out of training",
        "left out, images without a label or a split: 1 (cover.png)",
        "left out, files that tsr does not read: 3 (notes/about.txt, stop/a.svg, stop/b.cr2)",
        "left out, broken links: 1 (yield/gone.png)",
        "left out, hidden or ignored names: 1 (.git)",
    ]


def test_a_zip_archive_whose_names_have_no_encoding(tmp_path):
    image = fill(tmp_path, "a") / "a/0.png"
    for name, encoding in (("Straße", "cp437"), ("Уступи", "cp866")):
        with zipfile.ZipFile(path := tmp_path / f"{encoding}.zip", "w") as archive:
            archive.write(image, "AAAAAA/0.png")
            archive.write(image, "b/0.png")
        path.write_bytes(path.read_bytes().replace(b"AAAAAA", name.encode(encoding)))
    assert sources.folder(tmp_path / "cp437.zip").train.class_names == ("b", "Straße")
    with pytest.raises(InputError, match="Unpack it"):
        sources.folder(tmp_path / "cp866.zip")


NAME = st.sampled_from(["train", "Training_Set", "val", "test", "test_data", "A", "2020", "extra", "holdout"])


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(NAME, min_size=2, max_size=4, unique=True), st.sampled_from(["", "x/"]), st.sampled_from(["", "/img"]))
def test_folders_with_the_same_classes_are_never_classes_and_never_dropped(names, above, below):
    images = [File(f"{above}{name}{below}/{label}/0.png", "", ()) for name in names for label in ("stop", "yield")]
    try:
        layout = read_layout(images, None)
    except InputError as error:
        assert "data.splits" in str(error)
    else:
        assert [layout.classes[image] for image in images] == ["stop", "yield"] * len(names)
        assert all(image.name.removeprefix(above).lower().startswith(layout.splits[image]) for image in images)


def turned_copies(root, name, photos=12):
    random = np.random.default_rng(0)
    for number in range(2 * photos):
        for copy in range(3):
            image = picture(7, number, side=48).rotate(random.uniform(-3, 3))
            save(image, root / name.format(label=number % 2, number=number, copy=copy, any=random.bytes(16).hex()))
    return root


@pytest.mark.parametrize("name", ["c{label}/{any}.jpg", "c{label}/take{number}/{copy}.png"])
def test_near_copies_stay_on_one_side_whatever_their_names(tmp_path, name):
    splits = for_training(turned_copies(tmp_path, name))
    assert np.bincount((splits.train + splits.val).tracks).tolist() == [3] * 24
    assert len(splits.val) == 12 and not list(doubts(splits))
    assert for_training(tmp_path, size=20).val.source_fingerprint == splits.val.source_fingerprint


@pytest.mark.parametrize("name", ["a/IMG_{}_jpg.rf.{:032x}.jpg", "a/clip_{}/{}.png"])
def test_images_that_are_named_as_copies_or_frames_share_a_track_however_unlike_they_are(tmp_path, name):
    for number in range(6):
        save(picture(number), tmp_path / name.format(number // 3, number))
    assert sources.folder(tmp_path).train.tracks.tolist() == [0, 0, 0, 1, 1, 1]


def test_near_copies_across_the_users_own_splits_are_counted(tmp_path):
    fill(tmp_path, "train/* val/* test/*", 5)
    for number, split in enumerate(["val", "val", "test"]):
        original = picture(zlib.crc32(b"train/stop"), number)
        save(original.rotate(2), tmp_path / f"{split}/stop/copy{number}.jpg")
    val, test = doubts(for_training(tmp_path))
    assert val.startswith("2 of the 12 val images") and test.startswith("1 of the 11 test images")
    redrawn = with_validation(sources.folder(tmp_path), 0.5, None, 5, 0)
    assert not set(redrawn.train.tracks) & set(redrawn.val.tracks)


@pytest.mark.parametrize(("frame", "refused"), [(1, True), (0, False)])
def test_gtsrb_style_tracks_hold_across_splits_unless_their_numbers_start_again(tmp_path, frame, refused):
    save(picture(1), fill(tmp_path, "train/* val/*") / "train/stop/00003_00000.png")
    save(picture(2), tmp_path / f"val/stop/00003_0000{frame}.png")
    found = list(faults(sources.folder(tmp_path)))
    assert len(found) == refused and all("track 00003 of class stop is in train and val" in text for text in found)
