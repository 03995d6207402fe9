"""Each torch call of an optimizer, applied to all the runs.

A function gets its rule when it is first met. The common ones act on the rows directly, and most
others use vmap's batching rules. Whatever those cannot do is done run by run, which is always
right.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch.overrides import TorchFunctionMode

from optbench.engine.lockstep.backlog import Backlog
from optbench.engine.lockstep.numbers import Apart, Varying, agreed, gathered
from optbench.engine.lockstep.tensors import Stacked, stacked
from optbench.kernels.cpu.formulas import COMPARISONS, FORMULAS, REDUCTIONS

Function = Callable[..., Any]
Arguments = Sequence[Any]
Options = dict[str, Any]
Rule = Callable[[Function, Arguments, Options, int], Any]

POINTWISE = {
    *("add", "sub", "mul", "div", "true_divide", "pow", "addcmul", "addcdiv", "lerp", "neg"),
    *("abs", "sign", "sgn", "sqrt", "rsqrt", "square", "reciprocal", "exp", "expm1", "log"),
    *("log1p", "tanh", "sigmoid", "atan", "atan2", "erf", "nan_to_num", "maximum", "minimum"),
    *("clamp", "clip", "clamp_min", "clamp_max", "gt", "ge", "lt", "le", "eq", "ne", "copy"),
    *("zero", "clone", "zeros_like", "ones_like", "empty_like", "rsub", "rdiv", "rpow", "ipow"),
}
SAME_FOR_ROWS = {"dtype", "device", "layout", "is_sparse", "is_cuda", "is_cpu", "is_meta"}
SAME_FOR_ROWS |= {"is_complex", "is_floating_point", "element_size", "is_leaf", "grad_fn"}
SAME_FOR_A_ROW = {"shape", "size", "ndim", "dim", "ndimension", "numel", "nelement", "len"}
SAME_FOR_A_ROW |= {"stride", "is_contiguous"}
READS = {"item", "bool", "float", "int", "index"}
RESHAPES_IN_PLACE = {"t_", "transpose_", "squeeze_", "unsqueeze_", "swapaxes_", "swapdims_"}
NEEDS_ITS_OWN_MEMORY = {"numpy", "array", "data_ptr", "untyped_storage", "storage", "set_"}
NEEDS_ITS_OWN_MEMORY |= {"resize_", "resize_as_", "as_strided", "as_strided_", "reduce_ex"}
NEEDS_AUTOGRAD = {"grad", "register_hook", "register_post_accumulate_grad_hook"}
FULL_PRECISION = torch.float32, torch.float64


class Operations(TorchFunctionMode):
    """On a CPU, element-wise calls wait in a backlog until anything else needs their numbers."""

    _backlog: ClassVar[Backlog | None] = None

    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__()
        self._width, self._has_backlog = width, device.type == "cpu"

    def __enter__(self) -> Self:
        if self._has_backlog:
            Operations._backlog = Backlog(self._width)
            Stacked.finish_backlog = Operations._backlog.finish
        return super().__enter__()  # type: ignore[no-any-return, no-untyped-call]

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        backlog, Operations._backlog, Stacked.finish_backlog = Operations._backlog, None, None
        if backlog:
            backlog.finish()

    def __torch_function__(
        self, func: Function, types: Any, args: Arguments = (), kwargs: Options | None = None
    ) -> Any:
        rule, formula = _rule(func), self._backlog and _FUNCTION_FORMULAS.get(func)
        try:
            if formula and (result := _deferred(*formula, args, kwargs or {})) is not None:
                return result
            return rule(func, args, kwargs or {}, self._width)
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except Exception as error:  # It may be one run's alone: the optimizer must not handle it.
            raise Apart(f"{_name(func)} raised {error!r}") from error


def _deferred(name: str, in_place: bool, args: Arguments, options: Options) -> Any:
    if name == "pow" and len(args) == 2 and type(args[1]) in (int, float):
        name, args = _POWERS.get(args[1], name), args[:1]
    elif name == "norm":  # `torch.norm` passes on its defaults.
        options = {key: x for key, x in options.items() if (key, x) not in _EUCLIDEAN}
    return Operations._backlog.add(name, in_place, args, options) if Operations._backlog else None


def _deferring(method: str, name: str, in_place: bool) -> Function:
    """A method of `Stacked` that spares a deferred call its way through torch."""
    at_once, unwatched = getattr(Tensor, method), torch._C.DisableTorchFunction

    def call(*args: Any, **options: Any) -> Any:
        with unwatched():
            result = _deferred(name, in_place, args, options)
        return at_once(*args, **options) if result is None else result

    return call


_POWERS = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
_EUCLIDEAN = (
    ("p", "fro"),
    ("p", 2),
    ("dim", None),
    ("keepdim", False),
    ("out", None),
    ("dtype", None),
)
_DEFERRED = {name: name for name in (*FORMULAS, *REDUCTIONS, "pow")} | {"clip": "clamp"}
_FUNCTION_FORMULAS: dict[Function, tuple[str, bool]] = {
    getattr(torch, function): (name, False)
    for function, name in _DEFERRED.items()
    if hasattr(torch, function)
} | {torch.linalg.vector_norm: ("norm", False)}
_OPERATORS = {"truediv": "div", "rtruediv": "rdiv", "radd": "add", "rmul": "mul"}
_OPERATORS |= {name: name for name in ("add", "sub", "rsub", "mul", "pow", "neg", *COMPARISONS)}
_METHODS = {
    **{method: (name, False) for method, name in _DEFERRED.items() if name != "where"},
    **{f"{method}_": (name, True) for method, name in _DEFERRED.items()},
    **{f"__{method}__": (name, False) for method, name in _OPERATORS.items()},
    **{f"__i{method}__": (name, True) for method, name in _OPERATORS.items()},
}
for _method, _formula in _METHODS.items():
    if hasattr(Tensor, _method):
        setattr(Stacked, _method, _deferring(_method, *_formula))


def _direct(name: str) -> Any:
    """An attribute or a method of `Stacked` that goes to its rule at once, not through torch."""
    usual = getattr(Tensor, name)
    is_method, unwatched = callable(usual), torch._C.DisableTorchFunction
    func = usual if is_method else usual.__get__
    rule = _rule(func)

    def call(*args: Any, **options: Any) -> Any:
        with unwatched():
            return rule(func, args, options, 0)

    return call if is_method else property(call, usual.__set__)


def _name(func: Any) -> str:
    name: str = getattr(func, "__name__", "")
    return func.__self__.__name__ if name in ("__get__", "__set__") else name


@cache
def _rule(func: Function) -> Rule:
    name = _name(func)
    is_special = name.startswith("__")
    name = name.strip("_") if is_special else name
    if func is torch._C._set_grad_enabled:
        return lambda func, args, *_: func(*args)
    if name == "data":
        return _set_data if func.__name__ == "__set__" else _detach
    if name in SAME_FOR_ROWS:
        return lambda func, args, options, _: func(_memory(args[0]) if args else options["input"])
    if name in SAME_FOR_A_ROW:
        return _of_a_row
    if name in READS and (is_special or name == "item"):
        return _read
    if name in NEEDS_ITS_OWN_MEMORY | NEEDS_AUTOGRAD:
        return partial(_refuse, f"it calls {name}")
    if is_random(name):
        return partial(_refuse, "it draws random numbers")
    if name.startswith("_foreach_"):
        return partial(_foreach, name.removeprefix("_foreach_"))
    if name.removesuffix("_") in POINTWISE:
        return partial(_pointwise, name.removesuffix("_"))
    if name == "moveaxis":
        return lambda _, *call: _batched(torch.movedim, *call)
    if name in RESHAPES_IN_PLACE:
        return _reshape_in_place
    return _OTHERS.get(name, _batched)


def is_random(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else []
    return any(torch.Tag.nondeterministic_seeded in getattr(packet, o).tags for o in overloads)


def _rows(x: Any) -> Any:
    return x.rows if type(x) is Stacked else x


def _memory(x: Any) -> Any:
    """For what needs its shape or its address, and not its numbers."""
    return x.known_rows if type(x) is Stacked and not (x.cell and x.cell.rows is None) else _rows(x)


def _refuse(reason: str, *_: Any) -> Any:
    raise Apart(reason)


def _of_a_row(func: Function, args: Arguments, options: Options, width: int) -> Any:
    x, *others = args
    return func(_memory(x).select(0, 0) if type(x) is Stacked else x, *others, **options)


def _read(func: Function, args: Arguments, options: Options, width: int) -> Any:
    if type(args[0]) is not Stacked:
        return func(*args)
    values, name = args[0].rows.reshape(width).tolist(), func.__name__
    if name == "item":
        return gathered(values)
    what = "a condition" if name == "__bool__" else f"a tensor given to {name.strip('_')}()"
    return agreed([getattr(value, name)() for value in values], what)


def _detach(func: Function, args: Arguments, options: Options, width: int) -> Any:
    return stacked(_memory(args[0])) if type(args[0]) is Stacked else func(*args)


def _set_data(func: Function, args: Arguments, options: Options, width: int) -> None:
    args[0].rows = args[1].rows  # The backlog is finished before the old rows are let go.


def _set_requires_grad(func: Function, args: Arguments, options: Options, width: int) -> Any:
    args[0].requires_grad = args[1] if args[1:] else options.get("requires_grad", True)
    return args[0]


def _backward(func: Function, args: Arguments, options: Options, width: int) -> None:
    """It is harmless on a closure's loss, whose gradients are there already."""
    if not getattr(args[0], "is_closure_loss", False) or options.get("create_graph"):
        raise Apart("it calls backward")


