"""Line searches on a stack. Each run's own optimizer says how to search, and takes no step."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.protocols import Searchable, Step
from optbench.engine.updates.base import BaseUpdate
from optbench.engine.updates.searches import Searcher
from optbench.optim.armijo import NOTHING, Found, Line, Search
from optbench.optim.line_search import LineSearch
from optbench.results.progress import Outcome


def ending_of(stop_reason: str | None, deterministic: bool) -> Outcome | None:
    """Where a search found no rate. On mini-batches the run goes on: the next may have one."""
    if stop_reason == "non_finite":
        return Outcome("diverged", "non_finite_gradient")
    return Outcome("succeeded", stop_reason) if stop_reason and deterministic else None


class ArmijoUpdate(BaseUpdate):
    def __init__(self, runs: Sequence[Run], objective: Searchable) -> None:
        super().__init__(objective)
        self._optimizers = [cast(LineSearch, run.optimizers.parts[0]) for run in runs]
        self._last = [NOTHING] * self._width
        configurations = [run.spec.configuration for run in runs]
        decays = [each.defaults["weight_decay"] for each in self._optimizers]
        self._searcher = Searcher(configurations, objective, decays)
        # Written through numpy, where setting an element is far cheaper than in torch.
        self._table = torch.zeros(3, self._width, dtype=objective.weights.dtype)
        self._columns = self._table.unbind()
        self._lr, self._trials, self._skipped = self._table.numpy()

    def step(self, loss: Tensor) -> Step:
        searcher, stopped = self._searcher, {}
        for row, found in searcher.find(loss, self._live, self._begin).items():
            rate, _, self._trials[row], reason, _ = self._last[row] = found
            self._lr[row] = rate
            if reason is None:
                searcher.weights[row].add_(searcher.grads[row], alpha=-rate)
            elif ending := ending_of(reason, self._objective.deterministic):
                stopped[row] = ending
            self._skipped[row] = reason is not None and row not in stopped
        lr, trials, skipped = self._columns if loss.is_cpu else self._table.to(loss.device)
        return Step(lr, trials, trials, None, skipped, stopped)

    def state(self, run: int) -> dict[str, Any]:
        return {"last_search": tuple(self._last[run])}

    def restore(self, run: int, state: dict[str, Any]) -> None:
        self._last[run] = Found(*state["last_search"])

    def _begin(self, row: int, line: Line) -> Search:
        return self._optimizers[row].search(self._last[row], line)
