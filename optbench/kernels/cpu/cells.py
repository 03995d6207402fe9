"""A vector in the guise of a tensor, so that element-wise torch code traces into a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch

from optbench.kernels.cpu.vectors import Vector

OPERATIONS: dict[object, Callable[..., Vector]] = {
    torch.abs: Vector.__abs__,
    torch.addcmul: lambda start, left, right: start + left * right,
    torch.div: Vector.__truediv__,
    torch.mul: Vector.__mul__,
    torch.sqrt: Vector.sqrt,
}


@dataclass
class Cell:
    """It has only the operations that AutoSGM's update uses."""

    vector: Vector
    shape = ()
    is_cpu = False  # which would ask for ways round MKL's slow paths

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, operands: tuple[Self, ...], named: dict[str, Self]
    ) -> Self:
        return named["out"]._set(OPERATIONS[function](*(each.vector for each in operands)))

    def __sub__(self, other: Self) -> "Cell":
        return Cell(self.vector - other.vector)

    def copy_(self, other: Self) -> Self:
        return self._set(other.vector)

    def add_(self, other: Self) -> Self:
        return self._set(self.vector + other.vector)

    def mul_(self, other: Self) -> Self:
        return self._set(self.vector * other.vector)

    def addcmul_(self, left: Self, right: Self, value: float = 1) -> Self:
        return self._set(self.vector + left.vector * value * right.vector)

    def lt_(self, other: Self) -> Self:
        return self._set(self.vector.full(1).where(other.vector > self.vector))

    def lerp_(self, end: Self, weight: Self) -> Self:
        return self._set(self.vector.lerp(end.vector, weight.vector))

    def _set(self, vector: Vector) -> Self:
        self.vector = vector
        return self
