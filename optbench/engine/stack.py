"""Runs of one workload, trained together as one wide model."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from optbench.engine.function_problem import FunctionProblem
from optbench.engine.graphs import GraphedProblem, graphed_step
from optbench.engine.ledger import Ledger
from optbench.engine.model_problem import ModelProblem
from optbench.engine.problems import Problem
from optbench.engine.protocols import Step
from optbench.engine.resources import Resources
from optbench.engine.series import Series
from optbench.engine.timing import time_passes
from optbench.engine.updates import make_update
from optbench.results.progress import Outcome, RunProgress
from optbench.spec.runs import FunctionWorkload, ModelWorkload, RunSpec

MOST_LAYER_RATE_POINTS = 1000
CLOSEST_LAYER_RATE_POINTS = 10
ENDLESS = 10**7


class Stack:
    """The runs share a workload and a `stack_family`. Neighbours with one seed share a batch."""

    def __init__(
        self, runs: Sequence[RunSpec], device: str, resources: Resources, threads: int
    ) -> None:
        self.threads = threads
        self.notes: dict[str, str] = {}
        """How the stack was trained, where that is worth recording with its runs."""
        workload, seeds, self._timing = runs[0].workload, [run.seed for run in runs], runs[0].timing
        if self._timing:
            workload = workload.model_copy(update={"steps": ENDLESS, "eval_every": ENDLESS})
        self.problem: Problem
        if isinstance(workload, FunctionWorkload):
            self.problem = FunctionProblem(workload, seeds)
            self._eval_every, self._grad_tol = workload.steps, workload.grad_tol
        else:
            assert isinstance(workload, ModelWorkload)
            self._eval_every, self._grad_tol = workload.eval_every, -math.inf
            if device.startswith("cuda") and workload.model.source is None:
                self.problem = GraphedProblem(workload, seeds, device, resources, self.notes)
            else:
                self.problem = ModelProblem(workload, seeds, device, resources)
        self._set_threads()
        configurations = [run.configuration for run in runs]
        self._update = make_update(configurations, self.problem, workload, resources.plugins)
        self._move: Callable[[Tensor], Step] = self._update.step
        if self._update.capturable and self.problem.weights.is_cuda:
            self._move = graphed_step(self._update, self.problem, self.notes)
        precision = np.float64 if isinstance(workload, FunctionWorkload) else np.float32
        series = Series(len(runs), precision)
        self._ledger = Ledger(series, len(runs), self.problem.layers, self._update.retire)
        self._budget, self._done = workload.steps, 0
        self._rates_every = max(CLOSEST_LAYER_RATE_POINTS, self._budget // MOST_LAYER_RATE_POINTS)

    def train(
        self, should_pause: Callable[[], bool], report_seconds: float = 1.0
    ) -> Iterator[list[RunProgress]]:
        """Report after the first step, about every `report_seconds`, and at the end or a pause."""
        self.problem.sign_of_life, ledger = should_pause, self._ledger
        if self._timing:
            yield [time_passes(self._advance, ledger, should_pause)]
            return
        due = 0.0
        while True:
            if ledger.live:
                self._advance()
            pausing = should_pause()
            if pausing or not ledger.live or time.monotonic() >= due:
                yield ledger.report()
                if pausing or not ledger.live:
                    if self.problem.weights.is_cuda:
                        self.notes["peak_gpu_bytes"] = str(torch.cuda.max_memory_reserved())
                    return
                due = time.monotonic() + report_seconds

    def save(self, row: int, path: Path) -> None:
        """Write one run's checkpoint, which a stack of any width can load."""
        checkpoint = {
            "done": self._done,
            "weights": self.problem.weights[row].clone(),
            "buffers": [buffer[row].clone() for buffer in self.problem.buffers],
            "update": self._update.state(row),
            "ledger": self._ledger.state(row),
        }
        torch.save(checkpoint, path)

    def load(self, row: int, path: Path) -> None:
        """Every run of a stack must be loaded from the same step."""
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        if self._done not in (0, checkpoint["done"]):
            raise ValueError(f"a run at step {checkpoint['done']} cannot join step {self._done}")
        self._done = checkpoint["done"]
        self.problem.weights[row] = checkpoint["weights"]
        for buffer, saved in zip(self.problem.buffers, checkpoint["buffers"], strict=True):
            buffer[row] = saved
        self._update.restore(row, checkpoint["update"])
        self._ledger.restore(row, checkpoint["ledger"])

    def _advance(self) -> None:
        self._set_threads()
        self._step()
        self._done += 1
        if self._done % self._rates_every == 0:
            rates = self._update.layer_rates()
            if rates is not None:
                self._ledger.add_layer_rates(self._done, rates)
        if self._done == self._budget:
            self._finish(dict.fromkeys(self._ledger.live, Outcome("succeeded", "budget")))
        elif self._done % self._eval_every == 0:
            self._evaluate(self._ledger.live, final=False)

    def _step(self) -> None:
        """On a GPU this reads nothing back, unless the update does."""
        problem, ledger = self.problem, self._ledger
        problem.begin_step(self._done)
        loss = problem.loss_and_grad()
        norm = torch.linalg.vector_norm(problem.grads, dim=1)
        readings = {"train_loss": loss, "grad_norm": norm} | problem.traced()
        if self._grad_tol >= 0:
            self._end_converged(loss.tolist(), norm.tolist())
        step = self._move(loss)
        if step.stopped:
            self._end_stopped(step, loss.tolist())
        ledger.add_step(readings | _readings_of(step))
        if loss.is_cpu or step.stopped:
            losses = loss.tolist()
            if not math.isfinite(sum(map(losses.__getitem__, ledger.live))):
                ledger.read_back()

    def _end_converged(self, losses: list[float], norms: list[float]) -> None:
        for row in self._ledger.live:
            if norms[row] <= self._grad_tol and math.isfinite(losses[row]):
                self._ledger.add_passes(row, 1, 1)
                self._finish({row: Outcome("succeeded", "converged")})

    def _end_stopped(self, step: Step, losses: list[float]) -> None:
        """A loss that is not finite is left for the ledger to find, as with any other update."""
        self._ledger.read_back()
        rows = [r for r in self._ledger.live if r in step.stopped and math.isfinite(losses[r])]
        for row in rows:
            further = (0 if n is None else int(n[row]) for n in (step.forward, step.backward))
            self._ledger.add_passes(row, *(1 + count for count in further))
        self._finish({row: step.stopped[row] for row in rows})

    def _finish(self, outcomes: dict[int, Outcome]) -> None:
        self._evaluate([row for row in outcomes if outcomes[row].state == "succeeded"], final=True)
        for row, outcome in outcomes.items():
            self._ledger.end(row, outcome)

    def _evaluate(self, rows: list[int], final: bool) -> None:
        ledger = self._ledger
        ledger.read_back()
        weights = self.problem.weights
        is_finite = (weights.amax(1).isfinite() & weights.amin(1).isfinite()).tolist()
        for row in rows:
            if not is_finite[row]:
                ledger.end(row, Outcome("diverged", "non_finite_weights"))
        if not (rows := [row for row in rows if not ledger.outcomes[row]]):
            return
        with self._update.evaluating() as failed:
            scores = self.problem.evaluate()
            endings = {row: self.problem.final_summary(row) for row in rows if final}
        for row, outcome in failed.items():
            ledger.end(row, outcome)
        if rows := [row for row in rows if row not in failed]:
            ledger.add_evaluation(rows, {name: x.cpu().numpy() for name, x in scores.items()})
        for row in rows if final else []:
            summary = ledger.summaries[row] = ledger.summaries[row] | endings[row]
            # No later step will find out that the last update made the loss overflow.
            if not math.isfinite(summary["test_loss" if scores else "train_loss"]):
                ledger.end(row, Outcome("diverged", "non_finite_loss"))
        if not final and "val_loss" in scores:
            self._update.evaluated(scores["val_loss"])

    def _set_threads(self) -> None:
        threads = self.threads if self.problem.gains_from_threads else 1
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)


def _readings_of(step: Step) -> dict[str, Tensor]:
    readings = {
        "lr": step.lr,
        "trials": step.trials,
        "forward": step.forward,
        "backward": step.backward,
        "skipped_steps": step.skipped,
    }
    return {name: values for name, values in readings.items() if values is not None}
