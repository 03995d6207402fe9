"""The network of Keller Jordan's cifar10-airbench (arXiv:2404.00498), in its version for Muon."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optbench.spec.catalog import models as spec

WHITENING_IMAGES = 5000
WHITENING_EPS = 5e-4
BIAS_EPOCHS = 3


class Whitening(nn.Module):
    """A frozen 2×2 convolution that decorrelates patches. Its bias trains for the first epochs."""

    filters: Tensor
    held_bias: Tensor
    examples_left: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(8 * channels))
        self.register_buffer("filters", torch.zeros(8 * channels, channels, 2, 2))
        self.register_buffer("held_bias", torch.zeros(8 * channels))
        self.register_buffer("examples_left", torch.tensor(0))

    def fit(self, images: Tensor, train_size: int) -> None:
        """The filters are the patches' eigenvectors, each over √λ, and their negatives."""
        patches = F.unfold(images, 2).transpose(1, 2).flatten(0, 1)  # [patches, 4·channels]
        values, vectors = torch.linalg.eigh((patches.T @ patches / len(patches)).double().cpu())
        filters = (vectors / (values + WHITENING_EPS).sqrt()).T
        self.filters.copy_(torch.cat([filters, -filters]).view(self.filters.shape))
        self.examples_left.fill_(BIAS_EPOCHS * train_size)

    def forward(self, images: Tensor) -> Tensor:
        # A copy is used afterwards, since momentum and decay would go on moving the parameter.
        bias = torch.where(self.examples_left > 0, self.bias, self.held_bias)
        if self.training:
            self.held_bias.copy_(bias.detach())
            self.examples_left.sub_(len(images))
        return F.conv2d(images, self.filters, bias)


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight.data[:inputs])
    return layer


def _norm(channels: int) -> nn.BatchNorm2d:
    layer = nn.BatchNorm2d(channels, eps=1e-12, momentum=0.4)
    layer.weight.requires_grad = False
    return layer


def _group(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *(_convolution(inputs, outputs), nn.MaxPool2d(2), _norm(outputs), nn.GELU()),
        *(_convolution(outputs, outputs), _norm(outputs), nn.GELU()),
    )


class Airbench(nn.Module):
    """Call `whitening.fit` with standardised training images before it is used."""

    def __init__(self, options: spec.Airbench, data: spec.DataShape) -> None:
        super().__init__()
        widths = options.widths(data)
        self.whitening = Whitening(data.inputs[0])
        self.groups = nn.Sequential(*(_group(*pair) for pair in pairwise(widths)))
        self.head = nn.Linear(widths[-1], data.outputs, bias=False)
        self.head.weight.data /= self.head.weight.data.std()
        self.averages_views = options.average_views

    def forward(self, images: Tensor) -> Tensor:
        if self.training or not self.averages_views:
            return self._scores(images)
        padded = F.pad(images, [1] * 4, "reflect")
        views = (0.25, images), (0.125, padded[..., :-2, :-2]), (0.125, padded[..., 2:, 2:])
        parts = [share * (self._scores(x) + self._scores(x.flip(-1))) for share, x in views]
        return torch.stack(parts).sum(0)

    def _scores(self, images: Tensor) -> Tensor:
        x = images.contiguous(memory_format=torch.channels_last)
        features = F.adaptive_max_pool2d(self.groups(F.gelu(self.whitening(x))), 1).flatten(1)
        scores: Tensor = self.head(features) / self.head.in_features
        return scores
