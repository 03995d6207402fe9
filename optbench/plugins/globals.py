"""What plugins keep in globals, on classes and around their problems, which runs would share."""

import inspect
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from optbench.plugins.importer import is_plugin_code
from optbench.problems.contract import Problem

DEPTH, ITEMS = 4, 16
_TRAINED: WeakSet[torch.UntypedStorage] = WeakSet()


def shared_state(problem: Problem) -> dict[tuple[str, str], object]:
    """A mark for each global, which changes when the global or something near inside it does.

    They are by name and module. The problem's functions count as globals.
    """
    modules = [(name, each) for name, each in [*sys.modules.items()] if is_plugin_code(each)]
    marks = {
        (name, module): _mark(value, DEPTH)
        for module, each in modules
        for name, value in _attributes(each)
    }
    functions = [(name, x) for name, x in vars(problem).items() if callable(x)]
    return marks | {(f"its problem's `{name}`", ""): _mark(x, DEPTH) for name, x in functions}


def claim_weights(params: Iterable[torch.Tensor]) -> bool:
    """False if another run has had some of them, as with a backbone that was loaded once."""
    storages = {p.untyped_storage() for p in params}
    are_new = _TRAINED.isdisjoint(storages)
    _TRAINED.update(storages)
    return are_new


def _attributes(owner: object) -> list[tuple[str, Any]]:
    attributes = [*getattr(owner, "__dict__", {}).items()]
    # torch notes on an optimizer's class that it has wrapped `step`.
    attributes = [(name, x) for name, x in attributes if not (name == "step" and callable(x))]
    return [(name, x) for name, x in attributes if name[:2] != "__"]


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
    return id(value), [_mark(each, depth - 1) for each in _inside(value)]


def _inside(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.nn.Module):
        yield from value.buffers()
    if isinstance(value, MethodType):
        yield value.__self__
    elif isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif type(value) is SimpleNamespace or _is_own(value):
        is_module = isinstance(value, torch.nn.Module)  # whose mode is set before each use
        yield from (x for name, x in _attributes(value) if not (is_module and name == "training"))
        if isinstance(value, FunctionType):
            yield from _captured(inspect.unwrap(value))


def _is_own(value: Any) -> bool:
    """What a data set caches for itself is no state of a run's."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return is_plugin_code(module) and not isinstance(value, torch.utils.data.Dataset)


def _captured(function: Any) -> Iterator[Any]:
    yield from getattr(function, "__defaults__", None) or ()
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # It is empty.
            yield from [] if isinstance(cell.cell_contents, type) else [cell.cell_contents]
