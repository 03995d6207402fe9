"""The closure that an optimizer is given. It serves both of the conventions that people use.

In one, the closure clears the gradients and calls `backward()` itself. In the other, it only
returns the loss, and the optimizer calls `backward()` on that, or probes under `no_grad`.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from optbench.engine.failures import CREATE_GRAPH

Gradients = Sequence[Tensor | None]


class Passes(Protocol):
    """A step's further passes: on its batch and masks, at the parameters' present values."""

    def gradient_again(self) -> Tensor:
        """Give each parameter a new `grad`, and return the loss."""

    def loss_again(self) -> Tensor: ...

    def other_batches(self, count: int) -> Iterator[None]:
        """Switch to another batch for each turn, and then back to the step's."""


class Start(NamedTuple):
    """The weights and gradients of a step's own pass, in memory that no optimizer can reach."""

    weights: Sequence[Tensor]
    grads: Gradients

    @classmethod
    def of(cls, params: Sequence[Tensor]) -> Self:
        return cls([p.detach().clone() for p in params], _copies([p.grad for p in params]))


class Closure:
    """Made after the step's own pass, which answers a first call at unchanged weights for free."""

    def __init__(
        self,
        passes: Passes,
        params: Sequence[Tensor],
        loss: Tensor,
        clip: Callable[[], None],
        start: Start | None,
    ) -> None:
        self._passes, self._params, self._loss, self._clip = passes, params, loss, clip
        self.calls = self.forward = self.backward = 0
        self._start = start.weights if start else None
        self._grads = start.grads if start else []
        self._unread_probes: dict[int, weakref.ref[Tensor]] = {}
        self._lacks_gradients = False

    def __call__(self, *_: object, **__: object) -> Tensor:
        start, self._start, self.calls = self._start, None, self.calls + 1
        is_free = start is not None and all(map(torch.equal, start, self._params))
        self.forward += not is_free
        if not torch.is_grad_enabled():
            self._lacks_gradients |= self.calls == 1 and all(p.grad is None for p in self._params)
            return self._loss.clone() if is_free else self._watched(self._passes.loss_again())
        self._lacks_gradients, self.backward = False, self.backward + (not is_free)
        if is_free:
            loss, grads, given = self._loss, self._grads, _copies(self._grads)
            for p, grad in zip(self._params, given, strict=True):
                p.grad = grad
        else:
            loss = self._passes.gradient_again()
            self._clip()
            given = [p.grad for p in self._params]
            grads = _copies(given)
        differentiable: Tensor = _KnownGradient.apply(
            loss, (self._params, given, grads), *self._params
        )
        return differentiable

    def other_batches(self, count: int) -> Iterator[None]:
        self._start = None
        return self._passes.other_batches(count)

    @property
    def was_wanted_for_gradients(self) -> bool:
        """Whether a call under `no_grad` seems to have been made for gradients that it cannot give:
        its loss was thrown away unread, or the gradients had been cleared for it."""
        return self._lacks_gradients or any(ref() is None for ref in self._unread_probes.values())

    def _watched(self, loss: Tensor) -> Tensor:
        probe = loss.as_subclass(_Probe)
        self._unread_probes[self.calls] = weakref.ref(probe)
        probe.on_read = partial(self._unread_probes.pop, self.calls, None)
        return probe


class _Probe(Tensor):
    on_read: Callable[[], object]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for operand in tree_leaves((args, kwargs)):
            if isinstance(operand, cls):
                operand.on_read()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


class _KnownGradient(torch.autograd.Function):
    """A loss whose `backward()` costs no pass, and does not add its gradient a second time."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, known: Any, *_: Tensor) -> Tensor:
        ctx.known = known
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, *scales: Tensor) -> tuple[Tensor | None, ...]:
        params, given, grads = ctx.known
        if torch.is_grad_enabled() and not any(g is not None and g.requires_grad for g in grads):
            raise RuntimeError(f"The loss cannot be differentiated twice. {CREATE_GRAPH}")
        for p, grad in zip(params, given, strict=True):
            if p.grad is grad:
                p.grad = None
        return None, None, *(None if grad is None else grad * scales[0] for grad in grads)


def _copies(grads: Gradients) -> Gradients:
    return [None if grad is None else grad.clone() for grad in grads]
