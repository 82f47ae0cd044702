import hashlib
import http.server
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import CLASSES, write_kaggle, write_official, write_parquet, write_pickles

from tsr.data import sources
from tsr.data.balance import RotatedCopies
from tsr.data.cache import preprocessed
from tsr.data.cache_entries import cached
from tsr.data.readers import gtsrb
from tsr.data.readers.download import Archive, download
from tsr.data.readers.tracks import infer_tracks
from tsr.data.signset import SignSet, Splits
from tsr.data.split import fold_by_track, split_by_track, with_validation
from tsr.errors import InputError
from tsr.signs import CLASS_NAMES
from tsr.transforms.pipeline import Preprocessing

LAYOUTS = {
    "official": write_official,
    "torchvision": lambda root: write_official(root / "gtsrb", "GTSRB/Training").parent,
    "kaggle": write_kaggle,
    "parquet": write_parquet,
    "pickles": write_pickles,
}


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    return write_official(tmp_path_factory.mktemp("official"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", ["folder", "parent", "zip", "folder with zip"])
def test_every_layout_gives_the_same_images_and_labels(official, tmp_path, layout, form):
    root = LAYOUTS[layout](tmp_path / "above" / "Maß (1) 道?%")
    if "zip" in form:
        root = Path(shutil.make_archive(tmp_path / "packed/archive", "zip", root.parent))
    splits = sources.gtsrb(root.parent if form in ("parent", "folder with zip") else root)
    assert splits.fingerprint == sources.gtsrb(official).fingerprint
    assert splits.test.labels.tolist() == [*CLASSES, *CLASSES]
    assert layout == "pickles" or splits.train.tracks.tolist() == np.repeat(range(12), 3).tolist()


def test_boxes_are_scaled_when_the_images_were_resized(official, tmp_path):
    cropped, whole = (sources.gtsrb(official, 10, crop).train.images.astype(int) for crop in (True, False))
    doubled = sources.gtsrb(write_kaggle(tmp_path, side=80), 10, crop=True).train.images
    assert np.abs(cropped - doubled).mean() < 1 < 10 < np.abs(cropped - whole).mean()


def test_incomplete_or_ambiguous_copies_are_explained(tmp_path):
    (write_official(tmp_path / "a") / "GT-final_test.csv").unlink()
    splits = sources.gtsrb(tmp_path)
    assert splits.test is None and "no labels" in splits.notes[0]
    write_kaggle(tmp_path / "b")
    with pytest.raises(InputError, match="several copies"):
        sources.gtsrb(tmp_path)
    with pytest.raises(InputError, match="found no GTSRB"):
        sources.gtsrb(tmp_path / "b/Meta")
    enlarged = sources.gtsrb(write_pickles(tmp_path / "c"), size=48)
    assert enlarged.train.images.shape[1] == 48 and "native-size" in enlarged.notes[0]


@pytest.mark.parametrize("layout", ["torchvision", "parquet", "pickles"])
def test_the_older_training_set_is_noted_in_any_layout(tmp_path, layout, monkeypatch):
    monkeypatch.setattr(gtsrb, "OLD_TRAINING_SIZE", 36)
    assert "older training set" in sources.gtsrb(LAYOUTS[layout](tmp_path / "data")).notes[0]


def test_kaggles_meta_images_are_never_taken_for_the_test_set(official, tmp_path):
    write_kaggle(tmp_path / "latest")
    assert sources.gtsrb(tmp_path).fingerprint == sources.gtsrb(official).fingerprint


def test_the_real_samples_agree(shared):
    official, kaggle = (sources.gtsrb(shared / "layouts" / name, crop=True) for name in ("official", "kaggle"))
    assert official.fingerprint == kaggle.fingerprint
    assert (len(official.train), len(official.test), len(set(official.train.tracks))) == (60, 15, 12)


def test_tracks_are_recovered_from_the_real_pickles(shared):
    splits = sources.gtsrb(shared / "gtsrb")
    assert [len(signs) for signs in splits.present().values()] == [34_799, 4_410, 12_630]
    sizes = np.bincount((splits.train + splits.val).tracks)
    assert sorted(sizes) == [29] + [30] * 1306
    order = np.random.default_rng(0).permutation(len(splits.train))
    shuffled = splits.train[order]
    shuffled = SignSet(shuffled.images, shuffled.labels, infer_tracks(shuffled.images, shuffled.labels), CLASS_NAMES)
    with pytest.raises(InputError, match="would leak"):
        with_validation(Splits(shuffled), None, None, 5, 0)


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_pickles_of_any_age_load(official, tmp_path, protocol):
    root = write_pickles(tmp_path / "data", protocol=protocol)
    if protocol == 2:
        (root / "train.p").write_bytes((root / "train.p").read_bytes().replace(b"numpy._core", b"numpy.core"))
    assert sources.gtsrb(root).fingerprint == sources.gtsrb(official).fingerprint


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for features in (Trap(), np.array([Trap()]), np.array([1], object)):
        (tmp_path / "train.p").write_bytes(pickle.dumps({"features": features}))
        with pytest.raises(InputError, match="cannot read"):
            sources.gtsrb(tmp_path)
    assert not (tmp_path / "ran").exists()


def signs_with(tracks_per_class):
    labels = np.repeat(range(len(tracks_per_class)), tracks_per_class).repeat(2)
    images = np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones((1, 4, 4, 3), np.uint8)
    return SignSet(images, labels, np.arange(len(labels)) // 2, CLASS_NAMES)


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 12), max_size=5), st.floats(0.01, 0.99), st.integers(0, 9))
def test_splits_never_cut_a_track_or_starve_a_class(counts, share, seed):
    signs = signs_with([5, *counts])
    folds = [fold_by_track(signs, fold, 4, seed) for fold in range(4)]
    for train, val in [split_by_track(signs, share, seed), *folds]:
        assert not set(train.tracks) & set(val.tracks)
        assert len(train) + len(val) == len(signs) and set(train.labels) == set(signs.labels)
    validated = np.concatenate([val.tracks for _, val in folds])
    assert sorted(validated) == sorted(signs.tracks[signs.class_counts[signs.labels] > 2])


