"""Starting from the shipped model, and the recipe for one's own signs."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from samples import save
from training import train

from tsr.config import init_from
from tsr.config.compose import Composer
from tsr.data.balance import Repeats
from tsr.data.signset import SignSet
from tsr.data.sources import synthetic
from tsr.errors import InputError
from tsr.inference.classifier import Classifier
from tsr.scope import call_scope


def test_a_run_names_the_shipped_model_and_finds_it_after_an_upgrade(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with call_scope():
        config = Composer().config(["init_from=shipped"])
        assert (config.init_from, config.source_run, config.data.seen_by) == ("shipped", None, None)
        assert init_from.find_source(config) == config
    model = Classifier.from_file(init_from.SHIPPED)
    old = model.to_bytes()
    model.temperature += 1
    monkeypatch.setattr(init_from, "SHIPPED", newer := tmp_path / "newer.safetensors")
    newer.write_bytes(model.to_bytes())
    with call_scope(), pytest.raises(init_from.SourceChangedError, match=r"tsr export --out shipped\.safetensors"):
        init_from.find_source(config)
    (tmp_path / "shipped.safetensors").write_bytes(old)
    with call_scope():
        found = init_from.find_source(config)
    assert (found.init_from, found.init_hash) == (str(tmp_path / "shipped.safetensors"), config.init_hash)


def test_a_run_that_started_from_the_shipped_classifier_outlasts_a_new_detector():
    config = Composer().config(["init_from=shipped"])
    earlier = config.model_copy(update={"init_hash": "ddaa868e79ff38cc"})
    assert init_from.find_source(earlier) == config
    with pytest.raises(init_from.SourceChangedError):
        init_from.find_source(earlier.model_copy(update={"photos": {"finder": {}}}))
    model = Classifier.from_file(init_from.SHIPPED)
    model.finder = None
    assert model.fingerprint == "af9d72261dbfebe1"  # or that earlier hash must no longer be accepted


@settings(derandomize=True, database=None, deadline=None)
@given(
    counts=st.lists(st.integers(0, 60), min_size=2, max_size=6).filter(any),
    evenness=st.sampled_from([0, 0.5, 1]),
    at_least=st.integers(0, 500),
)
def test_repeats_fill_an_epoch_and_favour_small_classes(counts, evenness, at_least):
    labels = np.repeat(np.arange(len(counts)), counts)
    rows = np.arange(len(labels))
    signs = SignSet(np.zeros((len(rows), 1, 1, 3), np.uint8), labels, rows, tuple("abcdef"[: len(counts)]))
    epoch = signs + Repeats(evenness, at_least)(signs)
    assert at_least <= len(epoch) <= max(at_least, len(signs)) + len(signs) * bool(evenness) + len(counts)
    uses = np.bincount(epoch.tracks)
    assert (epoch.labels == labels[epoch.tracks]).all()
    assert all(np.ptp(uses[labels == label]) <= 1 for label in set(labels))
    if evenness == 0 and at_least <= len(signs):
        assert len(epoch) == len(signs)
    if evenness == 1:
        assert epoch.class_counts[signs.class_counts > 0].min() >= len(signs) / np.count_nonzero(counts)


def test_the_square_root_of_a_class_sets_its_share():
    labels = np.repeat([0, 1], [4, 100])
    signs = SignSet(np.zeros((104, 1, 1, 3), np.uint8), labels, np.arange(104), ("rare", "common"))
    assert (signs + Repeats(0.5, 1200)(signs)).class_counts.tolist() == [200, 1000]


@pytest.fixture
def source(tmp_path):
    """A model file of a small signnet."""
    model = train("model=signnet model.widths=[4,8,8] data.size=16 trainer.max_epochs=1").module.model
    (path := tmp_path / "source.safetensors").write_bytes(model.to_bytes())
    return path


def test_frozen_stages_keep_their_weights_and_statistics_and_resume(source):
    recipe = f"experiment=finetune balance.at_least=0 init_from={source}"
    whole, before = train(recipe), Classifier.from_file(source).network.state_dict()
    after = whole.module.model.network.state_dict()
    kept = {int(key.partition(".")[0]) for key in before if torch.equal(before[key], after[key])}
    changed = {int(key.partition(".")[0]) for key in before if not torch.equal(before[key], after[key])}
    assert kept == {0, 2, 4} and min(changed) == 5
    assert train(recipe, whole.checkpoints[0]).weights == whole.weights
    assert Classifier.from_bytes(whole.module.model.to_bytes()).fingerprint == whole.weights


def test_choosing_signnet_keeps_the_shipped_network():
    chosen, plain = (Composer().config(["experiment=finetune", *more]) for more in (["model=signnet"], []))
    assert chosen == plain and chosen.model["widths"] == [40, 80, 152]


def test_with_every_stage_frozen_only_the_classifier_learns(source):
    network = train(f"init_from={source} +model.freeze=true trainer.max_epochs=1").module.model.network
    assert [weight.shape for weight in network.parameters() if weight.requires_grad] == [(43, 8), (43,)]


def test_random_weights_are_never_frozen():
    model = train("experiment=finetune balance.at_least=0 init_from=null data.size=16 trainer.max_epochs=1").module
    assert all(weight.requires_grad for weight in model.parameters())


def test_freezing_goes_with_the_network_that_it_was_set_for(source, tmp_path):
    (lenet := tmp_path / "lenet.safetensors").write_bytes(train("trainer.max_epochs=1").module.model.to_bytes())
    assert "freeze" not in Composer().config(["experiment=finetune", f"init_from={lenet}"]).model
    assert Composer().config(["experiment=finetune", "model.freeze=2"]).model["freeze"] == 2
    with pytest.raises(InputError, match=r"'model\.freeze' is 4, but this signnet has 3 stages"):
        train(f"init_from={source} +model.freeze=4")


@pytest.mark.slow
def test_the_recipe_learns_new_classes_from_a_few_images(empty):
    splits = synthetic(size=48, tracks=10, frames=1)
    for split, signs in (("train", splits.train), ("test", splits.test)):
        for row in np.flatnonzero(np.isin(signs.labels, (1, 2, 18, 26, 38, 39))):
            upside_down = Image.fromarray(signs.images[row][::-1])
            save(upside_down, empty.folder / f"signs/{split}/sign {signs.labels[row]}/{row}.png")
    short = ("balance.at_least=400", "trainer.max_epochs=3", "trainer.threads=1")
    empty.tsr("train", "experiment=finetune", "data.root=signs", *short)
    record = empty.newest.record
    assert record.params["init_from"] == "shipped" and record.metrics["test_acc"] > 0.85
    assert record.metrics["train_images"] < 60
    assert "identical" in empty.tsr("reproduce", "latest").out
