"""A network's layers, with their output shapes and costs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Layer(NamedTuple):
    name: str
    kind: str
    shape: tuple[int, ...]
    parameters: int
    multiply_adds: int


def summarise(network: nn.Module, channels: int, height: int, width: int) -> list[Layer]:
    """The layers in the order that they run. Multiply-adds are per image, of convolutions and dense layers."""
    layers = []
    names = {module: name for name, module in network.named_modules() if not list(module.children())}

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else ()
        parameters = sum(parameter.numel() for parameter in module.parameters())
        layers.append(Layer(names[module], type(module).__name__, shape, parameters, _multiply_adds(module, inputs)))

    hooks = [module.register_forward_hook(record) for module in names]
    training = network.training
    with torch.no_grad():
        network.eval()(torch.zeros(1, channels, height, width, device=next(network.parameters()).device))
    network.train(training)
    for hook in hooks:
        hook.remove()
    return layers


def layer_table(layers: list[Layer]) -> str:
    total = Layer("total", "", (), sum(x.parameters for x in layers), sum(x.multiply_adds for x in layers))
    lines = [f"{'layer':<16}{'kind':<20}{'output':<14}{'parameters':>12}{'multiply-adds':>16}"]
    for name, kind, shape, parameters, multiply_adds in [*layers, total]:
        lines.append(f"{name:<16}{kind:<20}{'×'.join(map(str, shape)):<14}{parameters:>12,}{multiply_adds:>16,}")
    return "\n".join(lines) + "\n"


def _multiply_adds(module: nn.Module, inputs: tuple[Tensor, ...]) -> int:
    if isinstance(module, nn.Conv2d):  # the plain convolution's output, whatever a subclass adds
        return nn.Conv2d.forward(module, inputs[0]).numel() * module.weight[0].numel()
    if isinstance(module, nn.Linear):
        return inputs[0].numel() * module.out_features
    return 0
