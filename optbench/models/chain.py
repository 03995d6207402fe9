"""A model whose layers each feed the next: all the dense ones, and LeNet."""

from typing import Protocol

import torch
from torch import Tensor

from optbench.models.kernels.cpu.blocks import as_blocks, from_blocks
from optbench.models.wide import State, WideModel


class Link(Protocol):
    def __call__(self, x: Tensor, state: State) -> Tensor: ...

    def on_blocks(self, x: Tensor, state: State) -> Tensor:
        """The same, with the examples in blocks, as `kernels.cpu` has them."""


class Chain(WideModel):
    links: list[Link]

    def __call__(self, inputs: Tensor, state: State) -> Tensor:
        if self.suits_blocks(inputs):
            x = as_blocks(inputs)
            for link in self.links:
                x = link.on_blocks(x, state)
            return from_blocks(x, inputs.shape[1])
        for link in self.links:
            inputs = link(inputs, state)
        return inputs

    def suits_blocks(self, inputs: Tensor) -> bool:
        return inputs.is_cpu and not torch.is_autocast_enabled("cpu")
