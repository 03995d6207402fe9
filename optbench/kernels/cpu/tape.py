"""A pass whose memory and kernels are all chosen in advance: a CPU's answer to a CUDA graph.

A small model's step would otherwise be mostly Python, autograd and allocation.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

Call = Callable[[], object]


class Node(NamedTuple):
    value: Tensor
    grad: Tensor | None = None
    """Where the backward pass writes its gradient, if that is wanted."""

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "Node":
        return Node(view(self.value), None if self.grad is None else view(self.grad))

    def new(self, *shape: int) -> "Node":
        """Memory for what is computed from this."""
        grad = None if self.grad is None else self.grad.new_empty(shape)
        return Node(self.value.new_empty(shape), grad)


class Tape:
    def __init__(self) -> None:
        self._forward: list[Call] = []
        self._backward: list[Call] = []

    def add_forward(self, call: Call) -> None:
        self._forward.append(call)

    def add_backward(self, *calls: Call) -> None:
        """They are made in this order, ahead of those that earlier layers added."""
        self._backward[:0] = calls

    def forward(self) -> None:
        for call in self._forward:
            call()

    def backward(self) -> None:
        for call in self._backward:
            call()
