"""Residual networks (He et al., arXiv:1512.03385), with the 3×3 stem that suits small images."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from optbench.spec.catalog import models as spec


def _normalised(plan: spec.Convolution) -> nn.Sequential:
    inputs, outputs, kernel, stride = plan
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs)))


class Block(nn.Module):
    def __init__(self, plan: spec.ResidualBlock) -> None:
        super().__init__()
        self.path = nn.ModuleList(map(_normalised, plan.path))
        self.shortcut = _normalised(plan.shortcut) if plan.shortcut else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.path[0](x)
        for layer in [*self.path][1:]:
            y = layer(y.relu_())
        return y.add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, options: spec.ResNet, data: spec.DataShape) -> None:
        super().__init__()
        plans = options.blocks()
        self.stem = _normalised(options.stem(data))
        self.blocks = nn.Sequential(*map(Block, plans))
        self.head = nn.Linear(plans[-1].path[-1].outputs, data.outputs)

    def forward(self, images: Tensor) -> Tensor:
        # Only the activations are channels-last: many optimizers call `view` on a filter.
        x = self.stem(images.contiguous(memory_format=torch.channels_last)).relu_()
        scores: Tensor = self.head(self.blocks(x).mean((2, 3)))
        return scores
