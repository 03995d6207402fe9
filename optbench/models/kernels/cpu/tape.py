"""A pass whose memory and kernels are all chosen in advance: a CPU's answer to a CUDA graph.

A small model's step would otherwise be mostly Python, autograd and allocation.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor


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


@dataclass
class Tape:
    forward_calls: list[Callable[[], object]] = field(default_factory=list)
    backward_calls: list[Callable[[], object]] = field(default_factory=list)
    """Made from the last to the first."""

    def forward(self) -> None:
        for call in self.forward_calls:
            call()

    def backward(self) -> None:
        for call in reversed(self.backward_calls):
            call()
