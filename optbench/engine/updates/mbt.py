"""Mini-batch two-way backtracking: Truong and Nguyen, arXiv:1808.05160."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from optbench.engine.protocols import Objective, Step
from optbench.engine.updates.base import BaseUpdate
from optbench.engine.updates.searches import Searcher
from optbench.optim.armijo import Line, Search, search
from optbench.spec.catalog.hyperparameters import MBT as Settings
from optbench.spec.runs import Configuration, FunctionWorkload, Workload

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


class MBTUpdate(BaseUpdate):
    """SGD at ρ·mean(δ), for the rates δ that searches find and ρ = √(batch / training set)."""

    def __init__(
        self, configurations: Sequence[Configuration], objective: Objective, workload: Workload
    ) -> None:
        super().__init__(configurations, objective)
        self._settings = [Settings.model_validate(c.hyperparameters) for c in configurations]
        self._progress = [Progress(s.lr, s.momentum) for s in self._settings]
        self._velocities = [
            torch.zeros_like(objective.weights[0]) if s.momentum else None for s in self._settings
        ]
        decays = [s.weight_decay for s in self._settings]
        self._searcher = Searcher(configurations, objective, decays)
        self._steps, self._steps_per_epoch, self._rho = 0, 1, 1.0
        if not isinstance(workload, FunctionWorkload) and workload.batch_size != "full":
            self._steps_per_epoch = workload.steps_per_epoch
            self._rho = min(workload.batch_size / workload.train_size, 1) ** 0.5

    def step(self, loss: Tensor) -> Step:
        losses, trials, passes = loss.tolist(), [0] * self._width, [0] * self._width
        if self._steps % self._steps_per_epoch == 0:
            for row in self._live:
                self._progress[row].begin_epoch()
        if searching := [row for row in self._live if self._progress[row].search_due]:
            for row, count in self._find_rates(searching).items():
                trials[row], passes[row] = count, BATCHES
        self._steps += 1
        for row in self._live:
            self._descend(row)
            self._progress[row].epoch_loss += losses[row]
            if self._steps % self._steps_per_epoch == 0:
                self._progress[row].end_epoch()
        lr = loss.new_tensor([self._rho * progress.mean_rate for progress in self._progress])
        probes, backward = torch.tensor([trials, passes], device=loss.device)
        return Step(lr, probes, forward=probes + backward, backward=backward)

    def evaluated(self, val_loss: Tensor) -> None:
        for progress, value in zip(self._progress, val_loss.tolist(), strict=True):
            progress.hear(value)

    def state(self, run: int) -> dict[str, Any]:
        velocity = self._velocities[run]
        return {
            "steps": self._steps,
            "progress": asdict(self._progress[run]),
            "velocity": None if velocity is None else velocity.clone(),
        }

    def restore(self, run: int, state: dict[str, Any]) -> None:
        self._steps, self._progress[run] = state["steps"], Progress(**state["progress"])
        if (velocity := self._velocities[run]) is not None:
            velocity.copy_(state["velocity"])

    def _descend(self, row: int) -> None:
        progress, velocity = self._progress[row], self._velocities[row]
        self._searcher.add_decay(row)
        direction = self._searcher.grads[row]
        if velocity is not None and progress.momentum:
            torch.add(direction, velocity, alpha=progress.momentum, out=velocity)
            nesterov = self._settings[row].nesterov
            direction = direction.add_(velocity, alpha=progress.momentum) if nesterov else velocity
        self._searcher.weights[row].add_(direction, alpha=-self._rho * progress.mean_rate)

    def _find_rates(self, rows: list[int]) -> dict[int, int]:
        """Search and take a trial step on each of some other batches; then put everything back."""
        objective, searcher = self._objective, self._searcher
        weights, grads = objective.weights.clone(), objective.grads.clone()
        rates: dict[int, list[float]] = {row: [] for row in rows}
        trials = dict.fromkeys(rows, 0)
        for _ in objective.other_batches(BATCHES):
            for row, found in searcher.find(objective.loss_and_grad(), rows, self._begin).items():
                trials[row] += found.trials
                if found.rate:
                    rates[row].append(rate := max(found.rate, LEAST_RATE))
                    self._progress[row].mean_rate = fmean(rates[row])
                    searcher.weights[row].add_(searcher.grads[row], alpha=-self._rho * rate)
        objective.weights.copy_(weights)
        objective.grads.copy_(grads)
        for row in rows:
            self._progress[row].search_due = False
            if (velocity := self._velocities[row]) is not None:
                velocity.zero_()
        return trials

    def _begin(self, row: int, line: Line) -> Search:
        progress = self._progress[row]
        return search(line, progress.mean_rate, progress.alpha, BETA, 0, MOST_RATE)
