"""Python numbers that differ between runs, and what happens where one value is needed."""

import builtins
import inspect
import math
import operator
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

NUMBERS = int, float, np.integer, np.floating
KEPT_COLUMNS = 64

raised: ContextVar[list["Apart"]] = ContextVar("raised")
"""Collects each `Apart` as it is made, since a bare `except:` in an optimizer can swallow one."""


class Apart(BaseException):
    """The runs cannot go on as one. Those with equal `keys` can; without keys, none can.

    It is no `Exception`, so that an optimizer's own handlers let it pass.
    """

    def __init__(self, reason: str, keys: Sequence[Hashable] | None = None) -> None:
        super().__init__(reason)
        self.reason, self.keys = reason + _place(), keys
        raised.get([]).append(self)


def _place() -> str:
    """The optimizer's line that is running, for its author to mend."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if module == f"{__package__}.cohort":
            break
        is_torchs = module.partition(".")[0] == "torch" and not module.startswith("torch.optim")
        if not (is_torchs or module.startswith(__package__)):
            return f" ({Path(frame.f_code.co_filename).name}, line {line})"
    return ""


def agreed(values: Sequence[Any], what: str) -> Any:
    if values.count(values[0]) < len(values):
        raise Apart(f"the runs differ in {what}", values)
    return values[0]


def gathered(values: list[Any]) -> Any:
    """One value for each run, as one value for all."""
    first = values[0]
    if values.count(first) == len(values):
        return first
    if all(issubclass(kind, NUMBERS) and kind is not bool for kind in {*map(type, values)}):
        return Varying(values)
    return agreed(values, "a condition" if isinstance(first, bool | np.bool) else "a value")


def for_each_run(function: Callable[..., Any], *args: Any) -> Any:
    columns = [x.values if type(x) is Varying else repeat(x) for x in args]
    try:
        return gathered(list(map(function, *columns)))
    except Exception as error:  # It may be one run's alone, so the optimizer must not handle it.
        raise Apart(f"arithmetic raised {error!r}") from error


class Varying:
    """A number for each run. Arithmetic is Python's own, run by run, so it is exact."""

    __slots__ = ("values",)

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def column(self, like: Tensor) -> Tensor:
        """The values as [runs, 1, ...], to broadcast against `like`."""
        return _column(tuple(self.values), like.dtype, like.device, like.ndim)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(lr, float)` holds, as it does for each run."""
        kind = type(self.values[0])
        return (
            kind
            if kind is not int
            else next((type(x) for x in self.values if type(x) is not int), int)
        )

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self.values[0], name):
            raise AttributeError(name)
        return getattr(agreed(self.values, f"a number whose {name} is used"), name)

    def __bool__(self) -> bool:
        return bool(for_each_run(bool, self))

    def __int__(self) -> int:
        return int(agreed([int(x) for x in self.values], "a number given to int()"))

    def __float__(self) -> float:
        return float(agreed(self.values, "a number given to float()"))

    def __index__(self) -> int:
        return operator.index(agreed(self.values, "a count"))

    def __hash__(self) -> int:
        return hash(agreed(self.values, "a key"))

    def __format__(self, spec: str = "") -> str:
        return str(agreed([format(x, spec) for x in self.values], "a number made into text"))

    __repr__ = __format__

    def __deepcopy__(self, memo: Any) -> "Varying":
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__" or options or any(type(x) is np.ndarray for x in args):
            raise Apart("a number that differs between the runs meets a numpy array")
        return for_each_run(ufunc, *args)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        """Having this makes torch accept it for any argument. `Operations` answers first."""
        raise RuntimeError("a number of several runs was kept outside its optimizer")


@lru_cache(KEPT_COLUMNS)
def _column(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device, ndim: int) -> Tensor:
    """Optimizers work out the same numbers for each parameter, and many at each step."""
    if not math.hypot(*values) < torch.finfo(dtype).max:
        raise OverflowError  # Torch refuses some such numbers, which each run must see for itself.
    column = torch.tensor(values, dtype=dtype).view(-1, *[1] * (ndim - 1))
    return column.to(device, non_blocking=True)


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Varying, *others: Any) -> Any:
        if others and isinstance(others[0], Tensor):
            return NotImplemented
        if reflected:
            return for_each_run(function, *others, self)
        return for_each_run(function, self, *others)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Varying, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(Varying, f"__r{_name}__", _method(getattr(operator, _name), reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs"):
    setattr(Varying, f"__{_name}__", _method(getattr(operator, _name)))
for _function in (round, math.floor, math.ceil, math.trunc):
    setattr(Varying, f"__{_function.__name__}__", _method(_function))


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    def lifted(*args: Any, **options: Any) -> Any:
        if options or Varying not in map(type, args) or any(isinstance(x, Tensor) for x in args):
            return function(*args, **options)
        return for_each_run(function, *args)

    return lifted


_MATH = "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "pow", "cos", "sin", "tanh", "fabs"
_NAMES = {math: (*_MATH, "isnan", "isinf", "isfinite"), builtins: ("min", "max")}
_PLAIN = {module: {n: getattr(module, n) for n in names} for module, names in _NAMES.items()}
_LIFTED = {module: {n: _lifted(f) for n, f in plain.items()} for module, plain in _PLAIN.items()}


@contextmanager
def varying_math() -> Iterator[None]:
    """Let `math.sqrt`, `max` and their like take a `Varying`. Other arguments see no change.

    They offer no hook, and would part any runs that differ in a beta.
    """
    for module, functions in _LIFTED.items():
        vars(module).update(functions)
    try:
        yield
    finally:
        for module, functions in _PLAIN.items():
            vars(module).update(functions)