def _deepcopy(func: Function, args: Arguments, options: Options, width: int) -> Any:
    result = stacked(args[0].rows.clone())
    vars(result).update(vars(args[0]))
    result.grad = None if args[0].grad is None else stacked(args[0].grad.rows.clone())
    return result


def _reshape_in_place(func: Function, args: Arguments, options: Options, width: int) -> Any:
    view = getattr(Tensor, func.__name__.removesuffix("_"))
    args[0].rows = _batched(view, args, options, width).rows
    return args[0]


def _foreach(name: str, func: Function, args: Arguments, options: Options, width: int) -> Any:
    base = name.removesuffix("_")
    if base in ("addcmul", "addcdiv") and len(args) == 4 and not isinstance(args[3], Tensor):
        args, options = args[:3], {"value": args[3]}
    method = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(base, base) + name[len(base) :]
    if method.removesuffix("_") not in POINTWISE | {"norm"} or not _is_list(args[0]):
        return _run_by_run(func, args, options, width)
    options = {key: x for key, x in options.items() if key != "non_blocking"}
    single = torch.linalg.vector_norm if name == "norm" else getattr(Tensor, method)
    rule, results = _rule(single), []
    for i in range(len(args[0])):
        own = {key: x[i] if _is_list(x) else x for key, x in options.items()}
        results.append(rule(single, [x[i] if _is_list(x) else x for x in args], own, width))
    return args[0] if name != base else tuple(results)


