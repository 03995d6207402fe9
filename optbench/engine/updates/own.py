"""Each run's own optimizers, stepping one by one on an accelerator's gradients."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.optimizers.closures import Start
from optbench.engine.optimizers.hybrid import Stepped
from optbench.engine.protocols import Logged, Objective, Searchable, Step, Unfit
from optbench.engine.updates.armijo import ending_of
from optbench.engine.updates.base import BaseUpdate
from optbench.optim import AutoSGM

_IDLE = Stepped(0.0)


class OwnUpdate(BaseUpdate):
    """The modules' parameters are the truth here, and the objective computes on copies."""

    def __init__(self, runs: Sequence[Run], objective: Objective) -> None:
        super().__init__(objective)
        self._runs = dict(enumerate(runs))
        self._weights, self._grads = (
            [*zip(*(x.unbind() for x in objective.views(flat)), strict=True)]
            for flat in (objective.weights, objective.grads)
        )
        self._done = 0
        self._touched: list[Run] = []
        """The runs whose own code has run since the last step began."""
        self._searchable = objective if isinstance(objective, Searchable) else None

    def begin_step(self, done: int) -> None:
        self._done = done
        while self._touched:
            run = self._touched.pop()
            if not run.failure and (obstacle := run.obstacle_to_other_passes()):
                raise Unfit(obstacle)

    def step(self, loss: Tensor) -> Step:
        return step_of(self._step_each(self._working(), loss), self._runs, loss)

    def retire(self, run: int) -> None:
        del self._runs[run]

    def layer_rates(self) -> Iterator[Logged]:
        return layer_rates_of(dict(self._working()))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        swapping = [(row, run) for row, run in self._working() if run.optimizers.swaps_weights]
        self._touched = [*self._runs.values()]
        self._switch(swapping, "eval")
        yield
        self._switch(swapping, "train")

    def state(self, run: int) -> None:
        return None

    def restore(self, run: int, state: dict[str, Any]) -> None:
        raise Unfit("the checkpoint holds the state of a stacked update")

    def _step_each(self, runs: list[tuple[int, Run]], loss: Tensor) -> dict[int, Stepped]:
        stepped = {}
        for row, run in runs:
            self._touched.append(run)
            with run.guarded():
                run.begin_step(self._done)
                _give_gradients(run, grads := self._grads[row])
                if self._searchable:  # Its further passes overwrite the weights and gradients.
                    passes = RowPasses(self._searchable, row, run, grads)
                    stepped[row] = run.update(loss[row].clone(), passes)
                else:
                    start = Start(self._weights[row], grads)
                    stepped[row] = run.update(loss[row].clone(), start=start)
                self._objective.read(row)
        return stepped

    def _switch(self, runs: list[tuple[int, Run]], mode: str) -> None:
        for row, run in runs:
            with run.guarded():
                run.optimizers.switch(mode)
                self._objective.read(row)

    def _working(self) -> list[tuple[int, Run]]:
        return [(row, run) for row, run in self._runs.items() if not run.failure]


def _give_gradients(run: Run, grads: Sequence[Tensor]) -> None:
    """New tensors at each pass, since an optimizer may have kept the last ones."""
    copies = map(Tensor.clone, grads) if grads[0].is_cpu else torch._foreach_mul([*grads], 1)
    for p, grad in zip(run.params, copies, strict=True):
        p.grad = grad if p.is_contiguous() else torch.empty_like(p).copy_(grad)


class RowPasses:
    """A closure's further passes for one run, by the accelerator."""

    def __init__(self, objective: Searchable, row: int, run: Run, grads: Sequence[Tensor]) -> None:
        self._objective, self._row, self._run, self._grads = objective, row, run, grads
        self.other_batches = objective.other_batches

    def gradient_again(self) -> Tensor:
        self._objective.read(self._row)
        loss = self._objective.loss_and_grad(self._row)[0].clone()
        _give_gradients(self._run, self._grads)
        return loss

    def loss_again(self) -> Tensor:
        self._objective.read(self._row)
        weights = self._objective.weights
        rows = torch.arange(self._row, self._row + 1, device=weights.device)
        return self._objective.loss(weights[rows], rows)[0].clone()


def step_of(stepped: Mapping[int, Stepped], live: Mapping[int, Run], like: Tensor) -> Step:
    """What some runs' own optimizers did, as columns that are as wide as `like`."""
    stopped = {row: run.failure for row, run in live.items() if run.failure}
    table, skipped = [_IDLE] * like.shape[0], [0] * like.shape[0]
    for row, each in stepped.items():
        table[row] = each
        if each.stop_reason is None:
            continue
        if ending := ending_of(each.stop_reason, live[row].feed.deterministic):
            stopped[row] = ending
        skipped[row] = not ending
    rates, trials, forward, backward, _ = zip(*table, strict=True)
    step = Step(_column(tuple(map(float, rates)), like.dtype, like.device), stopped=stopped)
    if any(count is not None for count in trials):
        step.trials = like.new_tensor([count or 0 for count in trials])
        step.skipped = like.new_tensor(skipped)
    if any(forward) or any(backward) or step.trials is not None:
        step.forward, step.backward = like.new_tensor([forward, backward])
    return step


@lru_cache(1)
def _column(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Without a schedule, each step has the rates of the last."""
    return torch.tensor(values, dtype=dtype, device=device)


def layer_rates_of(runs: Mapping[int, Run]) -> Iterator[Logged]:
    for row, run in runs.items():
        rates = {
            f"lr/{name}": rate
            for optimizer in run.optimizers.parts
            if isinstance(optimizer, AutoSGM)
            for name, _, p in run.optimizers.members
            if (rate := optimizer.automatic_rate(p)) is not None
        }
        if rates:
            yield Logged(tuple(rates), (row,), torch.stack([*rates.values()])[None])
