"""A faster copy of a trained network, for inference."""

import copy
from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tsr.models.layers import use_plain_layers


def folded[Network: nn.Module](network: Network) -> Network:
    """Each batch norm that follows a convolution becomes part of it. tsr's own layers gain nothing on a few images."""
    if not all(type(part).__module__.startswith(("torch.", "tsr.")) for part in network.modules()):
        return network  # the user's layers may not survive a copy, or run in the order in which they stand
    network = copy.deepcopy(network).eval()
    use_plain_layers(network)
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for (first, convolution), (second, norm) in pairwise(list(layers.named_children())):
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                layers.add_module(first, fuse_conv_bn_eval(convolution, norm))
                layers.add_module(second, nn.Identity())
    return network
