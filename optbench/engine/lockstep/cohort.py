"""Runs that one optimizer steps, and the way back when a step cannot be finished.

A step that breaks off leaves its optimizer half changed. Copying all state before each step would
cost as much as the step. So it is copied now and then, and the calls since are kept and repeated.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from optbench.engine.lockstep.numbers import Apart, Varying, gathered, raised, varying_math
from optbench.engine.lockstep.operations import Operations
from optbench.engine.lockstep.state import Joint
from optbench.engine.lockstep.tensors import Stacked, stacked
from optbench.engine.randomness import watch_host_generators

MOST_KEPT_CALLS = 32
KEPT_GRADIENT_BYTES = 2**25
_USUAL_ATTRIBUTES = {"grad", "requires_grad", "_is_param"}


class Member(NamedTuple):
    """One run's own objects."""

    parameters: Sequence[Tensor]
    optimizers: Any
    """Anything that holds them: it is all joined."""


class Call(NamedTuple):
    """`action(optimizers, closure, *numbers)`. A step has gradients, and only a step a closure."""

    action: Callable[..., Any]
    numbers: Sequence[Sequence[Any]] = ()
    """Each has a value for every run."""
    grads: Sequence[Tensor] | None = None
    """One [runs, ...] for each parameter."""
    losses: Tensor | None = None


