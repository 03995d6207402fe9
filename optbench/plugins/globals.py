"""What plugins keep in their modules' globals and on their classes, which all runs would share."""

import random
import sys
from collections import deque
from itertools import count, islice
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from optbench.plugins.importer import is_plugin_code

DEPTH, ITEMS = 4, 16


def shared_state() -> dict[str, object]:
    """A mark for each global, which changes when the global or something near inside it does."""
    return {
        name: _mark(value, DEPTH)
        for module in [*sys.modules.values()]
        if is_plugin_code(module)
        for name, value in _attributes(module)
    }


def _attributes(owner: object) -> list[tuple[str, Any]]:
    attributes = [*getattr(owner, "__dict__", {}).items()]
    # torch notes on an optimizer's class that it has wrapped `step`.
    return [(name, x) for name, x in attributes if name[:2] != "__" and name not in ("step",)]


def _mark(value: Any, depth: int) -> object:
    if isinstance(value, int | float | str | np.generic | count) or value is None:
        return repr(value)
    if not depth:
        return id(value)
    if isinstance(value, torch.Tensor):
        return id(value), value._version
    if isinstance(value, np.ndarray):
        return value.flat[:ITEMS].tobytes()
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return repr(value.__reduce__()[2] or value.bit_generator.state)  # type: ignore[union-attr]
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    if isinstance(value, dict | list | set | deque | tuple):
        items = islice(value.values() if isinstance(value, dict) else value, ITEMS)
        return len(value), [_mark(item, depth - 1) for item in items]
    is_own = is_plugin_code(sys.modules.get(getattr(value, "__module__", None) or ""))
    # What a data set caches for itself is no state of a run's.
    if (is_own and not isinstance(value, torch.utils.data.Dataset)) or type(
        value
    ) is SimpleNamespace:
        defaults = value.__defaults__ if isinstance(value, FunctionType) else None
        inside = [x for _, x in _attributes(value)]
        return [_mark(each, depth - 1) for each in [*inside, *(defaults or ())]]
    return id(value)
