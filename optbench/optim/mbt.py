"""Mini-batch two-way backtracking: Truong and Nguyen, arXiv:1808.05160."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, ParamsT

from optbench.optim.armijo import Line, Search, search
from optbench.optim.line_search import Closure, descend

BATCHES = 20
ALPHA, STRICT_ALPHA, BETA = 1e-4, 0.5, 0.5
LEAST_RATE, MOST_RATE = 1e-6, 100.0
PATIENCE = 5


@dataclass
class Progress:
    """One run's rate, and what decides when it searches again."""

    mean_rate: float
    momentum: float
    alpha: float = ALPHA
    search_due: bool = True
    epoch_loss: float = 0.0
    best_train_loss: float = math.inf
    best_val_loss: float = math.inf
    stalled_epochs: int = 0

    def end_epoch(self) -> None:
        if self.epoch_loss < self.best_train_loss:
            self.best_train_loss, self.stalled_epochs = self.epoch_loss, 0
        else:
            self.stalled_epochs += 1
        self.epoch_loss = 0.0

    def hear(self, val_loss: float) -> None:
        if val_loss < self.best_val_loss:
            self.best_val_loss, self.stalled_epochs = val_loss, 0

    def begin_epoch(self) -> None:
        if self.stalled_epochs > PATIENCE:
            self.momentum, self.alpha = 0.0, STRICT_ALPHA
        stalled_for_good = self.alpha == STRICT_ALPHA and self.stalled_epochs > 0
        self.search_due |= self.momentum > 0 or stalled_for_good


class MBT(Optimizer):
    """SGD at ρ·mean(δ), for the rates δ that searches find and ρ = √(batch / training set)."""

    def __init__(
        self,
        params: ParamsT,
        steps_per_epoch: int,
        batch_share: float,
        lr: float = 1.0,
        momentum: float = 0,
        nesterov: bool = False,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"weight_decay": weight_decay})
        self._progress, self._nesterov = Progress(lr, momentum), nesterov
        self._steps, self._steps_per_epoch, self._rho = 0, steps_per_epoch, math.sqrt(batch_share)
        self.last_trials = 0

    @property
    def last_lr(self) -> float:
        return self._rho * self._progress.mean_rate

    @torch.no_grad()
    def step(  # type: ignore[override]
        self, closure: Closure, probe: Closure, other_batches: Callable[[int], Iterable[object]]
    ) -> Any:
        """Each turn of `other_batches(count)` switches `closure` and `probe` to another batch."""
        progress, closure, self.last_trials = self._progress, torch.enable_grad()(closure), 0
        loss = closure()
        if self._steps % self._steps_per_epoch == 0:
            progress.begin_epoch()
        if progress.search_due:
            self._find_rate(closure, probe, other_batches(BATCHES))
        for group in self.param_groups:
            self._descend([p for p in group["params"] if p.grad is not None], group["weight_decay"])
        self._steps += 1
        progress.epoch_loss += float(loss)
        if self._steps % self._steps_per_epoch == 0:
            progress.end_epoch()
        return loss

    def hear(self, val_loss: float) -> None:
        self._progress.hear(val_loss)

    def _descend(self, params: list[Any], decay: float) -> None:
        momentum = self._progress.momentum
        for p in params:
            direction = p.grad.add(p, alpha=decay) if decay else p.grad
            if momentum:
                velocity = direction.add(self.state[p].get("velocity", 0), alpha=momentum)
                self.state[p]["velocity"] = velocity
                direction = direction.add(velocity, alpha=momentum) if self._nesterov else velocity
            p.add_(direction, alpha=-self.last_lr)

    def _find_rate(self, closure: Closure, probe: Closure, batches: Iterable[object]) -> None:
        """Search and take a trial step on each of some other batches; then put everything back."""
        before = [(p, p.clone(), p.grad) for group in self.param_groups for p in group["params"]]
        rates = []

        def taken(rate: float) -> float:
            return self._rho * max(rate, LEAST_RATE)

        for _ in batches:
            found = descend(
                self.param_groups, closure(), lambda: float(probe()), self._begin, taken
            )
            self.last_trials += found.trials
            if found.rate:
                rates.append(max(found.rate, LEAST_RATE))
                self._progress.mean_rate = fmean(rates)
        for p, start, grad in before:
            p.copy_(start).grad = grad
        self._progress.search_due = False
        self.state.clear()

    def _begin(self, line: Line) -> Search:
        return search(line, self._progress.mean_rate, self._progress.alpha, BETA, 0, MOST_RATE)
