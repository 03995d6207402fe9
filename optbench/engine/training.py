"""Some runs in mid-course: their steps, their evaluations, and how they end."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optbench.engine.accelerators import plain_stepper
from optbench.engine.checks import Disagreement
from optbench.engine.ledger import Ledger
from optbench.engine.loop import Run
from optbench.engine.protocols import Logged, Step, Stepper, Unfit
from optbench.engine.sharpness import sharpness
from optbench.results.progress import Outcome
from optbench.spec.runs import FunctionWorkload, Workload
from optbench.spec.series import LOGGED

# For the series that cost a pass over the weights.
MOST_THINNED_POINTS, CLOSEST_THINNED_POINTS = 1000, 10
MOST_TRACED_DIMENSIONS = 8
# A test function is evaluated only at its end.
SHARPNESS_POINTS = 100


class Training:
    def __init__(
        self, runs: Sequence[Run], stepper: Stepper, workload: Workload, refused: dict[str, str]
    ) -> None:
        self.runs, self.stepper, self.done = runs, stepper, 0
        self._refused, self._budget = refused, workload.steps
        self._thinning = max(CLOSEST_THINNED_POINTS, self._budget // MOST_THINNED_POINTS)
        self._may_log = any(run.spec.is_own for run in runs)
        self._coordinates: dict[str, Tensor] = {}
        self._eval_every, self._grad_tol = workload.eval_every, -math.inf
        precision: type[np.floating[Any]] = np.float64
        if isinstance(workload, FunctionWorkload):
            self._grad_tol = workload.grad_tol if workload.is_exact else -math.inf
            if len(workload.start) <= MOST_TRACED_DIMENSIONS:
                self._points = torch.zeros(len(runs), len(workload.start), dtype=torch.float64)
                columns = enumerate(self._points.unbind(1))
                self._coordinates = {f"point/{place}": column for place, column in columns}
        elif workload.precision != "float64":
            precision = np.float32
        self._measure_every = self._eval_every if workload.measure else 0
        if workload.measure and isinstance(workload, FunctionWorkload):
            self._measure_every = math.ceil(self._budget / SHARPNESS_POINTS)
        self.ledger = Ledger(len(runs), precision, lambda row: self.stepper.retire(row))

    def advance(self) -> None:
        """On a GPU a step reads nothing back, unless the update does."""
        ledger, step_number = self.ledger, self.done + 1
        is_thinned_step = step_number % self._thinning == 0 or step_number == 1
        start = self.stepper.weights().clone() if is_thinned_step else None
        if self._coordinates:
            self._points.copy_(self.stepper.weights())
        readings = self._differentiate()
        loss = readings["train_loss"]
        if self._grad_tol >= 0:
            self._end_converged(loss.tolist(), readings["grad_norm"].tolist())
        step = self.stepper.update(loss)
        if step.stopped:
            self._end_stopped(step, loss.tolist())
        readings |= self._coordinates
        _add_readings(step, readings)
        ledger.add_step(readings)
        if loss.is_cpu or step.stopped:
            losses = loss.tolist()
            if not math.isfinite(sum(map(losses.__getitem__, ledger.live))):
                ledger.read_back()
        self.done = step_number
        if start is not None:
            self._log_rates(start, readings["grad_norm"])
        if self._measure_every and (
            self.done % self._measure_every == 0 or self.done == self._budget
        ):
            self._log_sharpness()
        if self.done == self._budget:
            self._finish(dict.fromkeys(ledger.live, Outcome("succeeded", "budget")))
        elif self.done % self._eval_every == 0:
            self._evaluate(ledger.live, final=False)
        if self._may_log:
            self._log_own_series()

    def _differentiate(self) -> dict[str, Tensor]:
        try:
            return self.stepper.differentiate(self.done)
        except Disagreement:
            raise
        except Unfit as unfit:
            self._refused[self.stepper.notes["passes"]] = (
                str(unfit) and f"from step {self.done + 1}, {unfit}"
            )
        ended = {*range(len(self.runs))} - {*self.ledger.live}
        stacked = [
            None if row in ended else self.stepper.hand_back(row) for row in range(len(self.runs))
        ]
        self.stepper = plain_stepper(self.runs, stacked)
        for row in ended:
            self.stepper.retire(row)
        return self.stepper.differentiate(self.done)

    def _log_rates(self, start: Tensor, grad_norm: Tensor) -> None:
        live = self.ledger.live
        moved = torch.linalg.vector_norm(start.sub_(self.stepper.weights()), dim=1) / grad_norm
        values = moved if len(live) == len(moved) else moved[live]
        self.ledger.add_logged(self.done, Logged(("effective_lr",), tuple(live), values[:, None]))
        for logged in self.stepper.layer_rates() if self.done > 1 else ():
            self.ledger.add_logged(self.done, logged)

    def _log_sharpness(self) -> None:
        weights = self.stepper.weights().clone()
        for row in self.ledger.live:
            value = weights.new_full((1, 1), sharpness(self.runs[row], weights[row]))
            self.ledger.add_logged(self.done, Logged(("sharpness",), (row,), value))

    def _log_own_series(self) -> None:
        for row, run in enumerate(self.runs):
            for name, value in run.logbook.take().items():
                number = torch.as_tensor(value, dtype=torch.float64).to(run.device).reshape(1, 1)
                self.ledger.add_logged(self.done, Logged((LOGGED + name,), (row,), number))

    def _end_converged(self, losses: list[float], norms: list[float]) -> None:
        for row in self.ledger.live:
            is_level = norms[row] <= self._grad_tol and math.isfinite(losses[row])
            if is_level and not self.runs[row].failure:
                self.ledger.add_passes(row, 1, 1)
                self._finish({row: Outcome("succeeded", "converged")})

    def _end_stopped(self, step: Step, losses: list[float]) -> None:
        """A loss that is not finite is left for the ledger to find, as with any other update."""
        self.ledger.read_back()
        rows = [r for r in self.ledger.live if r in step.stopped and math.isfinite(losses[r])]
        for row in rows:
            further = (0 if n is None else int(n[row]) for n in (step.forward, step.backward))
            self.ledger.add_passes(row, *(1 + count for count in further))
        self._finish({row: step.stopped[row] for row in rows})

    def _finish(self, outcomes: dict[int, Outcome]) -> None:
        self._evaluate([row for row in outcomes if outcomes[row].state == "succeeded"], final=True)
        for row, outcome in outcomes.items():
            self.ledger.end(row, outcome)

    def _evaluate(self, rows: list[int], final: bool) -> None:
        ledger = self.ledger
        ledger.read_back()
        weights = self.stepper.weights()
        is_finite = (weights.amax(1).isfinite() & weights.amin(1).isfinite()).tolist()
        for row in rows:
            if not is_finite[row]:
                ledger.end(row, Outcome("diverged", "non_finite_weights"))
        if not (rows := [row for row in rows if not ledger.outcomes[row]]):
            return
        found = self.stepper.evaluate(rows, final)
        for row in ledger.live:
            if failure := self.runs[row].failure:
                ledger.end(row, failure)
        if not (found := {row: each for row, each in found.items() if not ledger.outcomes[row]}):
            return
        names = self.runs[0].problem.scored
        ledger.add_evaluation({row: {n: each[n] for n in names} for row, each in found.items()})
        for row, each in found.items():
            if not final and "val_loss" in each:
                self.runs[row].optimizers.evaluated(each["val_loss"])
            if final:
                summary = ledger.summaries[row] = ledger.summaries[row] | each
                # No later step will find out that the last update made the loss overflow.
                last = next(summary[name] for name in _LOSSES if name in summary)
                if not math.isfinite(last):
                    ledger.end(row, Outcome("diverged", "non_finite_loss"))


_LOSSES = "test_loss", "val_loss", "train_loss"


def _add_readings(step: Step, readings: dict[str, Tensor]) -> None:
    """Spelled out, since a test function's whole step takes some 20 µs."""
    readings["lr"] = step.lr
    if step.trials is not None:
        readings["trials"] = step.trials
    if step.forward is not None:
        readings["forward"] = step.forward
    if step.backward is not None:
        readings["backward"] = step.backward
    if step.skipped is not None:
        readings["skipped_steps"] = step.skipped
