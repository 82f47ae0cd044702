"""Near-copies are found by content, and different pictures are left apart."""

from functools import partial

import copy_makers as make
import numpy as np
import pytest
from near_copies import error_rates, find_groups
from PIL import Image
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from tsr.data.drawn.synthetic import draw_splits
from tsr.data.near_copies import search as near_copies
from tsr.data.near_copies.neighbours import Index
from tsr.data.near_copies.search import SIDE, near_copy_pairs


@pytest.fixture
def random():
    return np.random.default_rng(20)


def copies_of(draw, copier, originals, copies, random):
    pictures, tracks = [draw(random) for _ in range(originals)], np.arange(originals).repeat(copies)
    return make.thumbnails(copier(pictures[track], random) for track in tracks), tracks


def rates(thumbnails, tracks, labels=None):
    labels = np.zeros_like(tracks) if labels is None else labels
    return error_rates(find_groups(thumbnails, labels), labels, tracks)


def slightly_turned(picture, random):
    return picture.rotate(random.uniform(-3, 3))


def mild_and_gray(picture, random):
    return make.mild(picture.convert("L").convert("RGB"), random)


@pytest.mark.parametrize(
    ("draw", "copier", "most_apart"),
    [
        (make.blotches, slightly_turned, 0),
        (make.blotches, make.resaved, 0),
        (make.blotches, make.mild, 0),
        (make.blotches, mild_and_gray, 0),
        (make.blotches, make.strong, 0.25),
        (make.scene, make.mild, 0),
        (make.scene, make.strong, 0.05),
    ],
)
def test_augmented_copies_are_grouped_without_their_original(draw, copier, most_apart, random):
    found = rates(*copies_of(draw, copier, 40, 3, random))
    assert found["apart"] <= most_apart
    assert found["merged"] == 0


@pytest.mark.parametrize(("originals", "copies"), [(1, 2), (1, 50), (2, 2), (2, 30), (3, 1), (5, 2)])
def test_a_class_may_be_tiny_or_nothing_but_copies(originals, copies, random):
    found = rates(*copies_of(make.blotches, make.mild, originals, copies, random))
    assert found["apart"] == found["merged"] == 0


@pytest.mark.parametrize(
    ("film", "most_apart"), [(make.clip, 0), (partial(make.drive_past, 14), 0.5)], ids=["scene", "sign"]
)
def test_frames_are_chained_through_a_long_clip(film, most_apart, random):
    """A clip of a tracked sign may break into two or three pieces. Without chaining, nearly all pairs stay apart."""
    found = rates(make.thumbnails(film(120, random) + film(120, random)), np.arange(240) // 120)
    assert found["apart"] <= most_apart
    assert found["merged"] == 0


def test_a_tracked_sign_is_mostly_followed_though_its_box_jitters(random):
    labels = np.repeat([1, 13, 17, 35], 180)
    frames = [frame for label in labels[::30] for frame in make.drive_past(label, 30, random, speed=2, jitter=1)]
    found = rates(make.thumbnails(frames), np.arange(720) // 30, labels)
    assert found["apart"] < 0.25
    assert found["merged"] < 0.1


def test_different_pictures_are_never_paired(random):
    pictures = [draw(random) for draw in (make.blotches, make.scene) for _ in range(50)]
    assert not len(near_copy_pairs(make.thumbnails(pictures), np.arange(100) // 50))


def test_noise_on_one_colour_is_not_a_copy(random):
    pixels = random.normal((200, 40, 40), 4, (30, SIDE, SIDE, 3)).astype(np.uint8)
    assert not len(near_copy_pairs(pixels, np.zeros(30, int)))


def test_one_sign_in_different_scenes_stays_apart():
    drawn = draw_splits(SIDE, tracks=8, frames=1, seed=3, crop=False).train
    assert rates(drawn.images, drawn.tracks, drawn.labels)["merged"] < 0.02


def test_look_alikes_do_not_chain_into_one_group(random):
    gray = [picture.convert("L").convert("RGB") for picture in make.plain_signs(14, 300, random)]
    assert rates(make.thumbnails(gray), np.arange(300))["largest"] < 0.25


@pytest.mark.parametrize("level", [0, 128, 255])
def test_identical_images_are_connected_only_within_a_class(level):
    labels = np.arange(3000) % 2
    thumbnails = np.full((3000, SIDE, SIDE, 3), level, np.uint8)
    assert len(near_copy_pairs(thumbnails, labels)) == 2998
    assert find_groups(thumbnails, labels).tolist() == labels.tolist()


def test_copies_with_different_labels_are_not_paired(random):
    thumbnails, _ = copies_of(make.scene, make.resaved, 4, 3, random)
    assert not len(near_copy_pairs(thumbnails, np.arange(12) % 3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_blank_pictures_of_different_colours_stay_apart(count):
    colours = ["black", "white", "red", "gray", "blue"]
    thumbnails = make.thumbnails(Image.new("RGB", (8, 8), colour) for colour in colours)[:count]
    assert near_copy_pairs(thumbnails, np.zeros(count, int)).shape == (0, 2)


def test_neither_row_order_nor_threads_change_the_pairs(random):
    thumbnails, tracks = copies_of(make.blotches, make.strong, 30, 3, random)
    order = random.permutation(len(tracks))
    with threadpool_limits(1):
        pairs = near_copy_pairs(thumbnails, tracks % 2)
    with threadpool_limits(2):
        shuffled = near_copy_pairs(thumbnails[order], tracks[order] % 2)
    assert len(pairs)
    assert order[shuffled].tolist() == pairs.tolist()


def test_a_large_class_is_searched_by_index_and_few_pairs_are_aligned(random, monkeypatch):
    aligned, compare = [], near_copies.compare

    def counting(images, pairs, poses):
        aligned.extend(pairs)
        return compare(images, pairs, poses)

    monkeypatch.setattr(near_copies, "compare", counting)
    found = rates(*copies_of(make.blotches, make.mild, 350, 3, random))
    assert found["apart"] < 0.02
    assert found["merged"] < 0.02
    assert len(aligned) < 6 * 1050


@pytest.mark.parametrize(("exhaustive", "least_found"), [(2000, 1), (200, 0.95)])
def test_the_index_agrees_with_a_plain_search(exhaustive, least_found, random):
    vectors = (random.integers(-100, 100, (500, 20)).repeat(3, 0) + random.integers(-9, 9, (1500, 20))).astype(np.int8)
    plain = cdist(vectors, vectors, "sqeuclidean") + np.diag(np.full(1500, np.inf))
    rows, distances = Index(vectors, exhaustive).search(vectors, np.arange(1500), 2)
    assert (distances == np.take_along_axis(plain, rows, 1)).all()
    assert (distances == np.sort(plain)[:, :2]).mean() >= least_found
