"""What runs would share: the globals and classes of plugins and their libraries, and problems."""

import inspect
import random
import sys
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice
from threading import Thread
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from optbench.plugins.importer import is_plugin_code
from optbench.problems.contract import Problem

DEPTH, ITEMS = 4, 16
_CLOCKS = {clock: clock() for clock in (time.time, time.monotonic, time.perf_counter)}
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


class LibraryState:
    """The same for installed libraries. Only numbers count, as many fill a table on first use."""

    def __init__(self, libraries: Collection[str]) -> None:
        self._libraries = libraries
        self._marks: dict[str, dict[str, object]] = {}
        self.note_new_modules()

    def note_new_modules(self) -> None:
        for module in [*sys.modules] if self._libraries else ():
            if module not in self._marks and module.partition(".")[0] in self._libraries:
                self._marks[module] = _numbers_in(module)

    def changed(self) -> list[str]:
        """By their full names. It takes a while for a large library."""
        return [
            f"{module}.{name}"
            for module, before in self._marks.items()
            for name, mark in _numbers_in(module).items()
            if mark != before.get(name)
        ]

    def with_users(self, libraries: set[str]) -> set[str]:
        """With those that have imported something of theirs, and would hold on to it."""
        users = {
            module.partition(".")[0]
            for module in self._marks
            for _, value in _attributes(sys.modules.get(module))
            if _home_of(value).partition(".")[0] in libraries
        }
        return libraries if users <= libraries else self.with_users(libraries | users)


def _numbers_in(module: str) -> dict[str, object]:
    marks = {}
    for name, value in _attributes(sys.modules.get(module)):
        with suppress(Exception):  # A library's objects may do anything when they are looked at.
            if _home_of(value) in (module, ""):
                marks[name] = _mark(value, DEPTH, module.partition(".")[0])
    return marks


def _home_of(value: Any) -> str:
    """The name of a module, or of the one that defines a class or a function."""
    if issubclass(type(value), ModuleType):
        return str(vars(value).get("__name__"))
    return str(value.__module__) if issubclass(type(value), type | FunctionType) else ""


def numbers_held(holders: Iterable[Any], files: Collection[str]) -> Iterator[Any]:
    """The tensors, arrays and numbers in these and in the globals of some plugins' `files`."""
    modules = {x.__file__: x for x in [*sys.modules.values()] if is_plugin_code(x)}
    own = [x for file in files for _, x in _attributes(modules.get(file))]
    waiting, seen = deque([*holders, *own]), dict[int, Any]()
    while waiting:
        if isinstance(value := waiting.popleft(), int | float | complex | np.generic | bytes):
            if type(value) is not float or not any(
                x <= value <= now() for now, x in _CLOCKS.items()
            ):
                yield value
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, torch.Tensor | np.ndarray):
                yield value
            elif isinstance(value, dict | list | deque | tuple):
                waiting += dict.values(value) if isinstance(value, dict) else value
            elif isinstance(value, torch.nn.Module | torch.optim.Optimizer):
                waiting += vars(value).values()
            else:
                waiting += _inside(value, "")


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


def _mark(value: Any, depth: int, library: str = "") -> object:
    """In a `library`, it is None for what holds no number."""
    if isinstance(value, int | float | np.generic | count):
        return repr(value)
    if isinstance(value, str) or value is None:
        return None if library else repr(value)
    if not depth:
        return None if library else id(value)
    if isinstance(value, torch.Tensor):
        return id(value), value._version
    if isinstance(value, np.ndarray):
        return value.flat[:ITEMS].tobytes()
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return repr(value.__reduce__()[2] or value.bit_generator.state)  # type: ignore[union-attr]
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    if isinstance(value, dict | list | set | deque | tuple):
        items = islice(dict.values(value) if isinstance(value, dict) else value, ITEMS)
        outside, inside = len(value), [*items]
    else:
        outside, inside = id(value), [*_inside(value, library)]
    marks = [mark for each in inside if (mark := _mark(each, depth - 1, library))]
    return (outside, marks) if marks or not library else None


def _inside(value: Any, library: str) -> Iterator[Any]:
    if isinstance(value, torch.nn.Module):
        yield from value.buffers()
    if isinstance(value, MethodType):
        yield value.__self__
    elif isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif type(value) is SimpleNamespace or _is_own(value, library):
        is_module = isinstance(value, torch.nn.Module)  # whose mode is set before each use
        yield from (x for name, x in _attributes(value) if not (is_module and name == "training"))
        if isinstance(value, FunctionType):
            yield from _captured(inspect.unwrap(value))


def _is_own(value: Any, library: str) -> bool:
    """What a data set caches for itself is no state of a run's, nor is a progress bar's thread."""
    name = str(getattr(value, "__module__", None))
    is_own = name.partition(".")[0] == library if library else is_plugin_code(sys.modules.get(name))
    return is_own and not isinstance(value, torch.utils.data.Dataset | Thread)


def _captured(function: Any) -> Iterator[Any]:
    yield from getattr(function, "__defaults__", None) or ()
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # It is empty.
            yield from [] if isinstance(cell.cell_contents, type) else [cell.cell_contents]
