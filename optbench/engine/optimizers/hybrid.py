"""One run's optimizers, stepped as a loop of the user's own would step them."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from numbers import Real
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from optbench.engine.feed import Feed
from optbench.engine.optimizers import remarks
from optbench.engine.optimizers.closures import Closure, Passes, Start
from optbench.engine.optimizers.library import applied_rate
from optbench.engine.optimizers.parts import Context, Member, Part, build, parts_of
from optbench.engine.optimizers.roles import roles_of
from optbench.engine.updates.modifiers import schedule_factor
from optbench.optim import AutoSGM
from optbench.optim.line_search import LineSearch
from optbench.optim.mbt import MBT
from optbench.plugins import Registry
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.runs import RunSpec

_HABITS = "takes_closure", "calls_closure", "remarks"
_STEP_HOOKS = "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"
_GLOBAL_STEP_HOOKS = _global_optimizer_pre_hooks, _global_optimizer_post_hooks
_RATES = float, Tensor, Real
_WRAPPER = Optimizer.profile_hook_step(print).__code__


class RefusedClosure(Exception):
    """A first step raised without having called its closure."""


class Stepped(NamedTuple):
    lr: float | Tensor
    trials: int | None = None
    forward: int = 0
    """Passes beyond the step's first."""
    backward: int = 0
    stop_reason: str | None = None
    """Why a line search found no rate."""


