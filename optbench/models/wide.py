"""A wide model computes many runs' networks at once, and owns no tensors.

Shapes, throughout this package: K runs, N examples, and G groups of neighbouring runs that share a
batch. Inputs are [G, N, ...], outputs are [K, N, ...], and each parameter is [K, ...].
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Kind = Literal["weight", "bias", "norm", "embedding", "head"]


class Slot(NamedTuple):
    """One run's parameter or buffer, named and shaped as in torch.nn."""

    name: str
    shape: tuple[int, ...]
    kind: Kind
    initialise: Callable[[Tensor], object]


class State(NamedTuple):
    """Where a model is evaluated. In training it updates the buffers in place."""

    parameters: Sequence[Tensor]
    buffers: Sequence[Tensor]
    training: bool
    mask_seeds: Sequence[int] = ()
    """One for each run, for a model that draws random numbers."""

    @property
    def runs(self) -> int:
        return len(self.parameters[0])


class WideModel:
    built_in = True
    """Its forward pass is known to draw no random numbers and to read nothing back to the host."""
    piece = 256
    """How many examples are best computed at once on a CPU, where there is a choice."""
    threads_from = 2**20
    """The weights times the examples of a step, from which more threads make it faster."""

    def __init__(self) -> None:
        self.parameters: list[Slot] = []
        self.buffers: list[Slot] = []

    def __call__(self, inputs: Tensor, state: State) -> Tensor:
        raise NotImplementedError

    def add_parameter(self, slot: Slot) -> int:
        """Returns its place in `State.parameters`."""
        self.parameters.append(slot)
        return len(self.parameters) - 1

    def add_buffer(self, slot: Slot) -> int:
        self.buffers.append(slot)
        return len(self.buffers) - 1

    def initial(self) -> tuple[list[Tensor], list[Tensor]]:
        """One run's parameters and buffers, drawn from torch's global generator."""
        return [*map(_initial, self.parameters)], [*map(_initial, self.buffers)]


def _initial(slot: Slot) -> Tensor:
    values = torch.empty(slot.shape)
    slot.initialise(values)
    return values
