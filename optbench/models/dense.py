"""Chains of linear layers: logistic and linear regression, the perceptron, the autoencoder."""

from collections import OrderedDict
from itertools import pairwise

from torch import nn

from optbench.spec.catalog.models import BinaryLogistic, DataShape, DenseOptions


def perceptron(sizes: list[int]) -> dict[str, nn.Module]:
    layers: dict[str, nn.Module] = {"flatten": nn.Flatten()}
    for number, (inputs, outputs) in enumerate(pairwise(sizes[:-1]), start=1):
        layers |= {f"fc{number}": nn.Linear(inputs, outputs), f"fc{number}_relu": nn.ReLU()}
    return layers | {"head": nn.Linear(sizes[-2], sizes[-1])}


def dense(options: DenseOptions, data: DataShape) -> nn.Sequential:
    return nn.Sequential(OrderedDict(perceptron(options.sizes(data))))


def binary_logistic(options: BinaryLogistic, data: DataShape) -> nn.Sequential:
    """With the first class's score held at 0, the cross-entropy is log(1 + exp(−y·score))."""
    head = nn.Linear(options.sizes(data)[0], 1, bias=options.bias)
    return nn.Sequential(OrderedDict(flatten=nn.Flatten(), head=head, scores=nn.ZeroPad1d((1, 0))))
