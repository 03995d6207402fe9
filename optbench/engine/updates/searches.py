"""Drive the line searches of a stack in step: one forward pass serves a trial of each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from optbench.engine.protocols import Searchable
from optbench.engine.updates.modifiers import decay_of
from optbench.optim.armijo import Found, Line, Search
from optbench.spec.runs import Configuration

# Up to this many numbers, Python adds them up before a torch operation has started.
FEW = 16

_limits_of = cache(torch.finfo)


class Searcher:
    """Searches along each run's gradient. The host decides, so a round costs one read."""

    def __init__(
        self,
        configurations: Sequence[Configuration],
        objective: Searchable,
        decays: Sequence[float],
    ) -> None:
        self._objective = objective
        self.weights, self.grads = objective.weights.unbind(), objective.grads.unbind()
        self._trials = torch.empty_like(objective.weights)
        self._trial_rows = self._trials.unbind()
        self._moves = [partial(self._moved, row) for row in range(len(configurations))]
        self._decays = [
            decay_of(configuration, objective, decay) if decay else None
            for configuration, decay in zip(configurations, decays, strict=True)
        ]

    def add_decay(self, row: int) -> tuple[float, float, float]:
        """Make the run's gradient that of its loss with decay, and return `Line.penalty`."""
        if (decay := self._decays[row]) is None:
            return 0.0, 0.0, 0.0
        x, pull = self.weights[row], self.weights[row] * decay
        g = self.grads[row].add_(pull)
        xx, xg, gg = torch.stack(
            [(pull * x).sum(), (pull * g).sum(), (decay * g * g).sum()]
        ).tolist()
        return xx, xg, gg

    def find(
        self, loss: Tensor, rows: Sequence[int], begin: Callable[[int, Line], Search]
    ) -> dict[int, Found]:
        """Search for each of `rows`, from the gradient just computed. The weights stay."""
        penalties = [self.add_decay(row) for row in rows]
        losses, slopes, limits = loss.tolist(), self._slopes(), _limits_of(loss.dtype)
        searches, found = {}, {}
        for row, penalty in zip(rows, penalties, strict=True):
            line = Line(losses[row], slopes[row], limits, self._moves[row], penalty)
            searches[row] = begin(row, line)
        answers: Iterable[tuple[int, Any]] = zip(rows, repeat(None))
        while True:
            rates = {}
            for row, answer in answers:
                try:
                    rates[row] = searches[row].send(answer)
                except StopIteration as end:
                    found[row] = end.value
            if not rates:
                return found
            answers = zip(rates, self._probe(rates).tolist(), strict=True)

    def _slopes(self) -> list[float]:
        """‖g‖² as a sum: the square of a norm would break exact ties, as on a quadratic."""
        grads = self._objective.grads
        if grads.shape[1] <= FEW:
            return [sum([g * g for g in row]) for row in grads.tolist()]
        return torch.mul(grads, grads, out=self._trials).sum(1).tolist()

    def _probe(self, rates: Mapping[int, float]) -> Tensor:
        for trial, (row, rate) in zip(self._trial_rows, rates.items(), strict=False):
            torch.add(self.weights[row], self.grads[row], alpha=-rate, out=trial)
        if len(rates) == len(self.weights):
            return self._objective.loss(self._trials)
        runs = torch.tensor(list(rates), device=self._trials.device)
        return self._objective.loss(self._trials[: len(rates)], runs)

    def _moved(self, row: int, rate: float) -> bool:
        x = self.weights[row]
        return not torch.equal(x, x.add(self.grads[row], alpha=-rate))
