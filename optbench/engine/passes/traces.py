"""A CPU's CUDA graph: the kernels that a function calls, to be called again without its Python.

Modules, autograd and vmap all end in calls to torch's kernels, and on a small model they take
longer than those do. A trace notes the calls, and `flat_code` makes one function of them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from optbench.engine.passes.flat_code import Call, Layout, Variable, View, written_out
from optbench.engine.protocols import Unfit
from optbench.kernels.cpu.launch import Launch, tracer
from optbench.kernels.cpu.substitutes import substitute_for

Result = TypeVar("Result")

aten = torch.ops.aten
READS_BACK = "it reads a tensor's value into Python"
# Others may read a tensor's values to choose a shape, and not say so.
KNOWN_LIBRARIES = "aten", "mkldnn", "profiler"
_GET_DATA = vars(torch._C.TensorBase)["data"].__get__
_CHANGE_MEMORY = aten.resize_, aten.resize_as_, aten.set_
# `torch.tensor([x, y])` converts its items where no mode sees it.
_CONVERSIONS = "__bool__", "__complex__", "__float__", "__index__", "__int__"
_READERS = "tolist", "numpy", "__dlpack__", "tensor_split", *_CONVERSIONS


class Trace(NamedTuple):
    replay: Callable[[], None]
    draws: bool
    """Whether it takes numbers from torch's generator."""


def trace(
    function: Callable[[], Result], before_writing: Callable[[Tensor], None] = lambda _: None
) -> tuple[Trace, Result]:
    """Call it once. A replay does the same to the bit, and writes the result's tensors anew.

    The result may hold those in lists, tuples and dicts. `before_writing` hears of each change to
    a tensor that the function did not make.
    """
    recorder = _Recorder(before_writing)
    token = tracer.set(recorder.note_launch)
    try:
        with refusing_unseen_access(), recorder:
            result = function()
    finally:
        tracer.reset(token)
    for x in _tensors(result):
        recorder.keep(x)
    return Trace(written_out(recorder.calls), recorder.draws), result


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


class _Recorder(_Watcher):
    """Tensors are told apart by their memory, so any chain of views is at most one call."""

    def __init__(self, before_writing: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._before_writing = before_writing
        self.calls: list[Call] = []
        self.draws, self._numbers = False, count()
        self._variables = WeakKeyDictionary[torch.UntypedStorage, Variable]()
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
        given = {_memory_of(x) for x in _tensors([args, kwargs])}
        written = [*_written_by(func, args, kwargs)]
        for x in written:
            if _memory_of(x) not in self._variables:
                self._before_writing(x)
        if substitute := substitute_for(func, args, kwargs):
            launch, operands = substitute
            launch()
            self._made(operands[0], given)
            self.note_launch(launch, operands, 1)
            return operands[0]
        call = self._call(func.op, args, written)
        call.kwargs = {name: self._operand(x, call) for name, x in kwargs.items()}
        may_draw = torch.Tag.nondeterministic_seeded in func.tags
        with self._drawing(call) if may_draw else nullcontext():
            result = func(*args, **kwargs)
        call.results = self._made(result, given)
        call.changes.update(_variables_in(call.results))
        call.has_effect |= result is None and not written  # It is there to raise.
        return result

    def note_launch(self, launch: Launch, operands: Sequence[Tensor], results: int) -> None:
        launch.let_go()
        self._call(launch, operands, operands[:results])

    def keep(self, x: Tensor) -> None:
        self._call(x.detach().copy_, [x], []).has_effect = True

    def _call(self, kernel: Any, args: Sequence[Any], written: Iterable[Tensor]) -> Call:
        changed = [self._variables.get(_memory_of(x)) for x in written]
        call = Call(kernel, changes={*filter(None, changed)}, has_effect=None in changed)
        call.args = [self._operand(x, call) for x in args]
        self.calls.append(call)
        return call

    def _operand(self, x: Any, call: Call) -> Any:
        if type(x) in (list, tuple) and any(isinstance(each, Tensor) for each in x):
            return [self._operand(each, call) for each in x]
        if isinstance(x, torch.Generator):
            raise Unfit("its pass draws from a generator of its own")
        if not isinstance(x, Tensor):
            return x
        if (variable := self._variables.get(_memory_of(x))) is None:
            return x.detach()
        if x.dtype != variable.dtype or x.is_conj() or x.is_neg():
            raise Unfit("its pass views a tensor as another type")
        call.reads.add(variable)
        return View(variable, _layout(x))

    def _made(self, result: Any, given: set[torch.UntypedStorage]) -> Any:
        """The result, with a variable for each new tensor and None for anything else."""
        if type(result) in (list, tuple):
            return [self._made(each, given) for each in result]
        if not isinstance(result, Tensor) or (memory := _memory_of(result)) in given:
            return None
        name = f"v{next(self._numbers)}"
        self._variables[memory] = Variable(name, result.dtype, _layout(result), memory.nbytes())
        return self._variables[memory]

    @contextmanager
    def _drawing(self, call: Call) -> Iterator[None]:
        if not torch.get_rng_state().equal(self._generator_state):
            raise Unfit("its pass seeds torch's generator")
        yield
        before, self._generator_state = self._generator_state, torch.get_rng_state()
        if not before.equal(self._generator_state):
            call.has_effect = self.draws = True


def _require_static(func: OpOverload, args: Sequence[Any]) -> None:
    """What a replay calls, and on which shapes, must not depend on the numbers."""
    if torch.is_inference_mode_enabled():  # There `reshape` is one call, and passes for a view.
        raise Unfit("its pass uses inference_mode; use no_grad")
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
    overrides: dict[tuple[Any, str], Any] = {(Tensor, name): reading for name in _READERS}
    overrides |= {
        (torch, "tensor_split"): reading,
        (Tensor, "data"): property(_GET_DATA, rebinding),
    }
    with ExitStack() as undo:
        for (owner, name), override in overrides.items():
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, override)
        yield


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


def _variables_in(results: Any) -> Iterator[Variable]:
    for each in results if type(results) is list else [results]:
        yield from _variables_in(each) if type(each) is list else filter(None, [each])


def _is_plain(x: Tensor) -> bool:
    return type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided and not x.is_nested


def _memory_of(x: Tensor) -> torch.UntypedStorage:
    if not _is_plain(x):
        raise Unfit("its pass uses a tensor that is not a plain, dense one")
    return x.untyped_storage()


def _layout(x: Tensor) -> Layout:
    return Layout(tuple(x.shape), x.stride(), int(x.storage_offset()))


def _tensors(x: Any) -> Iterator[Tensor]:
    if isinstance(x, Tensor):
        yield x
    elif isinstance(x, list | tuple | dict):
        for each in x.values() if isinstance(x, dict) else x:
            yield from _tensors(each)