def _is_list(x: Any) -> bool:
    return isinstance(x, list | tuple)


def _pointwise(name: str, func: Function, args: Arguments, options: Options, width: int) -> Any:
    """Give every operand the same number of dimensions, and let torch broadcast."""
    like, is_mixed, varies = None, False, False
    for x in (*args, *options.values()) if options else args:
        if type(x) is Stacked:
            if like is None:
                like = x.rows
            else:
                is_mixed |= x.rows.dtype != like.dtype or x.rows.device != like.device
                like = x.rows if x.rows.ndim > like.ndim else like
        elif type(x) is Varying:
            varies = True
        elif isinstance(x, Tensor | torch.memory_format) and x is not torch.preserve_format:
            is_mixed = True
    # Numbers and tensors of no dimensions promote types by rules of their own, unlike columns.
    if like is None or is_mixed or (varies and like.dtype not in FULL_PRECISION):
        return _mixed_pointwise(name, func, args, options, width)
    try:
        rows = [_aligned(x, like) for x in args]
        result = _apply(name, func, rows, {key: _aligned(x, like) for key, x in options.items()})
    except (TypeError, OverflowError):
        return _run_by_run(func, args, options, width)
    if "out" in options and options["out"] is not None:
        return options["out"]
    return args[0] if rows and result is rows[0] else _wrapped(result, options)


def _mixed_pointwise(
    name: str, func: Function, args: Arguments, options: Options, width: int
) -> Any:
    """Cast operands of lower precision to that of the tensor which is being updated."""
    target = args[0] if args else None
    in_place = func.__name__ in ("add_", "sub_", "mul_", "div_", "copy_")
    if in_place and type(target) is Stacked and target.rows.dtype in FULL_PRECISION:
        other, rows = args[1] if args[1:] else None, target.rows
        is_narrower = type(other) is Stacked and other.rows.dtype != rows.dtype
        if is_narrower and torch.promote_types(_rows(other).dtype, rows.dtype) == rows.dtype:
            cast = stacked(_rows(other).to(rows))
            return _pointwise(name, func, (target, cast, *args[2:]), options, width)
    return _batched(func, args, options, width)