class Cohort:
    def __init__(self, rows: Sequence[int], members: Sequence[Member]) -> None:
        self.rows = rows
        self._joint = Joint(members)
        self._parameters: Sequence[Stacked] = self._joint.root.parameters
        first = members[0].parameters
        self._index = torch.tensor(rows, device=first[0].device)
        depth = KEPT_GRADIENT_BYTES // (len(rows) * sum(p.nbytes for p in first))
        self._most_kept = min(max(depth, 2), MOST_KEPT_CALLS)
        self._kept: list[Call] = []
        self._go_back: Callable[[], None] | None = None
        self._operations = Operations(len(rows), first[0].device)

    @property
    def has_set_attributes(self) -> bool:
        """Whether the parameters hold anything of an optimizer's, such as `p.average`."""
        return any(vars(p).keys() - _USUAL_ATTRIBUTES for p in self._parameters)

    def call(self, call: Call) -> Any:
        """Give what the action gave. If this raises `Apart`, the call has changed nothing."""
        if self._go_back is None or len(self._kept) == self._most_kept:
            self._go_back, self._kept = None, []
            self._go_back = self._joint.snapshot()
            if self._go_back is None:
                raise Apart("it holds an object that cannot be copied")
        numbers = [gathered([values[row] for row in self.rows]) for values in call.numbers]
        own = Call(call.action, numbers, *self._own_rows(call))

        def untouched(place: int) -> Tensor:
            assert call.grads
            return self._copy_of(call.grads[place])

        try:
            has_drawn = watch_host_generators()
            result = self._make(own, untouched)
            if has_drawn():
                raise Apart("it draws random numbers")
        except Apart:
            self._go_back()
            for earlier in self._kept:
                self._repeat(earlier)
            raise
        if own.grads:  # Most optimizers only read them, which saves a second copy.
            kept = [untouched(at) if _is_used(x) else x for at, x in enumerate(own.grads)]
            own = own._replace(grads=kept)
        self._kept.append(own)
        return result

    def write_weights(self, weights: Sequence[Tensor]) -> None:
        """Copy into the stack's weights, one [runs, ...] for each parameter."""
        own = [p.rows for p in self._parameters]
        if len(self.rows) == len(weights[0]):
            torch._foreach_copy_(list(weights), own)
        else:
            for target, rows in zip(weights, own, strict=True):
                target.index_copy_(0, self._index, rows)

    def split(self) -> None:
        self._joint.split()

    def _own_rows(self, call: Call) -> tuple[Any, ...]:
        if call.grads is None or call.losses is None:
            return ()
        return [*map(self._copy_of, call.grads)], self._copy_of(call.losses.detach())

    def _copy_of(self, x: Tensor) -> Tensor:
        """Of this cohort's rows."""
        if len(self.rows) == x.shape[0]:
            return x.clone(memory_format=torch.contiguous_format)
        return x.index_select(0, self._index)

    def _repeat(self, call: Call) -> None:
        kept = call.grads or []
        copies = call._replace(grads=call.grads and [x.clone() for x in kept])
        try:
            self._make(copies, lambda place: kept[place].clone())
        except Apart as apart:
            raise RuntimeError(f"the optimizer did not repeat a step: {apart.reason}") from apart

    def _make(self, call: Call, untouched: Callable[[int], Tensor]) -> Any:
        """The optimizer gets the call's own gradients, and `untouched` makes one of them anew."""
        closure = None if call.grads is None else self._hand_over(call, untouched)
        aparts: list[Apart] = []
        token = raised.set(aparts)
        try:
            with uncompiled(), varying_math(), self._operations:
                result = call.action(self._joint.root.optimizers, closure, *call.numbers)
        except (torch.OutOfMemoryError, torch.AcceleratorError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            Apart(f"it raised {error!r}")
        except Apart:
            pass
        finally:
            raised.reset(token)
        if aparts:
            raise aparts[0]
        if not all(p.requires_grad for p in self._parameters):
            raise Apart("it freezes parameters")
        for p in self._parameters:
            p.grad = None
        return result

    def _hand_over(self, call: Call, untouched: Callable[[int], Tensor]) -> Callable[..., Tensor]:
        """Give the parameters their gradients, and return a closure that repeats this pass."""
        assert call.grads is not None
        losses, parameters, calls = call.losses, self._parameters, 0
        weights = [(rows := p.rows, rows._version) for p in parameters]
        given = [(rows.detach(), rows._version) for rows in map(_laid_out, call.grads, parameters)]
        for p, (rows, _) in zip(parameters, given, strict=True):
            p.grad = stacked(rows)

        def give_again() -> None:
            for place, p in enumerate(parameters):
                if p.grad is None or _has_changed(p.grad, *given[place]):
                    p.grad = stacked(_laid_out(untouched(place), p))

        def closure(*_: Any, **__: Any) -> Tensor:
            nonlocal calls
            calls += 1
            with torch._C.DisableTorchFunction():
                pairs = zip(parameters, weights, strict=True)
                if calls > 1 or any(_has_changed(p, *before) for p, before in pairs):
                    raise Apart("it asks for the loss at other weights, or more than once")
                if torch.is_grad_enabled():
                    give_again()
                assert losses is not None
                loss = stacked(losses.clone())
            loss.is_closure_loss = loss.requires_grad = torch.is_grad_enabled()  # type: ignore[attr-defined]
            return loss

        return closure


def _laid_out(grad: Tensor, p: Stacked) -> Tensor:
    return grad if p.rows.is_contiguous() else torch.empty_like(p.rows).copy_(grad)


def _is_used(grad: Tensor) -> bool:
    """Whether it was changed, or its memory has holders besides it and the storage asked here."""
    memory = grad.untyped_storage()
    return bool(grad._version or torch._C._storage_Use_Count(memory._cdata) > 2)


def _has_changed(x: Stacked, rows: Tensor, version: int) -> bool:
    return x.rows is not rows or rows._version != version


def each_runs(value: Any, width: int) -> list[Any]:
    """What an action gave, run by run. Tuples and dicts may hold numbers and tensors."""
    if type(value) is Varying:
        return value.values
    if type(value) is Stacked:
        return list(value.rows.clone())
    if type(value) is tuple and value:
        return list(zip(*(each_runs(x, width) for x in value), strict=True))
    if type(value) is dict and value:
        return [dict(zip(value, x, strict=True)) for x in each_runs(tuple(value.values()), width)]
    return [value] * width


def uncompiled() -> AbstractContextManager[Any]:
    """Code under `torch.compile` runs as it is written. Importing the compiler takes seconds."""
    is_loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()