def test_balancing_fills_small_classes_from_the_whole_class():
    signs = signs_with([2, 4, 15])
    copies = RotatedCopies()(signs)
    assert (signs + copies).class_counts[:3].tolist() == [14, 14, 30]
    assert set(copies.images[copies.labels == 0, 0, 0, 0]) == {0, 1, 2, 3}


def test_the_cache_computes_once_and_rebuilds_what_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("TSR_CACHE", str(tmp_path))
    calls = []

    def get():
        return cached("key", lambda: calls.append(1) or {"a": np.arange(9999)})["a"].tolist()

    assert get() == get() and len(calls) == 1
    (entry,) = tmp_path.rglob("*.npz")
    whole = entry.read_bytes()
    for damaged in (whole[:500], whole[:5000] + b"x" + whole[5001:], b""):
        entry.write_bytes(damaged)
        assert get() == list(range(9999))
    assert len(calls) == 4


def test_the_cache_follows_content(tmp_path):
    root = write_official(tmp_path)
    invert = Preprocessing({"transforms": [{"_target_": "albumentations.InvertImg"}]})
    for _ in range(2):
        signs = sources.gtsrb(root).train
        assert np.array_equal(preprocessed(signs, invert).images, 255 - signs.images)
        shutil.copy2(*sorted(root.rglob("*_*.ppm"))[:2])
    assert np.array_equal(*signs.images[:2])


def test_synthetic_signs_cover_all_classes_and_vary():
    splits = sources.synthetic(tracks=2, frames=2)
    assert splits.train.class_counts.tolist() == [4] * 43
    assert len(np.unique((splits.train + splits.test).images, axis=0)) == 43 * 6


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", served.length or len(served.content))
            self.end_headers()
            self.wfile.write(served.content)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.length, served.url = 0, None, f"http://127.0.0.1:{served.server_port}/"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def test_the_download_is_checked_atomic_and_done_once(server, official, tmp_path):
    content = Path(shutil.make_archive(tmp_path / "all", "zip", official)).read_bytes()
    archives, folder = [Archive("all.zip", len(content), hashlib.md5(content).hexdigest())], tmp_path / "download"
    server.length = len(content)
    for server.content, message in ((content[:999], "cannot download"), (content[::-1], "wrong checksum")):
        with pytest.raises(InputError, match=message):
            download(folder, server.url, archives)
        assert not list(folder.glob("*zip*"))
    server.content = content
    for _ in range(2):
        assert sources.gtsrb(download(folder, server.url, archives)).fingerprint == sources.gtsrb(official).fingerprint
    assert server.requests == 3


def test_offline_it_says_what_to_do(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match=r"TSR_DATA.*data=synthetic"):
        download(tmp_path, server.url)
