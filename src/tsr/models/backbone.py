"""Any model of timm, as a classifier to fine-tune."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self
from warnings import catch_warnings

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor, nn

from tsr.components import Share
from tsr.errors import InputError, blame, listed
from tsr.models.zoo import card_of, create_for_weights, import_timm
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
            if pretrained_file:
                self.net = _load(name, options, pretrained_file)
            else:
                self.net = import_timm().create_model(name, **options)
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
        super().train()  # LeViT and others drop the biases that they cached from older weights only here
        super().train(mode)
        for layer in _frozen_layers(self.net) if mode else ():
            layer.eval()
        return self


def _load(name: str, options: dict[str, Any], file: Path) -> Any:
    net, adapt = create_for_weights(name, **options)
    classifiers = _classifiers(net)
    with (
        blame("model.pretrained", f"is {file}, which does not hold weights for {name}"),
        catch_warnings(action="ignore"),
    ):
        weights = adapt(safetensors.torch.load_file(file))
    ours = {key: value for key, value in net.state_dict().items() if not within(key, classifiers)}
    fitting = {key: value for key, value in weights.items() if key in ours and value.shape == ours[key].shape}
    lacking = set(net.load_state_dict(fitting, strict=False).missing_keys)
    *stages, _ = _stages(net)  # a model that was pretrained without classes may lack more of its head
    parts = {key.partition(".")[0] for key in ours}  # and one may have had a second head
    missing = [key for stage in stages for key in stage if key in lacking]
    extra = [key for key in weights if key not in fitting and key.partition(".")[0] in parts]
    if odd := [key for key in [*missing, *extra] if not within(key, classifiers)]:
        raise InputError(
            f"'model.pretrained' is {file}, whose layers are not those of {name}: {listed(odd, 3):.200}. "
            "Set 'model.name' to the model that the weights are from."
        )
    return net


def _classifiers(net: Any) -> list[str]:
    """The layers that depend on the classes. A model may have several, and timm's two accounts of them differ."""
    heads = found if isinstance(found := net.get_classifier(), tuple) else [found]
    dense = {name: layer for name, layer in net.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}
    last = [part for head in heads for part in [part for part in head.modules() if part in dense.values()][-1:]]
    named = [named] if isinstance(named := net.pretrained_cfg.get("classifier") or (), str) else named
    if not (layers := [name for name, layer in dense.items() if layer in last or name in named]):
        raise InputError("'model.name' is an encoder that timm gives no classifier. Choose another.")
    return layers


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
