"""Batches at fixed addresses, for passes that are replayed."""

from collections.abc import Hashable
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from optbench.engine.protocols import Unfit

MOST_SHAPES = 4


class HeldBatches:
    """One for each shape that has come."""

    def __init__(self) -> None:
        self._held: dict[Hashable, tuple[Any, list[Tensor]]] = {}

    def load(self, batch: Any) -> Any:
        """Gives the held batch of this shape, with these values in it."""
        key = _outline(batch, tensors := list[Tensor]())
        if key in self._held:
            torch._foreach_copy_(self._held[key][1], tensors)
        elif len(self._held) < MOST_SHAPES:
            _outline(copy := tree_map_only(Tensor, torch.clone, batch), own := list[Tensor]())
            if any(map(is_, own, tensors)):  # Later batches would overwrite the problem's data.
                raise Unfit("its batches are of a class of their own; give plain tuples or dicts")
            self._held[key] = copy, own
        else:
            raise Unfit("its batches keep changing shape; pad them to one")
        return self._held[key][0]


def _outline(part: Any, tensors: list[Tensor]) -> Hashable:
    """What a replay fixes of a batch. Its tensors are added to the list."""
    if isinstance(part, Tensor):
        if part.layout != torch.strided:
            raise Unfit
        tensors.append(part)
        return part.shape, part.stride(), part.dtype
    if isinstance(part, list | tuple):
        return type(part), *[_outline(each, tensors) for each in part]
    if isinstance(part, dict):
        return type(part), *[(name, _outline(each, tensors)) for name, each in part.items()]
    if isinstance(part, int | float | str | None):
        return part
    raise Unfit(f"its batches hold a {type(part).__name__}; give tensors, in tuples or dicts")
