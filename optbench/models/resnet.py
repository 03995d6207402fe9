"""Residual networks (He et al., arXiv:1512.03385), with the 3×3 stem that suits small images."""

from torch import Tensor

from optbench.kernels.layouts import as_channels, as_runs
from optbench.kernels.norm import Twins
from optbench.models.layers import Linear, NormalisedConvolution
from optbench.models.wide import State, WideModel
from optbench.spec.catalog import models as spec


class Block:
    def __init__(self, model: WideModel, name: str, plan: spec.ResidualBlock) -> None:
        self.path = [
            NormalisedConvolution(model, f"{name}.path.{place}", convolution)
            for place, convolution in enumerate(plan.path)
        ]
        self.shortcut = (
            NormalisedConvolution(model, f"{name}.shortcut", plan.shortcut)
            if plan.shortcut
            else None
        )

    def __call__(self, inputs: Twins, state: State) -> Twins:
        x, shortcut = inputs
        if self.shortcut:
            shortcut = self.shortcut(shortcut, state, relu=False).main
        for layer in self.path[:-1]:
            x = layer(x, state).main
        return self.path[-1](x, state, shortcut)


class ResNet(WideModel):
    piece = 64

    def __init__(self, options: spec.ResNet, data: spec.DataShape) -> None:
        super().__init__()
        plans = options.blocks()
        self.stem = NormalisedConvolution(self, "stem", options.stem(data))
        self.blocks = [Block(self, f"blocks.{place}", plan) for place, plan in enumerate(plans)]
        self.head = Linear(self, "head", plans[-1].path[-1].outputs, data.outputs, "head")

    def __call__(self, inputs: Tensor, state: State) -> Tensor:
        x = self.stem(as_channels(inputs), state)
        for block in self.blocks:
            x = block(x, state)
        return self.head(as_runs(x.main.mean((2, 3)), state.runs), state)
