"""LeNet-5 (LeCun et al., 1998), in its usual modern form with ReLU."""

from optbench.models.chain import Chain
from optbench.models.dense import perceptron
from optbench.models.layers import PooledConvolution
from optbench.spec.catalog import models as spec


class LeNet(Chain):
    piece = 256

    def __init__(self, options: spec.LeNet, data: spec.DataShape) -> None:
        super().__init__()
        self.links = [
            PooledConvolution(self, "conv1", (6, data.inputs[0], 5, 5), options.pool),
            PooledConvolution(self, "conv2", (16, 6, 5, 5), options.pool),
            *perceptron(self, options.dense_sizes(data)),
        ]