class Optimizers:
    """An entry's optimizer, and those that `groups` hands roles to."""

    def __init__(
        self, spec: RunSpec, model: nn.Module, feed: Feed, plugins: Registry, takes_closure: bool
    ) -> None:
        self._configuration, self._steps = spec.configuration, spec.workload.steps
        self._longest_gradient = spec.configuration.clip_grad_norm
        self.takes_closure, self.calls_closure = takes_closure, False
        named = dict(model.named_parameters())
        self.members = [Member(name, role, named[name]) for name, role in roles_of(model).items()]
        self._params = [member.parameter for member in self.members]
        self._context = Context(model, self.members, self._steps, feed)
        planned = parts_of(self._configuration, self.members)
        self._planned = [part for part in planned if part.members]
        self.parts = [build(p, self._configuration, self._context, plugins) for p in self._planned]
        self._require_one_for_each_parameter()
        self.remarks = [remarks.idle_optimizer(p.optimizer) for p in planned if not p.members]
        for part, optimizer in zip(self._planned, self.parts, strict=True):
            if part.is_plugin:
                self.remarks += remarks.uncalled_methods(part.optimizer, optimizer)
        self._hessian_products = sum(
            not part.is_plugin and OPTIMIZERS[part.optimizer].create_graph for part in self._planned
        )
        self._arguments = [*map(_arguments_of_step, self._planned, self.parts)]
        self._base_rates: list[Any] = [group.get("lr") for group in self._groups()]
        if self._configuration.schedule and None in self._base_rates:
            name = self._configuration.optimizer
            raise ValueError(f"{name} has no lr to schedule; remove schedule")
        self.switch("train")

    @property
    def sees_passes(self) -> bool:
        """Whether it could tell the module's own pass over the whole batch from any other."""
        return (
            self._context.has_shown_model
            or self._configuration.create_graph
            or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in self._params)
        )

    @property
    def swaps_weights(self) -> bool:
        """Whether evaluation may see other weights than training does."""
        return any(callable(getattr(each, "eval", None)) for each in self.parts)

    @property
    def needs_new_statistics(self) -> bool:
        """AutoSGM's averaged weights stay near enough to those that BatchNorm has seen."""
        return self.swaps_weights and not isinstance(self.parts[0], AutoSGM)

    def step(self, done: int, loss: Tensor, passes: Passes, start: Start | None) -> Stepped:
        """A `start` that is at hand saves making one."""
        start = None if self._longest_gradient is not None or self.parts[1:] else start
        return self._step(
            self.factor(done), partial(self._step_with_closure, done, loss, passes, start)
        )

    def factor(self, done: int) -> float | None:
        schedule = self._configuration.schedule
        return schedule_factor(schedule, self._steps, done) if schedule else None

    def step_together(self, closure: Callable[[], Tensor], factor: float | None) -> Stepped:
        """A step of several runs' joined optimizers, whose closure can only repeat its pass."""

        def clipped(*_: object, **__: object) -> Tensor:
            loss = closure()
            if torch.is_grad_enabled():
                self._clip()
            return loss

        def step_part(place: int) -> tuple[int, int]:
            self._hand_over(place, clipped)
            return 0, 0

        return self._step(factor, step_part)

    def _step(
        self, factor: float | None, with_closure: Callable[[int], tuple[int, int]]
    ) -> Stepped:
        """`with_closure` steps one part, and gives its further forward and backward passes."""
        if factor is not None:
            for group, rate in zip(self._groups(), self._base_rates, strict=False):
                group["lr"] = rate * factor
        self._clip()
        first, forward, backward = self.parts[0], 0, self._hessian_products
        before = dict(first.param_groups[0])
        # Those with a closure go first, before any weight has moved. Each starts from the step's
        # own gradients, whatever passes another has asked for.
        order = sorted(range(len(self.parts)), key=lambda place: not self._arguments[place])
        grads = {at: [(p, p.grad) for *_, p in self._planned[at].members] for at in order[1:]}
        with torch.enable_grad():
            for place in order:
                for p, grad in grads.get(place, ()):
                    p.grad = grad
                if not (self.takes_closure and self._arguments[place]):
                    _step_of(self.parts[place])()
                    continue
                further = with_closure(place)
                forward, backward = forward + further[0], backward + further[1]
        return Stepped(
            self._rate(first, before),
            getattr(first, "last_trials", None),
            forward,
            backward,
            first.stop_reason if isinstance(first, LineSearch) else None,
        )

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.switch("eval")
        yield
        self.switch("train")

    def evaluated(self, val_loss: float) -> None:
        if isinstance(self.parts[0], MBT):
            self.parts[0].hear(val_loss)

    def habits(self) -> dict[str, Any]:
        """What has been learnt about the optimizers, for a checkpoint."""
        return deepcopy({name: vars(self)[name] for name in _HABITS})

    def adopt(self, habits: dict[str, Any]) -> None:
        vars(self).update(deepcopy(habits))

    def _step_with_closure(
        self, done: int, loss: Tensor, passes: Passes, start: Start | None, place: int
    ) -> tuple[int, int]:
        # An optimizer that never calls its closure is spared the copies.
        start = (start or Start.of(self._params)) if self.calls_closure or not done else None
        part, closure = self._planned[place], Closure(passes, self._params, loss, self._clip, start)
        extras = {"probe": closure, "other_batches": closure.other_batches}
        ours = {name: extras[name] for name in self._arguments[place] if name in extras}
        try:
            # What it returns is held, so that a loss which is handed on does not count as unread.
            _ = self._hand_over(place, closure, **ours)
        except Exception as error:
            if part.is_plugin and not done and not closure.calls:
                raise RefusedClosure from error
            raise
        self.calls_closure |= closure.calls > 0
        if closure.calls and part.is_plugin and closure.was_wanted_for_gradients:
            remark = remarks.probe_without_gradients(part.optimizer)
            self.remarks += [remark] * (remark not in self.remarks)
        return closure.forward, closure.backward

    def _hand_over(self, place: int, closure: Callable[[], Tensor], **others: Any) -> object:
        step = _step_of(self.parts[place])
        first, *_ = arguments = self._arguments[place]
        if first != "loss" and "closure" in arguments:
            return step(closure=closure, **others)
        return step(closure() if first == "loss" else closure, **others)

    def _rate(self, first: Optimizer, before: dict[str, Any]) -> Any:
        if isinstance(own := getattr(first, "last_lr", None), _RATES):
            return own
        if not self._planned[0].is_plugin:
            return applied_rate(self._planned[0].optimizer, first, before)
        return before["lr"] if isinstance(before.get("lr"), _RATES) else math.nan

    def _clip(self) -> None:
        if self._longest_gradient is not None:
            nn.utils.clip_grad_norm_(self._params, self._longest_gradient)

    def switch(self, mode: str) -> None:
        for optimizer in self.parts:
            if callable(method := getattr(optimizer, mode, None)):
                method()

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.parts for group in optimizer.param_groups]

    def _require_one_for_each_parameter(self) -> None:
        for part, optimizer in zip(self._planned, self.parts, strict=True):
            held = {id(p) for group in optimizer.param_groups for p in group["params"]}
            others = {id(p) for p in self._params} - {id(m.parameter) for m in part.members}
            if held & others:
                raise ValueError(
                    f"{part.optimizer} took parameters that `groups` hands to another optimizer; "
                    "let its first argument be `params` or `named_parameters`"
                )


def _step_of(optimizer: Optimizer) -> Callable[..., object]:
    """torch wraps it to call hooks and to label a profile, which is a tenth of a small step."""
    step: Any = optimizer.step
    own_hooks = (getattr(optimizer, name, True) for name in _STEP_HOOKS)
    if any(own_hooks) or any(_GLOBAL_STEP_HOOKS) or not _is_torchs_wrapper(step):
        return step  # type: ignore[no-any-return]
    return partial(step.__wrapped__, step.__self__)


def _is_torchs_wrapper(step: Any) -> bool:
    return type(step) is MethodType and getattr(step, "__code__", None) is _WRAPPER


def _arguments_of_step(part: Part, optimizer: Optimizer) -> list[str]:
    """Empty for a step that gets no closure, as `step(sync=False)` would take one for True."""
    if not (part.is_plugin or OPTIMIZERS[part.optimizer].takes_closure):
        return []
    arguments = inspect.signature(optimizer.step).parameters
    is_open = any(x.default is None or x.default is x.empty for x in [*arguments.values()][:1])
    return [*arguments] if is_open or "closure" in arguments else []