def _aligned(x: Any, like: Tensor) -> Any:
    if type(x) is Varying:
        return x.column(like)
    if type(x) is not Stacked:
        return x
    missing = like.ndim - x.rows.ndim
    return x.rows[(slice(None), *[None] * missing)] if missing else x.rows


def _apply(name: str, func: Function, args: list[Any], options: Options) -> Any:
    """Where torch wants one number as a factor, multiply an operand by the column instead."""
    if name in ("add", "sub") and isinstance(options.get("alpha"), Tensor):
        factor = options.pop("alpha") if name == "add" else -options.pop("alpha")
        if not isinstance(args[1], Tensor):
            raise TypeError
        fused = Tensor.addcmul_ if func.__name__.endswith("_") else torch.addcmul
        return fused(args[0], args[1], factor, **options)
    if name in ("addcmul", "addcdiv") and isinstance(options.get("value"), Tensor):
        args[1] = args[1] * options.pop("value")
    return func(*args, **options)


def _wrapped(rows: Tensor, options: Options) -> Stacked:
    if rows.requires_grad:
        result = stacked(rows.detach())
        result.requires_grad = options.get("requires_grad", False)
        return result
    return stacked(rows)


def _product(func: Function, args: Arguments, options: Options, width: int) -> Any:
    """Products of matrices. vmap would round each term of `addmm`, which matters in bfloat16."""
    are_matrices = all(type(x) is Stacked and x.rows.ndim == 3 for x in args)
    numbers = {key: x for key, x in options.items() if key != "out"}
    if not are_matrices or any(type(x) in (Stacked, Varying) for x in numbers.values()):
        return (_run_by_run if "addmm" in func.__name__ else _batched)(func, args, options, width)
    out = args[0] if func.__name__ == "addmm_" else options.get("out")
    product: Function = torch.baddbmm if len(args) == 3 else torch.bmm
    rows = product(*(x.rows for x in args), **numbers)
    return stacked(rows) if out is None else _store(rows, out)


def _store(rows: Tensor, out: Any) -> Any:
    if out.rows.shape != rows.shape:
        raise Apart("it resizes a tensor given as out")
    out.rows.copy_(rows)
    return out


def _leaves(x: Any) -> Iterator[Any]:
    if _is_list(x):
        for item in x:
            yield from _leaves(item)
    elif type(x) is slice:
        yield from (x.start, x.stop, x.step)
    else:
        yield x


def _mapped(function: Function, x: Any) -> Any:
    if type(x) is dict:
        return {key: _mapped(function, item) for key, item in x.items()}
    if type(x) is slice:
        return slice(*map(function, (x.start, x.stop, x.step)))
    if _is_list(x):
        return type(x)([_mapped(function, item) for item in x])
    return function(x)


def _on_rows(
    adapt: Callable[..., Tensor | None],
    func: Function,
    args: Arguments,
    options: Options,
    width: int,
) -> Any:
    """Frequent calls that are the same on the rows, but for the numbers of their dimensions."""
    if args and type(args[0]) is Stacked and type(args[-1]) is not Varying:
        with suppress(TypeError):
            if (rows := adapt(*args, **options)) is not None:
                return stacked(rows)
    return _batched(func, args, options, width)


def _reshaped(x: Stacked, *shape: Any) -> Tensor | None:
    """A view needs none of the backlog's numbers."""
    rows, sizes = _memory(x), shape[0] if len(shape) == 1 and _is_list(shape[0]) else shape
    is_plain = rows.is_contiguous() and all(type(size) is int for size in sizes)
    return rows.view(len(rows), *sizes) if is_plain else None


def _reduced(reduce: Function, x: Stacked, dim: Any = None, keepdim: bool = False) -> Tensor | None:
    ndim, dims = x.rows.ndim - 1, dim if _is_list(dim) else (dim,)
    if not (dims and all(type(each) is int and -ndim <= each < ndim for each in dims)):
        return None
    rows: Tensor = reduce(x.rows, [each % ndim + 1 for each in dims], keepdim)
    return rows


def _outer(x: Stacked, y: Any) -> Tensor | None:
    are_vectors = type(y) is Stacked and x.rows.ndim == y.rows.ndim == 2
    return x.rows.unsqueeze(2) * y.rows.unsqueeze(1) if are_vectors else None


