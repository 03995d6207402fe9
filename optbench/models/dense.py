"""Chains of linear layers: logistic and linear regression, the perceptron, the autoencoder."""

from itertools import pairwise
from math import prod

from optbench.models.chain import Chain
from optbench.models.layers import FullyConnected
from optbench.models.wide import Kind, WideModel
from optbench.spec.catalog.models import DataShape, DenseOptions

# Weights in a layer, from which a library gains by packing them for the cache.
WIDE_LAYER = 2**20
# Each compiles kernels of its own, and keeps its outputs until the pass ends.
MOST_RECORDED_LAYERS = 12


def perceptron(model: WideModel, sizes: list[int]) -> list[FullyConnected]:
    hidden = [
        FullyConnected(model, f"fc{number}", inputs, outputs, relu=True)
        for number, (inputs, outputs) in enumerate(pairwise(sizes[:-1]), start=1)
    ]
    # Without hidden layers there is no body for the last one to be the head of.
    kind: Kind = "head" if hidden else "weight"
    return [*hidden, FullyConnected(model, "head", sizes[-2], sizes[-1], relu=False, kind=kind)]


class Dense(Chain):
    piece = 2048
    threads_from = 2**24

    def __init__(self, options: DenseOptions, data: DataShape) -> None:
        super().__init__()
        sizes = options.sizes(data)
        self.links = [*perceptron(self, sizes)]
        widest = max(map(prod, pairwise(sizes)))
        self.gains_from_recording = widest < WIDE_LAYER and len(self.links) <= MOST_RECORDED_LAYERS
