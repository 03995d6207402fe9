"""The four variants of Armijo backtracking on a stack."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from optbench.engine.protocols import Searchable, Step
from optbench.engine.updates.base import BaseUpdate
from optbench.engine.updates.searches import Searcher
from optbench.optim.armijo import Line, Search, Variant, variant_search
from optbench.results.progress import Outcome
from optbench.spec.catalog.hyperparameters import Backtracking as Settings
from optbench.spec.runs import Configuration


def ending_of(stop_reason: str | None, deterministic: bool) -> Outcome | None:
    """Where a search found no rate. On mini-batches the run goes on: the next may have one."""
    if stop_reason == "non_finite":
        return Outcome("diverged", "non_finite_gradient")
    return Outcome("succeeded", stop_reason) if stop_reason and deterministic else None


class ArmijoUpdate(BaseUpdate):
    def __init__(self, configurations: Sequence[Configuration], objective: Searchable) -> None:
        super().__init__(objective)
        self._settings = [Settings.model_validate(c.hyperparameters) for c in configurations]
        self._variants = [
            cast(Variant, each.optimizer.removesuffix("_backtracking")) for each in configurations
        ]
        self._exponents = [0] * self._width
        decays = [s.weight_decay for s in self._settings]
        self._searcher = Searcher(configurations, objective, decays)
        # Written through numpy, where setting an element is far cheaper than in torch.
        self._table = torch.zeros(3, self._width, dtype=objective.weights.dtype)
        self._columns = self._table.unbind()
        self._lr, self._trials, self._skipped = self._table.numpy()

    def step(self, loss: Tensor) -> Step:
        searcher, stopped = self._searcher, {}
        for row, found in searcher.find(loss, self._live, self._begin).items():
            rate, self._exponents[row], self._trials[row], reason = found
            self._lr[row] = rate
            if reason is None:
                searcher.weights[row].add_(searcher.grads[row], alpha=-rate)
            elif ending := ending_of(reason, self._objective.deterministic):
                stopped[row] = ending
            self._skipped[row] = reason is not None and row not in stopped
        lr, trials, skipped = self._columns if loss.is_cpu else self._table.to(loss.device)
        return Step(lr, trials, trials, None, skipped, stopped)

    def state(self, run: int) -> dict[str, Any]:
        return {"exponent": self._exponents[run]}

    def restore(self, run: int, state: dict[str, Any]) -> None:
        self._exponents[run] = state["exponent"]

    def _begin(self, row: int, line: Line) -> Search:
        s = self._settings[row]
        return variant_search(
            line, self._variants[row], s.lr, s.alpha, s.beta, self._exponents[row]
        )
