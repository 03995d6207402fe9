"""A CPU's CUDA graph: the kernels that a function calls, to be called again without its Python.

Modules, autograd and vmap all end in calls to torch's kernels, and on a small model they take
longer than those do. A trace notes the calls, drops the ones that nothing needs, and writes the
rest out as one flat function.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from optbench.engine.protocols import Unfit
from optbench.kernels.cpu.substitutes import substitute_for

Result = TypeVar("Result")

aten = torch.ops.aten
READS_BACK = "it reads a tensor's value into Python"
# Others may read a tensor's values to choose a shape, and not say so.
KNOWN_LIBRARIES = "aten", "mkldnn", "optbench", "profiler"
_GET_DATA = vars(torch._C.TensorBase)["data"].__get__
_CHANGE_MEMORY = aten.resize_, aten.resize_as_, aten.set_


class Trace(NamedTuple):
    replay: Callable[[], None]
    draws: bool
    """Whether it takes numbers from torch's generator."""


def trace(function: Callable[[], Result]) -> tuple[Trace, Result]:
    """Call it once. A replay does the same to the bit, and writes the result's tensors anew.

    The result may hold those in lists, tuples and dicts.
    """
    recorder = _Recorder()
    with refusing_unseen_access(), recorder:
        result = function()
    for x in _tensors(result):
        recorder.keep(x)
    calls = _needed(recorder.calls)
    return Trace(_written_out(calls, recorder.constants), recorder.draws), result


class _Watcher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first call would import torch's compiler, which takes seconds."""
        return False


class Writes(_Watcher):
    """Notes the memory that kernels write into, whether or not that changes its numbers."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.addresses: set[int] = set()

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        for x in _written_by(func, args, kwargs or {}) if isinstance(func, OpOverload) else ():
            self.addresses |= {x.untyped_storage().data_ptr()} if _is_plain(x) else set()
        return func(*args, **kwargs or {})


@dataclass
class _Call:
    """One line of the flat function. A variable is a piece of memory that an earlier line made."""

    text: str = ""
    reads: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    """The variables that it makes or writes into."""
    has_effect: bool = False


class _Variable(NamedTuple):
    name: str
    dtype: torch.dtype
    layout: tuple[Any, ...]


class _Recorder(_Watcher):
    """Tensors are told apart by their memory, so any chain of views is at most one call."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.constants: dict[str, Any] = {}
        self.draws = False
        self._variables = WeakKeyDictionary[torch.UntypedStorage, _Variable]()
        self._generator_state = torch.get_rng_state()

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        _require_static(func, args)
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if (is_view and func is not aten.lift_fresh.default) or func.namespace == "profiler":
            return func(*args, **kwargs)
        if func is aten.lift_fresh.default:  # `torch.tensor(...)`, which may be changed in place
            func = aten.clone.default
        call = _Call()
        arguments = [self._text(x, call) for x in args]
        arguments += [f"{name}={self._text(x, call)}" for name, x in kwargs.items()]
        for x in _written_by(func, args, kwargs):
            variable = self._variables.get(x.untyped_storage())
            call.changes |= {variable.name} if variable else set()
            call.has_effect |= not variable
        kernel = substitute_for(func, args, kwargs) or func.op
        may_draw = torch.Tag.nondeterministic_seeded in func.tags
        with self._drawing(call) if may_draw else nullcontext():
            result = kernel(*args, **kwargs)
        given = {x.untyped_storage() for x in _tensors([args, kwargs])}
        names = self._names(result, given, call)
        call.text = f"{names} = {self._constant(kernel)}({', '.join(arguments)})"
        self.calls.append(call)
        return result

    def keep(self, x: Tensor) -> None:
        call = _Call(has_effect=True)
        call.text = f"{self._constant(x.detach())}.copy_({self._text(x, call)})"
        self.calls.append(call)

    def _text(self, x: Any, call: _Call) -> str:
        if type(x) in (list, tuple) and any(isinstance(each, Tensor) for each in x):
            return f"[{', '.join(self._text(each, call) for each in x)}]"
        if isinstance(x, torch.Generator):
            raise Unfit("its pass draws from a generator of its own")
        if not isinstance(x, Tensor):
            return self._constant(x)
        if (variable := self._variables.get(_memory_of(x))) is None:
            return self._constant(x.detach())
        if x.dtype != variable.dtype or x.is_conj() or x.is_neg():
            raise Unfit("its pass views a tensor as another type")
        call.reads.add(variable.name)
        is_whole = (layout := _layout(x)) == variable.layout
        return variable.name if is_whole else f"{variable.name}.as_strided{layout}"

    def _names(self, result: Any, given: set[torch.UntypedStorage], call: _Call) -> str:
        """What to assign it to."""
        if type(result) in (list, tuple):
            return f"[{', '.join(self._names(each, given, call) for each in result)}]"
        if not isinstance(result, Tensor) or (memory := _memory_of(result)) in given:
            return "_"
        name = f"v{len(self.calls)}_{len(call.changes)}"
        self._variables[memory] = _Variable(name, result.dtype, _layout(result))
        call.changes.add(name)
        return name

    def _constant(self, x: Any) -> str:
        self.constants[name := f"c{len(self.constants)}"] = x
        return name

    @contextmanager
    def _drawing(self, call: _Call) -> Iterator[None]:
        if not torch.get_rng_state().equal(self._generator_state):
            raise Unfit("its pass seeds torch's generator")
        yield
        before, self._generator_state = self._generator_state, torch.get_rng_state()
        if not before.equal(self._generator_state):
            call.has_effect = self.draws = True


