"""A tensor that looks like one run's, and holds every run's."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from optbench.engine.lockstep.numbers import Apart


class Stacked(Tensor):
    """It has the shape of `rows[run]`. Only `Operations` can compute with it."""

    __slots__ = ("cell", "known_rows")
    known_rows: Tensor
    """Its memory, in which the backlog's changes may still be missing."""
    cell: Any
    """Its place in the backlog, or None."""
    finish_backlog: ClassVar[Callable[[], None] | None] = None

    # Plain attributes here, since autograd never sees these tensors.
    grad: "Stacked | None" = None
    requires_grad = False
    __hash__ = object.__hash__

    @property
    def rows(self) -> Tensor:
        if Stacked.finish_backlog:
            Stacked.finish_backlog()
        return self.known_rows

    @rows.setter
    def rows(self, rows: Tensor) -> None:
        self.known_rows, self.cell = rows, None

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        raise RuntimeError("a tensor of several runs was kept outside its optimizer")

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise Apart(f"{func} cannot be applied to several runs")


# Torch's argument parser looks at the tensor itself, and takes it as a number only if it is 0-d.
_NUMBER, _ELEMENTS = torch.empty((), device="cpu"), torch.empty(2, device="cpu")
_subclass = torch.Tensor._make_subclass


def stacked(rows: Tensor) -> Stacked:
    """Wrap [runs, ...] without a copy."""
    result: Stacked = _subclass(Stacked, rows if rows.ndim > 1 else rows.select(0, 0))
    result.known_rows, result.cell = rows, None
    return result


def awaited(cell: Any, has_elements: bool) -> Stacked:
    result: Stacked = _subclass(Stacked, _ELEMENTS if has_elements else _NUMBER)
    result.cell = cell
    return result
