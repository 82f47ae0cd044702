"""Sets that are mapped from the cache, and streamed to the device, give what sets in memory give."""

import errno
import os
import platform
import shutil
import signal
import subprocess
import sys
import tracemalloc
from contextvars import Context

import numpy as np
import psutil
import pytest
import torch
from cli import CONTEXT, TINY, weights
from samples import write_class_folders, write_kaggle, write_official, write_parquet, write_pickles
from training import train

from tsr.data import mapped, memory, sources
from tsr.data.balance import RotatedCopies
from tsr.data.cache import preprocessed
from tsr.data.cache_entries import cached
from tsr.data.lazy import LazyImages, Stored, bytes_in_memory, changed, joined, select
from tsr.data.signset import SignSet, Splits
from tsr.data.split import with_validation
from tsr.data.subset import with_fraction
from tsr.errors import InputError
from tsr.scope import call_scope
from tsr.training import datamodule, streaming
from tsr.transforms.pipeline import Preprocessing

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=GPU)]
GRAY = {"transforms": [{"_target_": "albumentations.ToGray", "num_output_channels": 1}]}
MB = 2**20


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one, in which every set is mapped."""
    monkeypatch.setenv("TSR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TSR_MAP_ABOVE_MB", "0")
    return tmp_path / "cache"


def files(cache, suffix="pixels"):
    return sorted(cache.glob(f"images/*.{suffix}"))


def noise(count, seed=0, side=8):
    return np.random.default_rng(seed).integers(256, size=(count, side, side, 3), dtype=np.uint8)


def stored(images):
    return mapped.stacked(np.array_split(images, 3), len(images))


def in_a_new_call(function, *arguments, **options):
    return Context().run(call_scope()(function), *arguments, **options)


@pytest.mark.parametrize("seed", range(10))
def test_lazy_images_behave_as_an_array(seed):
    random = np.random.default_rng(seed)
    pairs = [(array, LazyImages.of(Stored(array))) for array in (noise(7, seed), noise(4, seed + 1))]
    for _ in range(8):
        (array, lazy), (other, other_lazy) = (pairs[n] for n in random.integers(len(pairs), size=2))
        rows = [random.integers(len(array), size=9), slice(None, None, -2), np.arange(len(array)) % 3 == 0][seed % 3]
        made = [
            (array[rows], select(lazy, rows)),
            (np.concatenate([array, other, array]), joined([lazy, other_lazy, array])),
            (array ^ np.arange(len(array)).astype(np.uint8)[:, None, None, None], changed(lazy, _marked)),
        ]
        pairs.append(made[random.integers(3)])
    for array, lazy in pairs:
        assert lazy.shape == array.shape and np.array_equal(lazy, array)
        assert np.array_equal(lazy[-1], array[-1]) and np.array_equal(lazy[1:3], array[1:3])


def _marked(images, rows):
    return images ^ rows.astype(np.uint8)[:, None, None, None]


READERS = {
    "official": (write_official, lambda root: sources.gtsrb(root, crop=True)),
    "kaggle": (write_kaggle, sources.gtsrb),
    "parquet": (write_parquet, sources.gtsrb),
    "pickles": (write_pickles, sources.gtsrb),
    "enlarged pickles": (lambda root: write_pickles(root, protocol=5), lambda root: sources.gtsrb(root, size=40)),
    "folder": (lambda root: write_class_folders(root, "ab"), sources.folder),
    "synthetic": (lambda root: root, lambda root: sources.synthetic(16, tracks=2, frames=1)),
}


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_maps_the_same_set(reader, cache, tmp_path, monkeypatch):
    write, read = READERS[reader]
    root = write(tmp_path / "data")
    cold, warm = read(root), read(root)
    monkeypatch.delenv("TSR_MAP_ABOVE_MB")
    plain = read(root)
    assert isinstance(plain.train.images, np.ndarray)
    for splits in (cold, warm):
        assert splits.fingerprint == plain.fingerprint
        for signs, expected in zip(splits.present().values(), plain.present().values(), strict=True):
            assert bytes_in_memory(signs.images) == 0 and np.array_equal(signs.images, expected.images)
            assert np.array_equal(signs.tracks, expected.tracks) and np.array_equal(signs.origins, expected.origins)


def test_folds_fractions_and_balancing_copy_no_images(cache, monkeypatch):
    monkeypatch.setattr("tsr.data.lazy.per_chunk.__defaults__", (MB // 4,))
    count, gray = 400, Preprocessing(GRAY)
    gray(noise(1))  # its imports
    labels = (np.arange(count) >= 100).astype(int)
    tracemalloc.start()
    try:
        images = mapped.stacked((noise(1, seed, 96) for seed in range(count)), count)
        signs = SignSet(images, labels, np.arange(count) // 5, ("a", "b"))
        for fold, fraction in ((0, 1), (1, 0.5)):
            splits = with_fraction(with_validation(Splits(signs), None, fold, 5, 0), fraction, 0)
            balanced = splits.train + RotatedCopies()(splits.train) + splits.train[np.zeros(5000, int)]
            assert splits.fingerprint and preprocessed(balanced, gray).images[-5:].shape == (5, 96, 96, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < images.nbytes / 4
    assert sorted(path.stat().st_size for path in files(cache)) == [images.nbytes // 3, images.nbytes]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_set_is_read_that_is_larger_than_the_memory_allowed(cache, tmp_path, monkeypatch):
    monkeypatch.delenv("TSR_MAP_ABOVE_MB")
    program = """
