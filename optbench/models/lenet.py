"""LeNet-5 (LeCun et al., 1998), in its usual modern form with ReLU."""

from collections import OrderedDict

from torch import nn

from optbench.models.dense import perceptron
from optbench.spec.catalog.models import DataShape, LeNet


def lenet(options: LeNet, data: DataShape) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for name, inputs, outputs in [("conv1", data.inputs[0], 6), ("conv2", 6, 16)]:
        layers[name] = nn.Conv2d(inputs, outputs, 5)
        layers[f"{name}_relu"] = nn.ReLU()
        layers[f"{name}_pool"] = nn.MaxPool2d(2) if options.pool == "max" else nn.AvgPool2d(2)
    return nn.Sequential(layers | perceptron(options.dense_sizes(data)))
