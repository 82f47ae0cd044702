"""A finished run's checkpoint leaves out what its model file has, and is made whole again from that."""

import pytest
import torch
from training import train

from tsr.training.checkpoint import dump_checkpoint, load_checkpoint
from tsr.training.last_epoch import as_checkpoint, dump_last_epoch


@pytest.fixture(scope="module")
def finished():
    """As if its best epoch were its first."""
    trained = train("data.tracks=2 trainer.max_epochs=2", last=(last := []))
    best = load_checkpoint(trained.checkpoints[0])["best_weights"]
    trained.module.model.load_state_dict(best)
    whole = load_checkpoint(last[0]) | {"best_weights": best}
    return dump_checkpoint(whole), dump_last_epoch(whole, best), trained.module.model.to_bytes()


def test_nothing_is_lost(finished):
    whole, short, model = finished
    assert len(short) < len(whole) - 0.9 * len(model)
    before, after = load_checkpoint(whole), load_checkpoint(as_checkpoint(short, model))
    assert before.keys() == after.keys()
    for key in ("state_dict", "best_weights"):
        torch.testing.assert_close(after[key], before[key], rtol=0, atol=0)


def test_one_of_an_earlier_format_is_whole_as_it_is(finished):
    assert as_checkpoint(finished[0], b"") == finished[0]


def test_other_weights_or_damage_give_no_checkpoint(finished):
    _, short, model = finished
    assert as_checkpoint(short, model[:-5000] + bytes(5000)) is None
    assert as_checkpoint(short[:-100], model) is None


def test_a_run_stores_little_more_than_its_optimizers_state(trained):
    run = trained.newest
    copies = 2 + (run.record.metrics["kept_epoch"] != run.record.metrics["epochs"])
    assert len(run.read("last_epoch.pt")) / len(run.read("model.safetensors")) == pytest.approx(copies, abs=0.2)
