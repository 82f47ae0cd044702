"""The models that the installed timm defines. Only these can be named, so a name is never a path or an address."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from tsr.errors import InputError, one_line, suggest
from tsr.extras import require_extra

BACKBONE = "tsr.models.backbone.Backbone"


def is_backbone(model: Mapping[str, Any]) -> bool:
    return model.get("_target_") == BACKBONE


def import_timm() -> ModuleType:
    """It takes seconds, and is optional."""
    require_extra("timm", "timm", "torchvision", "huggingface_hub")
    try:
        import timm
    except Exception as error:
        raise InputError(
            f"timm cannot be imported ({one_line(error):.150}). Install the torchvision that was built for your torch."
        ) from error
    return timm


def card_of(name: object) -> Any:
    """timm's `PretrainedCfg` for ARCHITECTURE or ARCHITECTURE.TAG: its input, and where its weights are."""
    timm = import_timm()
    architecture, dot, tag = str(name).partition(".")
    if not isinstance(name, str) or {":", "/", "\\"} & set(name):
        raise InputError(
            f"'model.name' is {name!r:.200}, but should be one of timm's own names, such as resnet18.a1_in1k. "
            "To use other weights for it, put them in a folder, and name that in 'model.pretrained'."
        )
    if architecture not in (known := timm.list_models()):
        offer = suggest(architecture[:200], known)
        offer = offer if offer.startswith("Did") else "timm.list_models() gives the names."
        raise InputError(f"'model.name' is {name!r:.200}, which timm {timm.__version__} does not have. {offer}")
    if dot and name not in (tagged := timm.list_models(f"{architecture}.*", include_tags=True)):
        offer = suggest(name[:200], tagged or [architecture])
        raise InputError(f"'model.name' has the tag {tag!r:.200}, which {architecture} does not have. {offer}")
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
