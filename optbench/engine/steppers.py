"""The two ways to take a stack's step: run by run in the plain loop, or with accelerators."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.passes.graphs import graphed_step
from optbench.engine.protocols import THREADS_FROM, Logged, Objective, Step, Update
from optbench.engine.updates.own import layer_rates_of, step_of


class PlainStepper:
    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs, self._live = runs, dict(enumerate(runs))
        self.notes = {"passes": "plain", "update": "plain"}
        size = max(sum(p.numel() for p in run.params) for run in runs)
        self.gains_from_threads = size * runs[0].feed.batch_size >= THREADS_FROM
        self._nothing = torch.zeros((), device=runs[0].device)
        self._losses: dict[int, Tensor] = {}

    def differentiate(self, done: int) -> dict[str, Tensor]:
        self._losses, norms = {}, {}
        for row, run in self._working():
            with run.guarded():
                run.begin_step(done)
                self._losses[row] = run.differentiate()
                norms[row] = _norm([p.grad for p in run.params if p.grad is not None], run.device)
        return {"train_loss": self._column(self._losses), "grad_norm": self._column(norms)}

    def update(self, loss: Tensor) -> Step:
        stepped = {}
        for row, run in self._working():
            with run.guarded():
                stepped[row] = run.update(self._losses[row])
        return step_of(stepped, self._live, loss)

    def weights(self) -> Tensor:
        rows = [flat(run.params) for run in self._runs]
        return (
            torch.nn.utils.rnn.pad_sequence(rows, batch_first=True) if rows[1:] else rows[0][None]
        )

    def layer_rates(self) -> Iterator[Logged]:
        return layer_rates_of(dict(self._working()))

    def evaluate(self, rows: list[int], final: bool) -> dict[int, dict[str, Any]]:
        scores = {}
        for row in rows:
            run = self._runs[row]
            with run.guarded(), run.optimizers.evaluating():
                scores[row] = run.evaluate() | (run.conclude() if final else {})
        return scores

    def retire(self, row: int) -> None:
        del self._live[row]

    def hand_back(self, row: int) -> None:
        return None

    def _working(self) -> list[tuple[int, Run]]:
        return [(row, run) for row, run in self._live.items() if not run.failure]

    def _column(self, values: dict[int, Tensor]) -> Tensor:
        return torch.stack([values.get(row, self._nothing) for row in range(len(self._runs))])


class FastStepper:
    """Accelerated passes, with an update that works from their gradients."""

    def __init__(self, runs: Sequence[Run], objective: Objective, update: Update) -> None:
        self.runs, self.objective, self._update = runs, objective, update
        self.notes, self.gains_from_threads = objective.notes, objective.gains_from_threads
        self.update: Callable[[Tensor], Step] = update.step
        if update.capturable and objective.weights.is_cuda:
            self.update = graphed_step(update, objective, self.notes)
        self.layer_rates, self.rounds_by_neighbours = (
            update.layer_rates,
            update.rounds_by_neighbours,
        )

    def retire(self, row: int) -> None:
        self.objective.retire(row)
        self._update.retire(row)

    def differentiate(self, done: int) -> dict[str, Tensor]:
        objective = self.objective
        self._update.begin_step(done)
        objective.begin_step(done)
        loss = objective.loss_and_grad()
        return {"train_loss": loss, "grad_norm": torch.linalg.vector_norm(objective.grads, dim=1)}

    def weights(self) -> Tensor:
        return self.objective.weights

    def evaluate(self, rows: list[int], final: bool) -> dict[int, dict[str, Any]]:
        with self._update.evaluating():
            scores = self.objective.evaluate([row for row in rows if not self.runs[row].failure])
            for row in scores if final else ():
                run = self.runs[row]
                if run.spec.keep or run.problem.summarise:
                    self.objective.write(row)
                    with run.guarded():
                        scores[row] |= run.conclude()
        return scores

    def hand_back(self, row: int) -> dict[str, Any] | None:
        self.objective.write(row)
        return self._update.state(row)


def flat(tensors: Sequence[Tensor]) -> Tensor:
    """One vector, in which a complex number is two real ones."""
    real = [torch.view_as_real(x) if x.is_complex() else x for x in map(Tensor.detach, tensors)]
    return torch.cat([x.reshape(-1) for x in real]) if real else torch.zeros(1)


def _norm(grads: list[Tensor], device: torch.device) -> Tensor:
    dense = [grad.coalesce().values() if grad.is_sparse else grad.detach() for grad in grads]
    if not dense:  # An optimizer that steps in the backward pass may have cleared them all.
        return torch.tensor(torch.nan, device=device)
    norm: Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(dense)))
    return norm
