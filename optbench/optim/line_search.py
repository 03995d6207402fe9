"""Gradient descent as a torch optimizer, at the rate that some search finds at each step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer

from optbench.optim.armijo import NOTHING, Found, Line, Search
from optbench.spec.fields import Strict

Closure = Callable[[], Any]


class LineSearch(Optimizer):
    """All parameters share one search, so groups may differ only in `weight_decay`.

    After a step, `last_lr` is the rate taken. Where it is 0 nothing moved, and `stop_reason` says
    why.
    """

    _schema: ClassVar[type[Strict]]
    # The modules whose running statistics a trial would move; found in the first step.
    _norms: list[nn.Module] | None = None

    def search(self, last: Found, line: Line) -> Search:
        """One step's search, after what the last one found. It changes nothing of the optimizer."""
        raise NotImplementedError

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = self.defaults | param_group
        self._schema(**{name: group[name] for name in self._schema.model_fields})
        for name in sorted(self.defaults.keys() - {"weight_decay"}):
            if self.param_groups and group[name] != self.param_groups[0].get(name, group[name]):
                raise ValueError(f"all parameters share one search; give every group one {name}")
        super().add_param_group(param_group)

    @property
    def last_lr(self) -> float:
        return self._last.rate

    @property
    def last_trials(self) -> int:
        return self._last.trials

    @property
    def stop_reason(self) -> str | None:
        return self._last.stop_reason

    @property
    def _last(self) -> Found:
        return Found(*self.param_groups[0].get("last_search", NOTHING))

    @torch.no_grad()
    def step(self, closure: Closure, probe: Closure | None = None) -> Any:  # type: ignore[override]
        """Search, move, and return the loss before the move.

        `closure` clears the gradients, computes the loss, calls `backward` and returns the loss.
        `probe` only returns the loss, which makes trials cheaper. Every trial sees the closure's
        random numbers, and leaves BatchNorm's running statistics as the closure left them.
        """
        device = self.param_groups[0]["params"][0].device
        rewind = _random_rewinder(device)
        loss = self._first_pass(closure)
        probe = probe or torch.enable_grad()(closure)

        def trial_loss() -> float:
            rewind()
            return torch.as_tensor(probe(), dtype=torch.float64).item()

        statistics = [(b, b.clone()) for norm in self._norms or [] for b in norm.buffers()]
        try:
            found = descend(self.param_groups, loss, trial_loss, partial(self.search, self._last))
            self.param_groups[0]["last_search"] = tuple(found)
        finally:
            for buffer, saved in statistics:
                buffer.copy_(saved)
        return loss

    @torch.enable_grad()
    def _first_pass(self, closure: Closure) -> Any:
        if self._norms is not None:
            return closure()
        called: set[nn.Module] = set()
        with nn.modules.module.register_module_forward_pre_hook(lambda m, _: called.add(m)):
            loss = closure()
        modules = {module for root in called for module in root.modules()}
        self._norms = [m for m in modules if getattr(m, "track_running_stats", False)]
        return loss


def descend(
    groups: Sequence[dict[str, Any]],
    loss: Any,
    trial_loss: Callable[[], float],
    begin: Callable[[Line], Search],
    taken: Callable[[float], float] = float,
) -> Found:
    """Search along the gradient with its decay, and move by what is `taken` of the rate found."""
    pairs = [(p, each["weight_decay"]) for each in groups for p in each["params"]]
    params = [p for p, _ in pairs if p.grad is not None]
    decays = [decay for p, decay in pairs if p.grad is not None]
    grads, x = [p.grad for p in params], [p.clone() for p in params]
    g = [p.grad.add(p, alpha=d) if d else p.grad for p, d in zip(params, decays, strict=True)]

    def move(rate: float) -> None:
        for p, start, direction in zip(params, x, g, strict=True):
            torch.add(start, direction, alpha=-rate, out=p) if rate else p.copy_(start)

    def moves(_: float) -> bool:
        return not all(map(torch.equal, params, x))

    dtype = loss.dtype if isinstance(loss, Tensor) else pairs[0][0].dtype
    penalty = _inner(x, x, decays), _inner(x, g, decays), _inner(g, g, decays)
    line = Line(float(loss), _inner(g, g, [1] * len(g)), torch.finfo(dtype), moves, penalty)
    found = NOTHING
    try:
        for p in params:
            p.grad = None  # so that a closure's trials cannot overwrite g
        found = _drive(begin(line), move, trial_loss)
    finally:
        move(found.rate and taken(found.rate))
        for p, grad in zip(params, grads, strict=True):
            p.grad = grad
    return found


def _drive(search: Search, move: Callable[[float], None], loss: Callable[[], float]) -> Found:
    answer: Any = None
    while True:
        try:
            rate = search.send(answer)
        except StopIteration as end:
            return cast(Found, end.value)
        move(rate)
        answer = loss()


def _inner(left: Sequence[Tensor], right: Sequence[Tensor], weights: Sequence[float]) -> float:
    terms = [
        (a * b).sum(dtype=torch.promote_types(a.dtype, torch.float32)) * weight
        for a, b, weight in zip(left, right, weights, strict=True)
        if weight
    ]
    return float(sum(terms))


def _random_rewinder(device: torch.device) -> Callable[[], None]:
    """A function that puts torch's random generators back to where they are now."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]

    def rewind() -> None:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)

    return rewind
