"""The models that the baselines train. Those that have kernels are written out, and tuned by hand.

Parameters are made in the same order as optbench's, so one seed gives both the same weights.
"""

from itertools import pairwise
from math import prod

from torch import nn

from optbench.models import build_model
from optbench.spec.catalog.models import DataShape
from optbench.spec.fields import Named


def perceptron(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def lenet(shape: tuple[int, ...], outputs: int, pool: str = "max") -> nn.Sequential:
    def block(inputs: int, channels: int) -> list[nn.Module]:
        convolution, relu = nn.Conv2d(inputs, channels, 5), nn.ReLU(inplace=True)
        if pool == "avg":
            return [convolution, relu, nn.AvgPool2d(2)]
        return [convolution, nn.MaxPool2d(2), relu]

    blocks = block(shape[0], 6) + block(6, 16)
    features = 16 * prod((side - 12) // 4 for side in shape[1:])
    return nn.Sequential(*blocks, *perceptron(features, 120, 84, outputs))


def network(name: str, shape: tuple[int, ...], outputs: int, **options: object) -> nn.Module:
    match name, options:
        case "lenet", _:
            return lenet(shape, outputs, str(options.get("pool", "max")))
        case "autoencoder", {"hidden": [*hidden]}:
            return perceptron(prod(shape), *hidden, *hidden[-2::-1], prod(shape))
        case "mlp", {"hidden": [*hidden]}:
            return perceptron(prod(shape), *hidden, outputs)
        case (("logistic" | "linear"), _):
            return perceptron(prod(shape), outputs)
    return build_model(Named(name=name, **options), DataShape("classification", shape, outputs))
