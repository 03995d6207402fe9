"""The passes of many chains at once, by kernels that are written for them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.passes.base import FlatWeights
from optbench.engine.passes.links import FullyConnected, links_of
from optbench.engine.passes.losses import correct_counts, mean_losses
from optbench.engine.passes.recorded import CACHED_EXAMPLES, MANY_INPUTS, RecordedPasses
from optbench.engine.protocols import DENSE_THREADS_FROM, THREADS_FROM, Unfit
from optbench.problems.examples import Batch, Examples
from optbench.problems.supervised import Supervision

USUAL_PIECE = 256


class ChainPasses(FlatWeights):
    def __init__(self, runs: Sequence[Run]) -> None:
        problem = self._problem = runs[0].problem
        if not (isinstance(problem.loss, Supervision) and isinstance(problem.train, Examples)):
            raise Unfit
        if problem.series:
            raise Unfit
        self._supervision, self._train = problem.loss, problem.train
        (example,) = self._train.take(slice(1)).inputs
        self._links = links_of(runs[0].model, example.shape)
        if self._supervision.task == "language" or example.dtype != runs[0].params[0].dtype:
            raise Unfit
        super().__init__(runs)
        if runs[0].spec.workload.is_own and len({repr(run.model) for run in runs}) > 1:
            raise Unfit("its layers differ from seed to seed")
        self._device, self._bf16 = self.weights.device, runs[0].is_bf16
        self._order = self._feed.order([run.spec.seed for run in runs])
        self._leaves = [view.detach().requires_grad_() for view in self.views(self.weights)]
        self._piece, self._recorded = problem.piece or USUAL_PIECE, None
        if self.weights.is_cpu and not self._bf16 and RecordedPasses.suit(self.layers):
            self._recorded = RecordedPasses(self._links, self._supervision, self)
            if prod(example.shape) > MANY_INPUTS:
                self._piece = min(self._piece, CACHED_EXAMPLES)
        is_dense = isinstance(self._links[0], FullyConnected)
        least = DENSE_THREADS_FROM if is_dense else THREADS_FROM
        self.gains_from_threads = self.weights.numel() * self._order.size >= least
        self._done, self._has_passed = 0, False
        self._draw = self._order.draw(0)
        self._batch: Batch | None = None

    def begin_step(self, done: int) -> None:
        self._done, self._has_passed = done, False
        self._switch_to(self._order.draw(done))

    def loss_and_grad(self, run: int | None = None) -> Tensor:
        if self._has_passed:
            self._feed.sign_of_life()
        self._has_passed = True
        return self._gradient_pass(None if run is None else slice(run, run + 1))

    @torch.no_grad()
    def loss(self, weights: Tensor, runs: Tensor | None = None) -> Tensor:
        self._feed.sign_of_life()
        parameters = self.views(weights)
        return self._mean_over_pieces(lambda piece: [self._losses(piece, parameters)], runs)[0]

    def other_batches(self, count: int) -> Iterator[None]:
        try:
            for draw in self._order.other_draws(self._done, count):
                self._switch_to(draw)
                yield
        finally:
            self._switch_to(self._order.draw(self._done))

    @torch.no_grad()
    def evaluate(self, rows: Sequence[int]) -> dict[int, dict[str, Any]]:
        columns = {
            f"{split}_{name}": values.tolist()
            for split, examples in self._problem.held_out.items()
            for name, values in self._measure(examples).items()
        }
        return {row: {name: column[row] for name, column in columns.items()} for row in rows}

    def _measure(self, examples: Any) -> dict[str, Tensor]:
        parameters, supervision = self.views(self.weights), Supervision(self._supervision.task)
        loss, correct = torch.zeros(2, len(self.weights), dtype=torch.float64, device=self._device)
        for start in range(0, len(examples), self._piece):
            self._feed.sign_of_life()
            piece = Batch(
                *(part[None] for part in examples.take(slice(start, start + self._piece)))
            )
            outputs = self._forward(piece.inputs, parameters)
            loss.add_(mean_losses(supervision, outputs, piece), alpha=outputs.shape[1])
            if supervision.has_labels:
                correct += correct_counts(outputs, piece.targets)
        sums = {"loss": loss} | ({"accuracy": correct} if supervision.has_labels else {})
        return {name: total / len(examples) for name, total in sums.items()}

    def _gradient_pass(self, rows: slice | None) -> Tensor:
        differentiate = self._recorded.differentiate if self._recorded else self._by_autograd
        grads = self.grads if rows is None else self.grads[rows]
        loss, mean = self._mean_over_pieces(lambda piece: [differentiate(piece, rows), grads], rows)
        if mean is not grads:
            grads.copy_(mean)
        return loss

    def _by_autograd(self, batch: Batch, rows: slice | None) -> Tensor:
        leaves, grads = self._leaves, self.grads
        if rows is not None:
            leaves, grads = [leaf.detach()[rows].requires_grad_() for leaf in leaves], grads[rows]
        with torch.enable_grad():
            loss = self._losses(batch, leaves)
            found = torch.autograd.grad(loss.sum(), leaves)
        torch.cat([grad.reshape(len(grads), -1) for grad in found], 1, out=grads)
        return loss.detach()

    def _switch_to(self, draw: Tensor) -> None:
        if draw is not self._draw:
            self._draw, self._batch = draw, None

    def _pieces(self, rows: Tensor | slice | None) -> list[Batch]:
        """The step's batch, [G, N, ...]. A large one is split."""
        if self._batch is None:
            taken = self._train.take(*self._draw.flatten(1))
            self._batch = Batch(*(part.unflatten(0, self._draw.shape[1:]) for part in taken))
        batch = self._batch
        if rows is not None and len(batch.inputs) > 1:
            every = torch.arange(len(self.weights), device=self._device)
            groups = every[rows] // (len(every) // len(batch.inputs))
            batch = Batch(batch.inputs[groups], batch.targets[groups])
        if self._draw.shape[2] <= self._piece:
            return [batch]
        return [*map(Batch, *(part.split(self._piece, 1) for part in batch))]

    def _mean_over_pieces(
        self, compute: Callable[[Batch], list[Tensor]], rows: Tensor | slice | None
    ) -> list[Tensor]:
        """What `compute` would give for the whole batch. It may reuse its results' memory."""
        first, *others = pieces = self._pieces(rows)
        if not others:
            return compute(first)
        first_share, *shares = (piece.inputs.shape[1] / self._draw.shape[2] for piece in pieces)
        means = [result * first_share for result in compute(first)]
        for piece, share in zip(others, shares, strict=True):
            self._feed.sign_of_life()
            for mean, result in zip(means, compute(piece), strict=True):
                mean.add_(result, alpha=share)
        return means

    def _losses(self, batch: Batch, parameters: Sequence[Tensor]) -> Tensor:
        return mean_losses(self._supervision, self._forward(batch.inputs, parameters), batch)

    def _forward(self, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        if self._recorded:
            return self._recorded.outputs(x, parameters)
        halved = partial(torch.autocast, x.device.type, torch.bfloat16, cache_enabled=False)
        with halved() if self._bf16 else nullcontext():
            for place, link in enumerate(self._links):
                x = link(x, *parameters[2 * place : 2 * place + 2])
        return x