def _require_static(func: OpOverload, args: Sequence[Any]) -> None:
    """What a replay calls, and on which shapes, must not depend on the numbers."""
    if func is aten.index.Tensor:
        is_dynamic = any(x.dtype in (torch.bool, torch.uint8) for x in _tensors(args[1]))
    else:
        is_dynamic = torch.Tag.dynamic_output_shape in func.tags
    if torch.Tag.data_dependent_output in func.tags:
        raise Unfit(READS_BACK)
    if is_dynamic or func.namespace not in KNOWN_LIBRARIES or func.overloadpacket in _CHANGE_MEMORY:
        raise Unfit(f"the shapes that {func.overloadpacket} gives may change from step to step")


@contextmanager
def refusing_unseen_access() -> Iterator[None]:
    """These reach a tensor's memory with no call to a kernel, so no replay would follow them."""

    def refuse(reason: str, *_: Any, **__: Any) -> None:
        raise Unfit(reason)

    rebinding = partial(refuse, "its pass assigns to a tensor's data; use copy_")
    reading = partial(refuse, READS_BACK)
    overrides = {"data": property(_GET_DATA, rebinding), "tolist": reading, "numpy": reading}
    for name, override in overrides.items():  # Tensor inherits all three.
        setattr(Tensor, name, override)
    try:
        yield
    finally:
        for name in overrides:
            delattr(Tensor, name)


def _needed(calls: Sequence[_Call]) -> list[tuple[_Call, set[str]]]:
    """Each with the variables that no later one reads."""
    needed, read_later = [], set[str]()
    for call in reversed(calls):
        if call.has_effect or call.changes & read_later:
            needed.append((call, (call.reads | call.changes) - read_later))
            read_later |= call.reads
    return needed[::-1]


def _written_out(
    calls: Sequence[tuple[_Call, set[str]]], constants: dict[str, Any]
) -> Callable[[], None]:
    lines = ["def replay():", " with grad_mode(), without_autograd():", "  pass"]
    lines += [f"  {call.text}; {' = '.join(['_', *spent])} = None" for call, spent in calls]
    # oneDNN's recurrent layers keep what their backward half needs only in grad mode.
    scope = {
        "grad_mode": torch.enable_grad,
        "without_autograd": torch._C._AutoDispatchBelowAutograd,
    }
    exec("\n".join(lines), scope := scope | constants)
    replay: Any = scope.pop("replay")
    return replay  # type: ignore[no-any-return]


def _written_by(func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    return _tensors(
        [args[at] if at < len(args) else kwargs.get(name) for at, name in _written(func)]
    )


@cache
def _written(func: OpOverload) -> list[tuple[int, str]]:
    """The places and names of the arguments that it writes into. BatchNorm does not own up."""
    return [
        (place, each.name)
        for place, each in enumerate(func._schema.arguments)
        if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_")
    ]


def _is_plain(x: Tensor) -> bool:
    return type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided and not x.is_nested


def _memory_of(x: Tensor) -> torch.UntypedStorage:
    if not _is_plain(x):
        raise Unfit("its pass uses a tensor that is not a plain, dense one")
    return x.untyped_storage()


def _layout(x: Tensor) -> tuple[Any, ...]:
    return tuple(x.shape), x.stride(), x.storage_offset()


def _tensors(x: Any) -> Iterator[Tensor]:
    if isinstance(x, Tensor):
        yield x
    elif isinstance(x, list | tuple | dict):
        for each in x.values() if isinstance(x, dict) else x:
            yield from _tensors(each)
