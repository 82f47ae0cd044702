"""What follows from a backbone's name: its input size, and the weights that it starts from, known by their hash."""

from collections.abc import Iterable
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from tsr.config.references import overlap
from tsr.config.resolve import config_errors, own_resolvers
from tsr.config.schema import RunConfig
from tsr.errors import InputError
from tsr.files import file_hash
from tsr.models.pretrained import from_hub, in_folder
from tsr.models.zoo import BACKBONE, card_of, is_backbone
from tsr.trust import trusted

AUTO, MAX_SIZE = "auto", 512
# In place of what tsr's own configs and experiments say, which was chosen for its own networks.
BACKBONE_DEFAULTS = {"data.size": AUTO, "scaling": "model", "init_from": None, "model.freeze": 0}
WEIGHT_KEYS = ("model._target_", "model.name", "model.pretrained")


def has_backbone(tree: DictConfig) -> bool:
    return _value(tree, "model._target_") == BACKBONE


def settle_size(tree: DictConfig) -> None:
    """Before anything is resolved, so that ${data.size} gives a number."""
    if not has_backbone(tree):
        return
    with own_resolvers(), config_errors():
        if _value(tree, "data.size") != AUTO or (name := _value(tree, "model.name")) is None:
            return
    if (size := max(card_of(name).input_size[1:])) > MAX_SIZE:
        raise InputError(f"{name} was trained on {size} px, and the limit is {MAX_SIZE}. Set data.size.")
    tree.data.size = size


def _value(tree: DictConfig, key: str) -> object:
    """None for what cannot be resolved, which is named when the whole config is."""
    return OmegaConf.select(tree, key, throw_on_resolution_failure=False)


def chooses_weights(keys: Iterable[str]) -> bool:
    return any(overlap(key, WEIGHT_KEYS) for key in keys)


def allow_downloads(configs: Iterable[RunConfig]) -> None:
    """For configs whose model the user has chosen in this call."""
    trusted().downloads.update(str(config.model.get("name")) for config in configs if _is_pretrained(config))


def unpinned(config: RunConfig, base: RunConfig) -> RunConfig:
    """A changed saved config, without the hash of weights that it no longer asks for."""
    same = all(config.model.get(name) == base.model.get(name) for name in ("_target_", "name", "pretrained"))
    return config if same or config.init_from else config.model_copy(update={"init_hash": None})


def pretrained_file(config: RunConfig) -> Path | None:
    if not _is_pretrained(config):
        return None
    card_of(name := config.model.get("name"))
    if (source := config.model.get("pretrained", True)) is True:
        return from_hub(str(name), config.init_hash)
    return in_folder(str(source), config.init_hash)


def pin_pretrained(config: RunConfig) -> RunConfig:
    """With the hash of the weights that it would start from here."""
    return config.model_copy(update={"init_hash": file_hash(file)}) if (file := pretrained_file(config)) else config


def _is_pretrained(config: RunConfig) -> bool:
    """`init_from` replaces all weights."""
    return is_backbone(config.model) and bool(config.model.get("pretrained", True)) and not config.init_from