def _batched(func: Function, args: Arguments, options: Options, width: int) -> Any:
    leaves = list(_leaves((args, *options.values())))
    kinds = set(map(type, leaves))
    if Varying in kinds:
        return _run_by_run(func, args, options, width)
    if Stacked not in kinds:
        result = func(*args, **options)
        is_new = isinstance(result, Tensor) and not any(isinstance(x, Tensor) for x in leaves)
        return _widened(result, options, width) if is_new else result
    if type(options.get("out")) is Stacked:
        others = {key: x for key, x in options.items() if key != "out"}
        return _store(_batched(func, args, others, width).rows, options["out"])
    try:
        return _vmapped(func, args, options, width)
    except (torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except (RuntimeError, TypeError):
        return _run_by_run(func, args, options, width)


def _widened(x: Tensor, options: Options, width: int) -> Stacked:
    """A new tensor is the same for all runs, but may be changed in place later."""
    return _wrapped(x.expand(width, *x.shape).clone(memory_format=torch.contiguous_format), options)


def _vmapped(func: Function, args: Arguments, options: Options, width: int) -> Any:
    """As `torch.vmap`, at a tenth of its cost for a call."""
    inputs: dict[int, tuple[Tensor, Stacked]] = {}

    def enter(x: Any) -> Any:
        if type(x) is not Stacked:
            return x
        batched = functorch._add_batch_dim(x.rows, 0, level)
        inputs[id(batched)] = batched, x
        return batched

    def leave(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if id(x) in inputs:
            return inputs[id(x)][1]
        if not functorch.is_batchedtensor(x):
            return _widened(x, options, width)
        return _wrapped(functorch._remove_batch_dim(x, level, width, 0), options)

    could_loop = functorch._is_vmap_fallback_enabled()  # type: ignore[attr-defined]
    functorch._set_vmap_fallback_enabled(False)  # type: ignore[attr-defined]
    level = functorch._vmap_increment_nesting(width, "error")
    try:
        return _mapped(leave, func(*_mapped(enter, args), **_mapped(enter, options)))
    finally:
        functorch._vmap_decrement_nesting()
        functorch._set_vmap_fallback_enabled(could_loop)  # type: ignore[attr-defined]


def _run_by_run(func: Function, args: Arguments, options: Options, width: int) -> Any:
    leaves = list(_leaves((args, *options.values())))
    inputs = [x for x in leaves if type(x) is Stacked]
    own = {id(x): x.rows.unbind() for x in inputs}
    own |= {id(x): x.values for x in leaves if type(x) is Varying}  # type: ignore[misc]
    shared = {id(x): (x, x._version) for x in leaves if type(x) is Tensor}

    def call(run: int) -> Any:
        pick = lambda x: own[id(x)][run] if id(x) in own else x  # noqa: E731
        return func(*_mapped(pick, args), **_mapped(pick, options))

    def join(results: list[Any]) -> Any:
        first = results[0]
        if _is_list(first):
            agreed([len(result) for result in results], "a length")
            return type(first)([join(list(items)) for items in zip(*results, strict=True)])
        if not isinstance(first, Tensor):
            return gathered(results)
        for x in inputs:
            if first is own[id(x)][0]:
                return x
        if first.layout != torch.strided or any(_share_memory(first, x.rows) for x in inputs):
            raise Apart(f"{_name(func)} gives a view or a sparse tensor")
        agreed([(result.shape, result.dtype) for result in results], "a tensor's shape")
        return _wrapped(torch.stack(results), options)

    results = [call(run) for run in range(width)]
    if any(x._version != version for x, version in shared.values()):
        raise Apart("it changes a tensor that is not its own")
    return join(results)


def _share_memory(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage()


_OTHERS: dict[str, Rule] = {
    "detach": _detach,
    **dict.fromkeys(("view", "reshape"), partial(_on_rows, _reshaped)),
    **dict.fromkeys(("outer", "ger"), partial(_on_rows, _outer)),
    **{
        name: partial(_on_rows, partial(_reduced, getattr(torch, name)))
        for name in ("sum", "mean", "amax", "amin")
    },
    "requires_grad_": _set_requires_grad,
    "backward": _backward,
    "deepcopy": _deepcopy,
    **dict.fromkeys(("mm", "matmul", "addmm", "addmm_"), _product),
    **dict.fromkeys(("tolist", "format", "repr", "equal", "allclose"), _run_by_run),
}

for _question in ("data", "shape", "ndim", "dim", "size", "numel", "__len__", "is_sparse", "dtype"):
    setattr(Stacked, _question, _direct(_question))
