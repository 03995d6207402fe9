"""A list of calls to kernels, written out as one function with nothing else in it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from optbench.kernels.cpu.launch import Launch

# No value lasts from one function's call to the next, so all of them use the same memory.
_SCRATCH = WeakValueDictionary[tuple[int, int], torch.UntypedStorage]()


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Variable(NamedTuple):
    """A piece of memory that a call makes."""

    name: str
    dtype: torch.dtype
    layout: Layout
    bytes: int


class View(NamedTuple):
    variable: Variable
    layout: Layout


@dataclass
class Call:
    """Its arguments are views and constants. A launch has its result as the first of them."""

    kernel: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    results: Any = None
    """A variable, None, or a list of such."""
    reads: set[Variable] = field(default_factory=set)
    changes: set[Variable] = field(default_factory=set)
    """Those that it makes or writes into."""
    has_effect: bool = False


def written_out(calls: Sequence[Call]) -> Callable[[], None]:
    """Without the calls that have no effect, and whose results nothing needs."""
    needed, read_later = [], set[Variable]()
    for call in reversed(calls):
        if call.has_effect or call.changes & read_later:
            needed.append((call, (call.reads | call.changes) - read_later))
            read_later |= call.reads
    writer = _Writer()
    for call, spent in reversed(needed):
        writer.write(call, spent)
    return writer.function()


class _Writer:
    """torch's kernels allocate their results. Ours get scratch memory, at fixed addresses."""

    def __init__(self) -> None:
        # oneDNN's recurrent layers keep what their backward half needs only in grad mode.
        self._scope: dict[str, Any] = {
            "grad_mode": torch.enable_grad,
            "without_autograd": torch._C._AutoDispatchBelowAutograd,
        }
        self._lines = ["pass"]
        self._made: set[Variable] = set()
        self._fixed: dict[Variable, torch.UntypedStorage] = {}
        self._free = defaultdict[int, list[torch.UntypedStorage]](list)
        self._taken = defaultdict[int, Iterator[int]](count)

    def write(self, call: Call, spent: set[Variable]) -> None:
        if isinstance(call.kernel, Launch):
            self._launch(call.kernel, call.args)
        else:
            arguments = [*map(self._text, call.args)]
            arguments += [f"{name}={self._text(x)}" for name, x in call.kwargs.items()]
            kernel = self._constant(call.kernel)
            self._lines.append(f"{_target(call.results)} = {kernel}({', '.join(arguments)})")
        self._made |= call.changes
        for variable in sorted(spent, key=lambda each: each.name):
            if variable in self._fixed:
                self._free[variable.bytes].append(self._fixed.pop(variable))
            else:
                self._lines.append(f"_ = {variable.name} = None")

    def function(self) -> Callable[[], None]:
        head = "def replay():\n with grad_mode(), without_autograd():"
        exec("\n  ".join([head, *self._lines]), self._scope)
        replay: Callable[[], None] = self._scope.pop("replay")
        return replay

    def _launch(self, launch: Launch, operands: Sequence[View | Tensor]) -> None:
        if isinstance(result := operands[0], View) and result.variable not in self._made:
            self._fixed[result.variable] = self._scratch(result.variable.bytes)
        self._constant(launch)  # It owns the code.
        for place, x in zip(launch.address_places, operands, strict=True):
            cell = f"{self._constant(launch.table)}[{place}]"
            if isinstance(x, Tensor):
                self._lines.append(f"{cell} = {self._constant(x.data_ptr)}()")
            elif (variable := x.variable) in self._fixed:
                launch.table[place] = self._fixed_view(x).data_ptr()
            else:
                shift = (x.layout.offset - variable.layout.offset) * variable.dtype.itemsize
                self._lines.append(f"{cell} = {variable.name}.data_ptr() + {shift}")
        self._lines.append(f"{self._constant(launch.quickest_call)}()")

    def _scratch(self, size: int) -> torch.UntypedStorage:
        if self._free[size]:
            return self._free[size].pop()
        memory = _SCRATCH.setdefault((size, next(self._taken[size])), torch.UntypedStorage(size))
        self._constant(memory)
        return memory

    def _fixed_view(self, x: View) -> Tensor:
        empty, (shape, strides, offset) = torch.empty(0, dtype=x.variable.dtype), x.layout
        return empty.set_(self._fixed[x.variable], offset, shape, strides)

    def _text(self, x: Any) -> str:
        if type(x) is list and any(isinstance(each, View) for each in x):
            return f"[{', '.join(map(self._text, x))}]"
        if not isinstance(x, View):
            return self._constant(x)
        if x.variable in self._fixed:
            return self._constant(self._fixed_view(x))
        is_whole = x.layout == x.variable.layout
        return x.variable.name + ("" if is_whole else f".as_strided{tuple(x.layout)}")

    def _constant(self, x: Any) -> str:
        self._scope[name := f"c{len(self._scope)}"] = x
        return name


def _target(results: Any) -> str:
    if type(results) is list:
        return f"[{', '.join(map(_target, results))}]"
    return results.name if results else "_"
