import io
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import picture, save, write_class_folders

from tsr.data import images, sources
from tsr.data.readers import decoding
from tsr.errors import InputError
from tsr.output import write_page

NAMES = ("2", "10", "Straße, eng", "Ёлка", "止まれ")
CLEAN = 'file,label\na.png,Stop\nb.png,"Straße, eng"\nc.png,Stop\n'


@pytest.fixture
def listed(tmp_path):
    for number, name in enumerate("abc"):
        save(picture(number), tmp_path / f"images/{name}.png")
    return tmp_path


@pytest.mark.parametrize("form", ["folder", "parent", "zip"])
def test_class_folders_decide_and_stray_files_are_ignored(tmp_path, form):
    root = write_class_folders(tmp_path / "above/signs", NAMES, 2)
    for stray in (".DS_Store", "2/Thumbs.db", "2/._0-0.png", "notes.txt", "__MACOSX/2/0-0.png", "names.csv"):
        (root / stray).parent.mkdir(parents=True, exist_ok=True)
        (root / stray).write_text("number,name\n2,other")
    place = {"folder": root, "parent": root.parent, "zip": tmp_path / "signs.zip"}[form]
    shutil.make_archive(tmp_path / "signs", "zip", root.parent)
    splits = sources.folder(place)
    assert splits.train.class_names == NAMES and splits.train.labels.tolist() == [1, 1, 0, 0, 2, 2, 3, 3, 4, 4]
    assert splits.val is splits.test is None
    (tmp_path / "labels.csv").write_text("file,label\n0-0.png,other")
    assert sources.folder(place, str(tmp_path / "labels.csv")).train.class_names == ("other",)


@pytest.mark.parametrize("out", [".", "2", "eval", "new/eval"])
def test_what_tsr_wrote_among_the_data_is_no_part_of_it(tmp_path, out):
    root = write_class_folders(tmp_path / "signs", NAMES, 2)
    before = sources.folder(root).fingerprint
    write_page(root / out, "index.html", {"index.html": "", "chart.png": (root / "2/0-0.png").read_bytes()})
    save(picture(8), root / out / "drawn/photo.tsr.png")
    shutil.make_archive(tmp_path / "signs", "zip", root)
    for splits in map(sources.folder, (root, tmp_path / "signs.zip")):
        assert splits.fingerprint == before and not splits.reading.lost_classes
    save(picture(9), root / out / "mine.png")
    assert len(sources.folder(root).train) == 10 + (out != ".")


def test_a_page_removes_only_the_unchanged_files_of_the_one_it_replaces(tmp_path):
    write_page(tmp_path, "report.html", {"report.html": "", "curves.png": "a"})
    write_page(tmp_path, "index.html", {"index.html": "", "stale.png": "a", "edited.png": "a"})
    for name in ("edited.png", "mine.png"):
        (tmp_path / name).write_text("b")
    write_page(tmp_path, "index.html", {"index.html": ""})
    assert {path.stem for path in tmp_path.glob("*.png")} == {"curves", "edited", "mine"}


def test_split_folders_share_their_class_ids(tmp_path):
    for split, names in {"Train": ["a", "b", "c"], "validation": ["B", "c"], "test": ["c"]}.items():
        write_class_folders(tmp_path / split, names, 2)
    splits = sources.folder(tmp_path)
    assert splits.train.class_names == ("a", "b", "c")
    assert (splits.val.labels.tolist(), splits.test.labels.tolist()) == ([1, 1, 2, 2], [2, 2])


def test_a_class_may_be_called_train(tmp_path):
    assert sources.folder(write_class_folders(tmp_path, ["car", "train"])).train.class_names == ("car", "train")


def test_identical_images_share_a_track(tmp_path):
    write_class_folders(tmp_path, ["a", "b"], 2)
    shutil.copy(tmp_path / "a/0-0.png", tmp_path / "a/copy.png")
    assert sources.folder(tmp_path).train.tracks.tolist() == [0, 1, 0, 2, 3]


