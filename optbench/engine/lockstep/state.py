"""All that optimizers remember, joined into one object and split again.

`state_dict` is not enough: optimizers keep counters in attributes and closures, wrap one another,
and hang tensors on their parameters. So the objects themselves are walked.
"""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from optbench.engine.lockstep.forms import OBJECT, form_of, is_constant
from optbench.engine.lockstep.numbers import Apart, Varying, agreed, gathered
from optbench.engine.lockstep.tensors import Stacked, stacked


class Opaque:
    """Stands for objects that cannot be joined, such as modules. They may be held, but not used."""

    def __init__(self, kind: type) -> None:
        object.__setattr__(self, "kind", kind)

    def refuse(self, *_: Any, **__: Any) -> Any:
        raise Apart(f"it uses its own {object.__getattribute__(self, 'kind').__name__}")

    __getattribute__ = __setattr__ = __call__ = __bool__ = __eq__ = __hash__ = __repr__ = refuse
    __len__ = __iter__ = __getitem__ = __setitem__ = __contains__ = __enter__ = refuse


class Joint:
    """`root` stands for all of `roots`, which are left as they are until `split`."""

    _opaque: tuple[type, ...] = (nn.Module,)

    def __init__(self, roots: Sequence[Any]) -> None:
        self._width = len(roots)
        self._joined: dict[tuple[int, ...], Any] = {}
        self._origins: dict[int, Sequence[Any]] = {}
        self._shared: dict[int, Any] = {}
        self._memory: dict[tuple[int, ...], Tensor] = {}
        self.root = self._join(roots)
        self._memory.clear()

    def split(self) -> None:
        """Write each run's part into its own objects."""
        for run in range(self._width):
            self._split(self.root, run, {}, {})

    def snapshot(self) -> Callable[[], None] | None:
        """A way back to the present state; None if that holds what cannot be put back."""
        seen, pending = set(self._shared), [self.root]
        fills: list[Callable[[], Any]] = []
        while pending:
            x = pending.pop()
            if type(x) in (Varying, Opaque) or id(x) in seen or is_constant(x):
                continue
            seen.add(id(x))
            if type(x) is Stacked:
                fills.append(partial(setattr, x, "rows", x.rows))
                if (memory := x.rows.untyped_storage())._cdata not in seen:
                    seen.add(memory._cdata)
                    fills.append(partial(memory.copy_, memory.clone()))
            form = OBJECT if type(x) is Stacked else form_of(x)
            if form is None:
                return None
            pending += (parts := form.parts(x))
            if form.fill:
                fills.append(partial(form.fill, x, parts))
        return partial(_call_all, fills)

    def _join(self, objects: Sequence[Any]) -> Any:
        first, ids = objects[0], tuple(map(id, objects))
        if ids in self._joined:
            return self._joined[ids]
        if ids.count(ids[0]) == len(ids):
            if not is_constant(first):
                self._shared[id(first)] = first
            return first
        if all(map(is_constant, objects)):
            if type(first) is int and tuple(objects) in self._joined:  # as in state[id(p)]
                return id(self._joined[tuple(objects)])
            return gathered(list(objects))
        agreed([type(x) for x in objects], "their optimizers' types")
        if type(first) in (Tensor, nn.Parameter) and first.layout == torch.strided:
            return self._join_tensors(objects)
        if (form := form_of(first)) is None or isinstance(first, self._opaque):
            return self._note(objects, Opaque(type(first)))
        parts = [form.parts(x) for x in objects]
        keys = [(form.key(x), len(own)) for x, own in zip(objects, parts, strict=True)]
        agreed(keys, "what their optimizers hold")
        joined = map(self._join, zip(*parts, strict=True))
        if form.fill is None:
            return self._note(objects, form.make(first, list(joined)))
        result = self._note(objects, form.make(first, []))
        form.fill(result, list(joined))
        return result

    def _join_tensors(self, tensors: Sequence[Tensor]) -> Tensor:
        """Whole storages are stacked, so tensors that share memory go on sharing it."""
        agreed([_layout(x) for x in tensors], "the shapes of their optimizers' tensors")
        first, key = tensors[0], tuple(x.untyped_storage()._cdata for x in tensors)
        if key not in self._memory:
            self._memory[key] = torch.stack([_bytes(x) for x in tensors])
        size, stride = first.untyped_storage().nbytes() // first.itemsize, first.stride()
        rows = first.new_empty(0).set_(
            self._memory[key].untyped_storage(),
            first.storage_offset(),
            (self._width, *first.shape),
            (size, *stride),
        )
        result: Stacked = self._note(tensors, stacked(rows))
        attributes = [_attributes(x) for x in tensors]
        agreed([tuple(own) for own in attributes], "the attributes of their tensors")
        for name in attributes[0]:
            setattr(result, name, self._join([own[name] for own in attributes]))
        return result

    def _note(self, objects: Sequence[Any], joined: Any) -> Any:
        self._joined[tuple(map(id, objects))] = joined
        self._origins[id(joined)] = objects
        return joined

    def _split(self, x: Any, run: int, done: dict[int, Any], memory: dict[int, Tensor]) -> Any:
        if type(x) is Varying:
            return x.values[run]
        if type(x) is int and x in self._origins:
            return id(self._origins[x][run])
        if id(x) in self._shared or is_constant(x):
            return x
        if id(x) in done:
            return done[id(x)]
        origin = self._origins[id(x)][run] if id(x) in self._origins else None
        if type(x) is Opaque:
            return origin
        if type(x) is Stacked:
            own = done[id(x)] = _own_tensor(x, run, origin, memory)
            for name, value in vars(x).items():
                if name != "_is_param":
                    setattr(own, name, self._split(value, run, done, memory))
            return own
        if (form := form_of(x)) is None:
            return done.setdefault(id(x), copy.deepcopy(x))
        parts = (self._split(part, run, done, memory) for part in form.parts(x))
        if form.fill is None:
            made = form.make(x, list(parts))
            return done.setdefault(id(x), made if origin is None else origin)
        own = done[id(x)] = form.make(x, []) if origin is None else origin
        form.fill(own, list(parts))
        return own


def _call_all(functions: Iterable[Callable[[], Any]]) -> None:
    for function in functions:
        function()


def _layout(x: Tensor) -> Hashable:
    size = x.untyped_storage().nbytes()
    return x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), size


def _bytes(x: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=x.device).set_(x.untyped_storage())


def _attributes(x: Tensor) -> dict[str, Any]:
    if not x.is_leaf:
        raise Apart("it holds a tensor that is part of a graph")
    own = {"requires_grad": x.requires_grad, "grad": x.grad, **vars(x)}
    return own | {"_is_param": True} if type(x) is nn.Parameter else own


def _own_tensor(x: Stacked, run: int, origin: Tensor | None, memory: dict[int, Tensor]) -> Tensor:
    rows = x.rows
    storage, slab = rows.untyped_storage(), rows.stride(0) * rows.itemsize
    if slab * len(rows) == storage.nbytes():
        if storage._cdata not in memory:
            memory[storage._cdata] = _bytes(rows)[run * slab : (run + 1) * slab].clone()
        own = memory[storage._cdata].untyped_storage()
        data = rows.new_empty(0).set_(own, rows.storage_offset(), rows.shape[1:], rows.stride()[1:])
    else:
        data = rows[run].clone()
    if origin is None:
        return nn.Parameter(data, x.requires_grad) if hasattr(x, "_is_param") else data
    origin.data, origin.grad = data, None
    return origin
