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
    names = {module: name for name, module in network.named_modules() if _is_layer(module)}

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else ()
        parameters = sum(parameter.numel() for parameter in module.parameters(recurse=False))
        cost = _multiply_adds(module, inputs, output)
        layers.append(Layer(names[module], type(module).__name__, shape, parameters, cost))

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
    first, second = max([16, *(len(x.name) + 1 for x in layers)]), max([20, *(len(x.kind) + 1 for x in layers)])
    lines = [f"{'layer':<{first}}{'kind':<{second}}{'output':<14}{'parameters':>12}{'multiply-adds':>16}"]
    for name, kind, shape, parameters, multiply_adds in [*layers, total]:
        output = "×".join(map(str, shape))
        lines.append(f"{name:<{first}}{kind:<{second}}{output:<14}{parameters:>12,}{multiply_adds:>16,}")
    return "\n".join(lines) + "\n"


def _is_layer(module: nn.Module) -> bool:
    """It has no parts, or weights of its own, as a batch norm with a built-in activation does."""
    return not list(module.children()) or bool(list(module.parameters(recurse=False)))


def _multiply_adds(module: nn.Module, inputs: tuple[Tensor, ...], output: object) -> int:
    if isinstance(module, nn.Conv2d) and type(module).__module__.startswith("timm.") and isinstance(output, Tensor):
        return output.numel() * module.weight[0].numel()  # it may pad its input itself
    if isinstance(module, nn.Conv2d):  # the plain convolution's output, whatever a subclass adds
        return nn.Conv2d.forward(module, inputs[0]).numel() * module.weight[0].numel()
    if isinstance(module, nn.Linear):
        return inputs[0].numel() * module.out_features
    return 0
