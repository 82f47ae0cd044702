"""Starting from the shipped model, and the recipe for one's own signs."""

import pytest

from tsr.config import init_from
from tsr.config.compose import Composer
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