import pathlib, resource, psutil
from tsr.data.sources import folder
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**28,) * 2)
splits = folder(pathlib.Path(), size=1024)
print(splits.train.images.nbytes, splits.fingerprint)
"""
    root = write_class_folders(tmp_path / "signs", "ab", 60)
    result = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split()[0]) > 2**28


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")
def test_reading_a_large_set_gives_freed_memory_back(monkeypatch):
    monkeypatch.setattr(memory, "TRIM_BYTES", 1)
    blocks = [np.ones(2**16, np.uint8) for _ in range(1000)]
    blocks, process = blocks[::50], psutil.Process()  # the holes between these stay in the heap
    before = process.memory_info().rss
    LazyImages.of(Stored(noise(2)))[:]
    assert process.memory_info().rss < before - 40 * MB


def test_a_damaged_or_deleted_file_is_made_again_and_its_readers_go_on(cache):
    images, made = noise(9), []

    def get():
        return cached("key", lambda: made.append(1) or {"images": stored(images)})["images"]

    assert np.array_equal(get(), get()) and len(made) == 1
    for damage in (b"", images.tobytes()[::-1]):
        files(cache)[0].write_bytes(damage)
        assert np.array_equal(get(), images)
    held = get()
    shutil.rmtree(cache)
    assert np.array_equal(held, images) and np.array_equal(get(), images) and len(made) == 4


def test_the_cache_may_be_deleted_while_it_is_written(cache):
    def pieces():
        yield noise(2)
        yield noise(2, 1)
        shutil.rmtree(cache)
        yield noise(2, 2)

    images = cached("key", lambda: {"images": mapped.stacked(pieces(), 6)})["images"]
    assert np.array_equal(images[4:], noise(2, 2))
    assert np.array_equal(cached("key", lambda: {"images": noise(1)})["images"], noise(1))


def test_the_oldest_files_make_room_unless_they_are_in_use(cache, monkeypatch):
    monkeypatch.setenv("TSR_CACHE_GB", str(3.5 * noise(9).nbytes / 2**30))
    in_use = stored(noise(9, 0))
    names = [in_use.files[0][0], *(stored(noise(9, seed)).files[0][0] for seed in (1, 2))]
    for age, name in enumerate(names):
        os.utime(cache / f"images/{name}.stamp", (age, age))
    newest = stored(noise(9, 3)).files[0][0]
    assert {path.stem for path in files(cache)} == {names[0], names[2], newest}


def test_a_full_disk_falls_back_on_memory_or_says_what_to_do(cache, monkeypatch, caplog):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    images = cached("key", lambda: {"images": stored(noise(9))})["images"]
    assert np.array_equal(images, noise(9)) and "No space left on device. Going on with them in memory" in caplog.text
    monkeypatch.setattr(memory, "usable_memory", lambda: 1000)
    with pytest.raises(InputError, match=r"No space left on device\. Set TSR_CACHE"):
        stored(noise(9))
    monkeypatch.setattr(mapped, "SPARE_BYTES", 2**60)
    with pytest.raises(InputError, match=r"its disk has room for 0\.0 GB"):
        stored(noise(9))
    assert not list(cache.glob("images/*")) and not list(cache.glob("arrays/*.npz"))


@pytest.mark.parametrize("name", ["TSR_CACHE_GB", "TSR_MAP_ABOVE_MB"])
def test_a_setting_must_be_a_number(name, cache, monkeypatch):
    monkeypatch.setenv(name, "5GB")
    with pytest.raises(InputError, match=f"{name} is '5GB', but should be a number"):
        stored(noise(9))


def _fill(cache, barrier, dies):
    os.environ.update(TSR_CACHE=str(cache), TSR_MAP_ABOVE_MB="0")

    def pieces():
        yield from (noise(3), noise(3))
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        (cache / f"made-by-{os.getpid()}").touch()
        yield noise(3, 1)

    barrier.wait(60)
    assert np.array_equal(cached("key", lambda: {"images": mapped.stacked(pieces(), 9)})["images"][6:], noise(3, 1))


@pytest.mark.slow
def test_after_a_kill_one_of_several_processes_fills_the_cache(cache):
    def exit_codes(count, dies):
        barrier = CONTEXT.Barrier(count)
        processes = [CONTEXT.Process(target=_fill, args=(cache, barrier, dies)) for _ in range(count)]
        for process in processes:
            process.start()
        return [process.join(120) or process.exitcode for process in processes]

    assert exit_codes(1, dies=True) == [-signal.SIGKILL] and len(files(cache, "partial")) == 1
    assert exit_codes(3, dies=False) == [0, 0, 0]
    assert len(list(cache.glob("made-by-*"))) == len(files(cache)) == 1 and not files(cache, "partial")


@pytest.mark.parametrize("device", DEVICES)
def test_streamed_images_arrive_whole_while_the_device_is_busy(device, cache):
    images, order, device = noise(203, side=64), np.random.default_rng(0).permutation(203), torch.device(device)
    work = torch.ones((4096, 4096) if device.type == "cuda" else (1, 1), device=device)
    arrived = []
    for some in streaming.stream(stored(images), order, 10, device):
        for _ in range(4):  # a GPU is still at this when the host asks for the next images
            work @ work
        arrived.append(some.clone())
    assert np.array_equal(torch.cat(arrived).cpu(), images[order])
    assert np.array_equal(streaming.upload(stored(images), device).cpu(), images)


@GPU
def test_a_gpu_holds_only_what_leaves_it_room(cache, monkeypatch):
    images, device = stored(noise(9)), torch.device("cuda")
    assert np.array_equal(streaming.held_on(device, images).cpu(), noise(9))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2 * images.nbytes, 2**40))
    assert streaming.held_on(device, images) is None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "overrides",
    [
        "preprocessing=gray balance=rotate balance.fill_to=max augmentation=batched",
        pytest.param("augmentation=basic preprocessing=clahe4", marks=pytest.mark.slow),
        pytest.param("trainer.limit_train_batches=3", marks=pytest.mark.slow),
    ],
)
def test_streaming_gives_the_weights_of_held_images(overrides, device, monkeypatch):
    overrides += " trainer.max_epochs=2 data.fold=0 data.folds=3"  # a fold leaves classes of unequal size
    held = in_a_new_call(train, overrides, device=device)
    monkeypatch.setenv("TSR_MAP_ABOVE_MB", "0")
    monkeypatch.setattr(streaming, "HELD_SHARE", 0)
    monkeypatch.setattr(datamodule, "STREAMED_BYTES", 70 * 32 * 32)
    streamed = in_a_new_call(train, overrides, device=device)
    assert isinstance(streamed.data.train.arrays[0], LazyImages) and isinstance(held.data.train.arrays[0], np.ndarray)
    assert (streamed.weights, streamed.curves) == (held.weights, held.curves)


@pytest.mark.slow
def test_commands_give_the_same_results_on_a_mapped_set(trained, tmp_path):
    first, large = trained.newest, {"TSR_MAP_ABOVE_MB": 0, "TSR_CACHE": tmp_path / "cache"}
    trained.tsr("train", "-m", *TINY, "preprocessing=clahe4", "data.fraction=1,0.5", "seed=0,1", **large)
    trial = trained.sweep()[1][0]
    assert weights(trial) == weights(first) and trial.record.metrics["test_loss"] == first.record.metrics["test_loss"]
    assert len(files(tmp_path / "cache")) == 4  # the training and the test set, as drawn and as preprocessed
    pages = []
    for name, environment in {"plain": {}, "large": large}.items():
        trained.tsr("evaluate", first.id, "--out", f"{name}/evaluate", **environment)
        trained.tsr("explore", *TINY[:3], "--out", f"{name}/explore", **environment)
        pages.append(
            {p.name: p.read_bytes() for p in (trained.folder / name).glob("*/*") if p.suffix in (".png", ".csv")}
        )
    assert len(pages[0]) > 10 and pages[0] == pages[1]
