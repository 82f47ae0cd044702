"""The models that the installed timm defines. Only these can be named, so a name is never a path or an address."""

from collections.abc import Callable, Mapping
from inspect import signature
from types import ModuleType
from typing import Any

from tsr.errors import InputError, one_line, suggest
from tsr.extras import require_extra

BACKBONE = "tsr.models.backbone.Backbone"
Weights = dict[str, Any]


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


def create_for_weights(name: str, **options: Any) -> tuple[Any, Callable[[Weights], Weights]]:
    """A network, and timm's way of fitting weights to it, which resamples a transformer's position embeddings.

    timm hands that only to its own loader, which is replaced meanwhile. Given a file, the loader would pass over
    missing layers, and for some hybrid models download a second network.
    """
    timm, filters = import_timm(), {}

    def note(network: Any, *, filter_fn: Any = None, **_: Any) -> None:
        filters[network] = filter_fn

    builder = timm.models._builder
    loader, builder.load_pretrained = builder.load_pretrained, note
    try:
        network = timm.create_model(name, pretrained=True, **options)
    finally:
        builder.load_pretrained = loader

    def adapt(weights: Weights) -> Weights:
        if not (fit := filters[network]):
            return weights
        return fit(weights, network) if len(signature(fit).parameters) > 1 else fit(weights)

    return network, adapt
