"""A model whose layers each feed the next: all the dense ones, and LeNet."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from optbench.kernels.cpu.blocks import empty_blocks, fill_blocks, from_blocks
from optbench.kernels.cpu.tape import Node, Tape
from optbench.models.wide import State, WideModel


class Link(Protocol):
    def __call__(self, x: Tensor, state: State) -> Tensor: ...

    def record(self, tape: Tape, x: Node, parameters: Sequence[Node]) -> Node:
        """The same, as CPU kernels on blocks of examples."""


class Chain(WideModel):
    links: list[Link]
    gains_from_recording = True
    """Whether on a CPU its own kernels are faster than the libraries'."""

    def __call__(self, inputs: Tensor, state: State) -> Tensor:
        for link in self.links:
            inputs = link(inputs, state)
        return inputs


class Recording:
    """A chain's pass on a CPU, for these very parameters, and any inputs of one shape."""

    def __init__(self, chain: Chain, like: Tensor, parameters: Sequence[Node]) -> None:
        self._tape, self._blocks = Tape(), empty_blocks(like)
        x = Node(self._blocks)
        for link in chain.links:
            x = link.record(self._tape, x, parameters)
        self._outputs = from_blocks(self._tape, x, like.shape[1])

    def forward(self, inputs: Tensor) -> Node:
        fill_blocks(self._blocks, inputs)
        self._tape.forward()
        return self._outputs

    def backward(self) -> None:
        """From the outputs' gradient, which the caller has written, to the parameters'."""
        self._tape.backward()
