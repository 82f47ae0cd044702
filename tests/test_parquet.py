"""Parquet files of any classes, in the forms that Hugging Face's `datasets` and pandas give them."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from samples import picture, save
from test_held_out import NO_PAGE, SHORT

from tsr.data import sources
from tsr.data.readers.shards import read_shard
from tsr.data.readers.tree import scan
from tsr.errors import InputError

NAMES = ["yield", "止まれ", "no entry"]


def encoded(*key):
    picture(*key, side=32).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def images(count, seed=0):
    return [{"bytes": encoded(seed, row), "path": None} for row in range(count)]


def write(path, columns, names=None, rows_per_group=4):
    """`names` are the classes of each column that is a ClassLabel."""
    table = pyarrow.table(columns)
    if names:
        features = {column: {"names": found, "_type": "ClassLabel"} for column, found in names.items()}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=rows_per_group)


def write_download(root):
    shards = ["train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001", "test-00000-of-00001"]
    for seed, shard in enumerate(shards):
        write(root / f"data/{shard}.parquet", {"image": images(6, seed), "label": [0, 1, 2] * 2}, {"label": NAMES})
    (root / "README.md").write_text("A data set card.")
    return root


def labels_of(signs):
    return [signs.class_names[label] for label in signs.labels]


def test_a_download_gives_its_splits_shards_and_class_names(tmp_path):
    splits = sources.folder(write_download(tmp_path))
    assert splits.model_classes == tuple(NAMES)
    for signs, seeds in zip(splits.present().values(), ([0, 1], [2], [3]), strict=True):
        assert labels_of(signs) == NAMES * 2 * len(seeds)
        assert np.array_equal(signs.images, [picture(seed, row, side=32) for seed in seeds for row in range(6)])
    assert splits.train.origins["file"][7] == "data/train-00001-of-00002.parquet[1]"


def test_threads_that_read_one_file_each_get_their_own_row(tmp_path):
    cells = images(300)
    write(tmp_path / "train.parquet", {"image": cells, "label": [0, 1] * 150}, rows_per_group=100)
    (shard,) = scan(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        read = pool.map(lambda row: row.image.open().read(), read_shard(shard).rows * 5)
        assert list(read) == [cell["bytes"] for cell in cells] * 5


@pytest.mark.parametrize(
    ("columns", "names", "expected"),
    [
        ({"label": ["b", "a", "b"]}, None, "bab"),
        ({"label": [10, 9, 10]}, None, ["10", "9", "10"]),
        ({"kind": pyarrow.array(list("bab")).dictionary_encode(), "__index_level_0__": [4, 5, 6]}, None, "bab"),
        ({"sign": [0, 1, 0], "year": [1, 2, 3]}, {"sign": ["b", "a"]}, "bab"),
        ({"ClassId": [1.0, float("nan"), 2.0], "Width": [32] * 3}, None, "12"),
        ({"label": [0, -1, 1]}, {"label": ["a", "a"]}, ["a (0)", "a (1)"]),
    ],
)
def test_the_labels_are_found_in_any_unambiguous_column(columns, names, expected, tmp_path):
    write(tmp_path / "signs.parquet", {"png": [encoded(row) for row in range(3)], **columns}, names)
    splits = sources.folder(tmp_path)
    assert labels_of(splits.train) == list(expected)
    assert len(splits.reading.left_out.get("rows without a label", [])) == 3 - len(expected)


def test_an_ambiguous_column_or_split_must_be_named(tmp_path):
    columns = {"img": images(4), "fine": [0, 1, 2, 2], "coarse": [0, 0, 1, 1]}
    for config in ("day", "night"):
        write(tmp_path / f"{config}/train/0000.parquet", columns, {"fine": NAMES, "coarse": ["x", "y"]})
    with pytest.raises(InputError, match="could each be the train split"):
        sources.folder(tmp_path)
    with pytest.raises(InputError, match=r"data\.labels=fine"):
        sources.folder(tmp_path / "day")
    with pytest.raises(InputError, match="Did you mean 'coarse'"):
        sources.folder(tmp_path / "day", labels="corse")
    splits = sources.folder(tmp_path, labels="coarse", splits={"train": "day", "test": "night/*"})
    assert labels_of(splits.train) == labels_of(splits.test) == list("xxyy")


def test_rows_may_give_splits_tracks_and_only_paths(tmp_path):
    for row in range(4):
        save(picture(row), tmp_path / f"pictures/{row}.png")
    columns = {"image": [{"bytes": None, "path": f"/elsewhere/pictures/{row}.png"} for row in range(4)]}
    columns |= {"label": list("aabb"), "track": [1, 1, 2, 3], "split": ["train"] * 3 + ["test"]}
    write(tmp_path / "all.parquet", columns)
    splits = sources.folder(tmp_path)
    assert (len(splits.train), len(set(splits.train.tracks)), labels_of(splits.test)) == (3, 2, ["b"])
    (tmp_path / "pictures/0.png").unlink()
    with pytest.raises(InputError, match="holds only the path"):
        sources.folder(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PAR1 cut short", "Is the download complete"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ({"text": [1.5], "label": [0]}, "no column of images"),
        ({"image": images(2)}, "no column of labels"),
        ({"image": images(2), "label": [0, 3]}, "only 3 classes have a name"),
        ({"image": images(2), "label": [[0], [1]]}, "should have one class"),
        ({"image": [*images(1), {"bytes": b"junk", "path": None}], "label": [0, 1]}, "cannot read row 1 of"),
        ({"image": [None, *images(1)], "label": [0, 1]}, r"cannot read row 0 of .* holds no image"),
    ],
)
def test_a_faulty_file_is_explained(content, message, tmp_path):
    path = tmp_path / "train.parquet"
    path.write_bytes(content) if isinstance(content, bytes) else write(path, content, {"label": NAMES})
    with pytest.raises(InputError, match=message):
        sources.folder(tmp_path)


@pytest.mark.slow
def test_a_run_trains_on_parquet_files_and_a_model_is_scored_on_them(trained):
    write_download(trained.folder / "signs")
    assert "3 classes: yield" in trained.tsr("train", *SHORT, "data.root=signs").err
    run = trained.newest
    scores = json.loads(trained.tsr("evaluate", run.id, "--json", before=NO_PAGE).out)
    assert (scores["images"], scores["accuracy"]) == (6, pytest.approx(run.record.metrics["test_acc"]))
    trained.tsr("export", run.id, "--out", "model.safetensors")
    as_photos = ("evaluate", "--model", "model.safetensors", "data=folder", "data.root=signs", "--json")
    assert json.loads(trained.tsr(*as_photos, before=NO_PAGE).out)["images"] == 6
