"""How Python's objects are taken apart and put together again."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable
from enum import Enum
from functools import partial
from itertools import chain
from logging import Logger
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any, NamedTuple
from weakref import ref

import numpy as np
import torch

from optbench.engine.lockstep.numbers import NUMBERS

CONSTANTS = (
    *(NoneType, *NUMBERS, complex, np.bool, str, bytes, range, frozenset, Enum, Logger),
    *(type, ModuleType, torch.dtype, torch.device, torch.Size, torch.memory_format),
)


class Form(NamedTuple):
    """How to take one kind of object apart. One that can change is made blank, and then filled."""

    parts: Callable[[Any], list[Any]]
    make: Callable[[Any, list[Any]], Any]
    fill: Callable[[Any, list[Any]], None] | None = None
    key: Callable[[Any], Hashable] = lambda x: None
    """What objects must share, besides their type, to be joined."""


def _items(mapping: dict[Any, Any]) -> list[Any]:
    return list(chain.from_iterable(mapping.items()))


def _fill_dict(mapping: dict[Any, Any], parts: list[Any]) -> None:
    mapping.clear()
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        mapping[key] = value


def _fill_defaultdict(mapping: defaultdict[Any, Any], parts: list[Any]) -> None:
    mapping.default_factory = parts[0]
    _fill_dict(mapping, parts[1:])


def _fill_collection(collection: Any, parts: list[Any]) -> None:
    collection.clear()
    (collection.update if type(collection) is set else collection.extend)(parts)


def _make_function(like: FunctionType, parts: list[Any]) -> FunctionType:
    defaults, keyword_defaults, closure, attributes = parts
    function = FunctionType(like.__code__, like.__globals__, like.__name__, defaults, closure)
    function.__qualname__, function.__module__ = like.__qualname__, like.__module__
    function.__kwdefaults__, function.__dict__ = keyword_defaults, attributes
    return function


_DICT = Form(_items, lambda x, _: type(x)(), _fill_dict)
OBJECT = Form(
    lambda x: _items(vars(x)),
    lambda x, _: x.__new__(type(x)),
    lambda x, parts: _fill_dict(vars(x), parts),
)
_TUPLE = Form(list, lambda x, parts: tuple.__new__(type(x), parts))
_FORMS: dict[type, Form] = {
    **dict.fromkeys((dict, OrderedDict, Counter), _DICT),
    defaultdict: Form(lambda x: [x.default_factory, *_items(x)], _DICT.make, _fill_defaultdict),
    list: Form(list, _DICT.make, _fill_collection),
    set: Form(list, _DICT.make, _fill_collection, frozenset),
    deque: Form(list, lambda x, _: deque(maxlen=x.maxlen), _fill_collection, lambda x: x.maxlen),
    tuple: _TUPLE,
    SimpleNamespace: OBJECT,
    CellType: Form(
        lambda x: [x.cell_contents],
        _DICT.make,
        lambda x, parts: setattr(x, "cell_contents", parts[0]),
    ),
    FunctionType: Form(
        lambda x: [x.__defaults__, x.__kwdefaults__, x.__closure__, vars(x)],
        _make_function,
        key=lambda x: x.__code__,
    ),
    ref: Form(lambda x: [x()], lambda _, parts: ref(parts[0])),
    MethodType: Form(lambda x: [x.__func__, x.__self__], lambda _, parts: MethodType(*parts)),
    partial: Form(
        lambda x: [x.func, x.args, x.keywords],
        lambda _, parts: partial(parts[0], *parts[1], **parts[2]),
    ),
}


def form_of(x: Any) -> Form | None:
    kind: Any = type(x)
    if kind in _FORMS:
        return _FORMS[kind]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _TUPLE
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    is_python = kind.__new__ is object.__new__ and kind.__dictoffset__ and not has_slots
    return OBJECT if is_python else None


def is_constant(x: Any) -> bool:
    if type(x) is BuiltinFunctionType:
        return isinstance(x.__self__, ModuleType | NoneType)
    if type(x) is FunctionType:
        return "<locals>" not in x.__code__.co_qualname
    return issubclass(type(x), CONSTANTS)
