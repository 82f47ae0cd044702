"""Any model of timm, as a classifier to fine-tune."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook as on_new_layer

from tsr.components import Share
from tsr.errors import InputError, blame, listed
from tsr.models.zoo import card_of, import_timm
from tsr.trust import within


class Backbone(nn.Module):
    """No setting makes it read or fetch anything. Only a run that starts training gives it a `pretrained_file`.

    So timm gets no argument but these: others of its own name files and addresses.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        channels: int,
        classes: int,
        size: int,
        name: str,
        pretrained: bool | str | None = True,
        freeze: Annotated[int, Field(ge=0)] | bool = 0,
        lr_scale: Annotated[float, Field(gt=0, le=1)] = 1.0,
        dropout: Share | None = None,
        drop_path: Share | None = None,
        *,
        pretrained_file: Path | None,
    ) -> None:
        super().__init__()
        card = card_of(name)
        if channels not in (1, 3):
            raise InputError(f"'preprocessing' gives {channels} channels, and {name} takes RGB or gray images.")
        options: dict[str, Any] = {"num_classes": classes, "drop_rate": dropout, "drop_path_rate": drop_path}
        if card.fixed_input_size:  # timm resamples the position embeddings to it
            options["img_size"] = (size, size)
        with blame("model", f"cannot be built as {name} for {size}×{size} images"):
            self.net = _load(name, options, pretrained_file) if pretrained_file else _create(name, options)
        for key in ("mean", "std"):  # a model file has them, whatever a later timm says
            self.register_buffer(key, 255 * torch.tensor(getattr(card, key), dtype=torch.float32).view(3, 1, 1))
        self.classifiers = [f"net.{layer}" for layer in _classifiers(self.net)]
        body = {key: weight for key, weight in self.named_parameters() if not within(key, self.classifiers)}
        for key in body.keys() & {f"net.{key}" for key in _frozen(self.net, name, freeze)}:
            body[key].requires_grad_(False)
        for weight in body.values() if pretrained else ():
            weight.lr_scale = lr_scale  # type: ignore[attr-defined]  # training/rates.py reads it
        self.train()

    def normalise(self, pixels: Tensor) -> Tensor:
        """From 0 to 255, to what the model was pretrained on."""
        return (pixels - self.mean) / self.std

    def forward(self, x: Tensor) -> Tensor:
        """A gray image is repeated in all three channels, as a gray photo was in pretraining."""
        return self.net(x.expand(-1, 3, -1, -1) if x.shape[1] == 1 else x)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in evaluation mode, so that batch norm keeps its statistics."""
        if self.training and not mode:
            super().train()  # LeViT and others drop their cached biases only here, which Lightning does not call
        super().train(mode)
        for layer in _frozen_layers(self.net) if mode else ():
            layer.eval()
        return self


def _create(name: str, options: dict[str, Any], **source: Any) -> Any:
    return import_timm().create_model(name, **options, **source)


def _load(name: str, options: dict[str, Any], file: Path) -> Any:
    """timm adapts the weights, but would pass over any that are missing or left over."""
    # No model has -1 classes, so the file's classifier is always dropped.
    source = {"file": str(file), "custom_load": False, "num_classes": -1}
    with blame("model.pretrained", f"is {file}, which does not hold weights for {name}"), _mismatches() as found:
        try:
            net = _create(name, options, pretrained=True, pretrained_cfg_overlay=source)
        except RuntimeError as error:  # it lists every layer
            raise ValueError(f"{error!s:.300}") from error
    *stages, _ = _stages(net)  # a model that was pretrained without classes may lack more of its head
    parts = {key.partition(".")[0] for key in net.state_dict()}  # and one may have had a second head
    missing = [key for stage in stages for key in stage if key in found[-1].missing_keys]
    extra = [key for key in found[-1].unexpected_keys if key.partition(".")[0] in parts]
    if odd := [key for key in [*missing, *extra] if not within(key, _classifiers(net))]:
        raise InputError(
            f"'model.pretrained' is {file}, whose layers are not those of {name}: {listed(odd, 3):.200}. "
            "Set 'model.name' to the model that the weights are from."
        )
    return net


@contextmanager
def _mismatches() -> Iterator[list[Any]]:
    """What `load_state_dict` returns, for networks that are built meanwhile. timm only logs it."""
    found: list[Any] = []
    logger = logging.getLogger("timm")
    with ExitStack() as undo:

        def watch(owner: nn.Module, name: str, layer: nn.Module) -> None:
            undo.enter_context(owner.register_load_state_dict_post_hook(lambda _, keys: found.append(keys)))

        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        undo.enter_context(on_new_layer(watch))
        yield found


def _classifiers(net: Any) -> list[str]:
    """The layers that depend on the classes. A distilled model has two."""
    layers = found if isinstance(found := net.get_classifier(), tuple) else [found]
    last = [[part for part in layer.modules() if isinstance(part, nn.Linear | nn.Conv2d)][-1] for layer in layers]
    return [name for name, layer in net.named_modules() if layer in last]


def _stages(net: Any) -> list[list[str]]:
    """The weights' names in timm's own coarse groups: the stem, each stage or transformer block, and the head."""
    return list(import_timm().models.group_parameters(net, net.group_matcher(coarse=True)).values())


def _frozen(net: Any, name: str, freeze: int | bool) -> list[str]:
    if freeze is True:
        return [key for key, _ in net.named_parameters()]
    stages = _stages(net)[:-1] if freeze else []
    if freeze > len(stages):
        raise InputError(
            f"'model.freeze' is {freeze}, but {name} has {len(stages)} stages, with its stem. "
            "To train only the classifier, set model.freeze=true."
        )
    return [key for stage in stages[:freeze] for key in stage]


def _frozen_layers(layer: nn.Module) -> Iterator[nn.Module]:
    if any(weight.requires_grad for weight in layer.parameters()):
        for child in layer.children():
            yield from _frozen_layers(child)
    elif next(layer.parameters(), None) is not None:
        yield layer