def test_many_images_are_read_in_order_and_every_broken_one_is_named(tmp_path, monkeypatch):
    serial = sources.folder(write_class_folders(tmp_path, ["a", "b"], 9)).fingerprint
    monkeypatch.setattr(decoding, "CHUNK", 4)
    (tmp_path / "touched.txt").touch()
    assert sources.folder(tmp_path).fingerprint == serial
    for name in ("a/0-0.png", "b/1-3.png"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
    with pytest.raises(InputError, match=r"cannot read .*0-0\.png.*1-3\.png"):
        sources.folder(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r").encode(),
        "sep=;\nMy signs;\n;\nFile Name ; LABEL\na.png;Stop\n;\n b.png ;Straße, eng\nc.png;stop;\n".encode(),
        "Class\tnote\tPath\nStop\t\tC:\\me\\images\\C.PNG\nStop\t\t./images/a.png\nStraße, eng\tx\tb.png\n".encode(),
    ],
)
def test_label_files_as_spreadsheets_save_them(listed, content):
    (listed / "labels.csv").write_bytes(content)
    signs = sources.folder(listed).train
    assert (signs.class_names, signs.labels.tolist()) == (("Stop", "Straße, eng"), [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,Stop", "header row"),
        (CLEAN + "d.png,Stop", "line 5: there is no image 'd.png'"),
        (CLEAN + "a.png,Yield", "line 5 lists a.png again"),
        ("file,label\na.png,", "line 2 has no label"),
        (CLEAN.replace('"', ""), "line 3 has more cells"),
        ("file,label,split\na.png,Stop,dev", "Write train, val or test"),
    ],
)
def test_bad_label_files_are_explained(listed, text, message):
    (listed / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        sources.folder(listed, "labels.csv")


def test_a_label_file_gives_splits_tracks_and_boxes(listed):
    rows = [
        "file,label,split,track,x1,y1,x2,y2",
        "a.png,7,train,t,0,0,16,16",
        "b.png,7.0,,t,0,0,9,9",
        "c.png,8,Test,,1,1,9,9",
    ]
    (listed / "labels.csv").write_text("\n".join(rows))
    splits = sources.folder(listed, "labels.csv", size=16, crop=True)
    assert (splits.train.tracks.tolist(), splits.test.labels.tolist()) == ([0, 0], [1])
    assert np.array_equal(splits.train.images[0], np.asarray(picture(0))[:16, :16])


def reread(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return np.asarray(images.read_image(buffer)).astype(int)


@pytest.mark.parametrize(
    ("mode", "format"),
    [("RGB", "PPM"), ("RGB", "WEBP"), ("CMYK", "JPEG"), ("L", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("LA", "PNG")],
)
def test_image_modes(mode, format):
    original = picture(0, side=80).convert(mode)
    assert np.abs(reread(original, format, quality=98) - np.asarray(original.convert("RGB"))).mean() < 4


def test_sixteen_bits_transparency_and_exif_rotation(monkeypatch):
    gray = np.asarray(picture(0).convert("L"))
    for format in ("PNG", "PPM"):
        assert np.array_equal(reread(Image.fromarray(gray.astype(np.uint16) * 257), format)[..., 1], gray)
    assert (reread(Image.new("RGBA", (4, 4)), "PNG") == 255).all()
    assert (reread(Image.new("P", (4, 4)), "PNG", transparency=0) == 255).all()
    exif = Image.Exif()
    exif[0x0112] = 6
    lying = picture(0).transpose(Image.Transpose.ROTATE_90)
    assert np.abs(reread(lying, "JPEG", exif=exif, quality=100, subsampling=0) - np.asarray(picture(0))).mean() < 2
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(ValueError, match="limit"):
        reread(lying, "PNG")


def test_deep_images_are_scaled_or_refused():
    gray = np.asarray(picture(0).convert("L"))
    assert np.array_equal(reread(Image.fromarray(gray / np.float32(255)), "TIFF")[..., 0], gray)
    for values in (gray.astype(np.float32), gray.astype(np.int32), gray.astype(np.int32) << 20, gray.astype(np.uint16)):
        with pytest.raises(ValueError, match="values run from"):
            reread(Image.fromarray(values), "TIFF")


def test_phone_photos_are_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (write_class_folders(tmp_path, ["a"], 1) / "b").mkdir()
    lying = picture(5, side=64).transpose(Image.Transpose.ROTATE_90)
    lying.save(tmp_path / "b/IMG_1.HEIC", "HEIF", exif=exif.tobytes(), quality=95)
    signs = sources.folder(tmp_path, size=64).train
    assert signs.class_names == ("a", "b") and np.abs(signs.images[1] - np.asarray(picture(5, side=64), int)).mean() < 4
