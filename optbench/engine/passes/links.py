"""A chain: a module whose layers each feed the next, and are all ones that have kernels.

Any `nn.Sequential` of such layers is one, whoever wrote it. Shapes are those of `kernels.layouts`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from optbench.engine.protocols import Unfit
from optbench.kernels.cpu.dense import affine_on_blocks
from optbench.kernels.cpu.pooled import pooled_convolution_on_blocks
from optbench.kernels.cpu.tape import Node, Tape
from optbench.kernels.dense import affine
from optbench.kernels.layouts import for_each_run
from optbench.kernels.pooled import pooled_convolution

MOST_CHANNELS = 16


class FullyConnected(NamedTuple):
    """A linear layer on all of an example's numbers, with or without ReLU."""

    relu: bool

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x = x if x.dim() == 3 else x.contiguous().flatten(2)
        y = affine(for_each_run(x, len(weight)), weight, bias)
        return y.relu() if self.relu else y

    def record(self, tape: Tape, x: Node, weight: Node, bias: Node) -> Node:
        """The same, as CPU kernels on blocks of examples."""
        flat = x.viewed(lambda blocks: blocks.flatten(2, -2))
        return affine_on_blocks(tape, flat, weight, bias, self.relu)


class PooledConvolution(NamedTuple):
    """A 5×5 convolution without padding, ReLU, and 2×2 pooling."""

    pool: str

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return pooled_convolution(x, weight, bias, self.pool)

    def record(self, tape: Tape, x: Node, weight: Node, bias: Node) -> Node:
        return pooled_convolution_on_blocks(tape, x, weight, bias, self.pool)


Link = FullyConnected | PooledConvolution

# What may follow a convolution, by the layers' own descriptions.
_POOLINGS = {
    (repr(nn.ReLU()), repr(nn.MaxPool2d(2))): "max",
    (repr(nn.MaxPool2d(2)), repr(nn.ReLU())): "max",
    (repr(nn.ReLU()), repr(nn.AvgPool2d(2))): "avg",
}


def links_of(model: nn.Module, example: Sequence[int]) -> list[Link]:
    """One for each weight and bias, in their order. Raises Unfit for any other module."""
    layers, links, is_flat = [*_layers(model)], list[Link](), len(example) == 1
    while layers:
        layer, *layers = layers
        following = tuple(repr(each).replace("inplace=True", "") for each in layers[:2])
        if repr(layer) == repr(nn.Flatten()):
            is_flat = True
        elif type(layer) is nn.Linear and is_flat:
            links.append(FullyConnected(relu := following[:1] == (repr(nn.ReLU()),)))
            layers = layers[relu:]
        elif _is_small_convolution(layer) and following in _POOLINGS:
            links.append(PooledConvolution(_POOLINGS[following]))
            layers = layers[2:]
        else:
            raise Unfit
    trained = sum(p.requires_grad for p in model.parameters())
    if trained != 2 * len(links) or not isinstance(links[-1], FullyConnected):
        raise Unfit
    return links


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    if "forward" in vars(module) or not type(module).__module__.startswith("torch.nn."):
        raise Unfit
    if type(module) is nn.Sequential:
        for child in module:
            yield from _layers(child)
    else:
        yield module


def _is_small_convolution(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.out_channels <= MOST_CHANNELS
        and (layer.kernel_size, layer.stride, layer.padding) == ((5, 5), (1, 1), (0, 0))
        and (layer.dilation, layer.groups) == ((1, 1), 1)
    )
