"""Chains of linear layers: logistic and linear regression, the perceptron, the autoencoder."""

from collections import OrderedDict
from itertools import pairwise

from torch import nn

from optbench.spec.catalog.models import DataShape, DenseOptions


def perceptron(sizes: list[int]) -> dict[str, nn.Module]:
    layers: dict[str, nn.Module] = {"flatten": nn.Flatten()}
    for number, (inputs, outputs) in enumerate(pairwise(sizes[:-1]), start=1):
        layers |= {f"fc{number}": nn.Linear(inputs, outputs), f"fc{number}_relu": nn.ReLU()}
    return layers | {"head": nn.Linear(sizes[-2], sizes[-1])}


def dense(options: DenseOptions, data: DataShape) -> nn.Sequential:
    return nn.Sequential(OrderedDict(perceptron(options.sizes(data))))
