"""A tensor that looks like one run's, and holds every run's."""

from typing import Any

import torch
from torch import Tensor

from optbench.engine.lockstep.numbers import Apart


class Stacked(Tensor):
    """It has the shape of `rows[run]`. Only `Operations` can compute with it."""

    __slots__ = ("rows",)
    rows: Tensor

    # Plain attributes here, since autograd never sees these tensors.
    grad: "Stacked | None" = None
    requires_grad = False

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        raise RuntimeError("a tensor of several runs was kept outside its optimizer")

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise Apart(f"{func} cannot be applied to several runs")


def stacked(rows: Tensor) -> Stacked:
    """Wrap [runs, ...] without a copy."""
    # Torch's argument parser looks at this tensor, and takes it as a number only if it is 0-d.
    result: Stacked = torch.Tensor._make_subclass(Stacked, rows if rows.ndim > 1 else rows[0])
    result.rows = rows
    return result
