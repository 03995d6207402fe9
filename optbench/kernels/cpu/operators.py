"""Kernels as torch's own operators, so that a trace of a pass sees each as one call."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("optbench", "DEF")


def operator(function: Function) -> Function:
    """It must change none of its operands. `torch.library.custom_op` would add 30 µs to a call."""
    name = function.__name__.strip("_")
    _LIBRARY.define(name + torch.library.infer_schema(function, mutates_args=()))
    _LIBRARY.impl(name, function, "CPU")
    registered: Function = getattr(torch.ops.optbench, name).default
    return registered
