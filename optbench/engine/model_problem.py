"""A wide model on a data set as an objective."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import torch
from torch import Tensor

from optbench.engine.batches import Batches
from optbench.engine.environment import clear
from optbench.engine.examples import Examples
from optbench.engine.losses import correct_counts, mean_losses
from optbench.engine.protocols import Layer
from optbench.engine.randomness import Purpose, generator, seed_initial_weights
from optbench.engine.recorded import CACHED_EXAMPLES, MANY_INPUTS, RecordedPasses
from optbench.engine.resources import Resources
from optbench.models import State, WideModel, build_model
from optbench.models.chain import Chain
from optbench.models.plain import PlainModel
from optbench.spec.runs import ModelWorkload

# After this many batches, half a percent of BatchNorm's old statistics is left.
REFRESHING_BATCHES = 50
GPU_PIECE_FACTOR = 16


class ModelProblem:
    def __init__(
        self, workload: ModelWorkload, seeds: Sequence[int], device_name: str, resources: Resources
    ) -> None:
        device = torch.device(device_name)
        clear(device)
        self.seeds, self._task, self._device = seeds, workload.task, device
        self._bf16 = workload.precision == "bf16"
        self._data = resources.data(workload.dataset, device)
        self._batches = Batches(self._data, workload, seeds)
        if workload.model.source:
            factory = resources.plugins.model(workload.model.name)
            factory = partial(factory, self._data.shape, **workload.model.options)
            self._model: WideModel = PlainModel(factory, device)
        else:
            self._model = build_model(workload.model, self._data.shape)
        self.layers = _layers(self._model)
        self.weights, self.buffers = _initial_state(self._model, seeds, device)
        self.grads = torch.zeros_like(self.weights)
        self._leaves = [view.detach().requires_grad_() for view in self._views(self.weights)]
        self._piece = self._model.piece * (GPU_PIECE_FACTOR if device.type == "cuda" else 1)
        self._recorded = self._recorded_passes()
        if self._recorded and prod(self._data.shape.inputs) > MANY_INPUTS:
            self._piece = min(self._piece, CACHED_EXAMPLES)
        self.deterministic = self._batches.always_the_same
        self.gains_from_threads = (
            self.weights.numel() * self._batches.size >= self._model.threads_from
        )
        self.sign_of_life: Callable[[], object] = lambda: None
        self._done, self._buffers_moved = 0, False
        self._draw = self._batches.draw(0)
        self._batch: Examples | None = None
        self._refreshed: list[Tensor] | None = None

    def _recorded_passes(self) -> RecordedPasses | None:
        model, is_plain_cpu = self._model, self.weights.is_cpu and not self._bf16
        if is_plain_cpu and isinstance(model, Chain) and model.gains_from_recording:
            return RecordedPasses(model, self._task, self.weights, self.grads, self._views)
        return None

    def begin_step(self, done: int) -> None:
        self._done, self._buffers_moved = done, False
        self._switch_to(self._batches.draw(done))

    def loss_and_grad(self, run: int | None = None) -> Tensor:
        first, self._buffers_moved = not self._buffers_moved, True
        if not first:
            self.sign_of_life()
        return self._gradient_pass(first, None if run is None else slice(run, run + 1))

    def _gradient_pass(self, moves_buffers: bool, rows: slice | None) -> Tensor:
        buffers = self.buffers if moves_buffers else self._copied_buffers(rows)
        by_autograd = partial(self._by_autograd, buffers=buffers)
        differentiate = self._recorded.differentiate if self._recorded else by_autograd
        grads = self.grads if rows is None else self.grads[rows]
        loss, mean = self._mean_over_pieces(lambda piece: [differentiate(piece, rows), grads], rows)
        if mean is not grads:
            grads.copy_(mean)
        return loss

    def _by_autograd(self, batch: Examples, rows: slice | None, buffers: list[Tensor]) -> Tensor:
        leaves, grads = self._leaves, self.grads
        if rows is not None:
            leaves, grads = [leaf.detach()[rows].requires_grad_() for leaf in leaves], grads[rows]
        with torch.enable_grad():
            loss = self._losses(batch, State(leaves, buffers, True), rows)
            found = torch.autograd.grad(loss.sum(), leaves, materialize_grads=True)
        torch.cat([grad.reshape(len(grads), -1) for grad in found], 1, out=grads)
        return loss.detach()

    @torch.no_grad()
    def loss(self, weights: Tensor, runs: Tensor | None = None) -> Tensor:
        self.sign_of_life()
        state = State(self._views(weights), self._copied_buffers(runs), True)
        return self._mean_over_pieces(lambda piece: [self._losses(piece, state, runs)], runs)[0]

    def other_batches(self, count: int) -> Iterator[None]:
        try:
            for draw in self._batches.other_draws(self._done, count):
                self._switch_to(draw)
                yield
        finally:
            self._switch_to(self._batches.draw(self._done))

    @torch.no_grad()
    def refresh_buffers(self) -> None:
        if not self.buffers:
            return
        self._refreshed = self._copied_buffers(None)
        for _ in self.other_batches(REFRESHING_BATCHES):
            self.sign_of_life()
            (batch,) = self._pieces(None)
            self._losses(batch, State(self._leaves, self._refreshed, True), None)

    def traced(self) -> dict[str, Tensor]:
        return {}

    @torch.no_grad()
    def evaluate(self) -> dict[str, Tensor]:
        state = State(self._views(self.weights), self._refreshed or self.buffers, False)
        self._refreshed = None
        return {
            f"{split}_{name}": values
            for split, examples in self._data.held_out.items()
            for name, values in self._measure(state, examples).items()
        }

    def final_summary(self, run: int) -> dict[str, Any]:
        return {}

    def _measure(self, state: State, examples: Examples) -> dict[str, Tensor]:
        has_labels = self._task in ("classification", "language")
        loss, correct = torch.zeros(2, state.runs, dtype=torch.float64, device=self._device)
        for inputs, targets in zip(*(part.split(self._piece) for part in examples), strict=True):
            self.sign_of_life()
            piece = Examples(self._data.standardised(inputs[None]), targets[None])
            outputs = self._forward(piece.inputs, state, None)
            loss.add_(mean_losses(self._task, outputs, piece), alpha=len(inputs))
            if has_labels:
                correct += correct_counts(outputs, piece.targets)
        accuracy = {"accuracy": correct / examples.targets.numel()} if has_labels else {}
        return {"loss": loss / len(examples.inputs)} | accuracy

    def _switch_to(self, draw: Tensor) -> None:
        if draw is not self._draw:
            self._draw, self._batch = draw, None

    def _pieces(self, rows: Tensor | slice | None) -> list[Examples]:
        """The step's batch. Where examples cannot affect each other, a large one is split."""
        if self._batch is None:
            self._batch = self._batches.gather(self._draw)
        batch = self._batch
        if rows is not None and len(batch.inputs) > 1:
            every = torch.arange(len(self.weights), device=self._device)
            groups = every[rows] // (len(every) // len(batch.inputs))
            batch = Examples(batch.inputs[groups], batch.targets[groups])
        if self._draw.shape[2] <= self._piece or self.buffers or not self._model.built_in:
            return [batch]
        return [*map(Examples, *(part.split(self._piece, 1) for part in batch))]

    def _mean_over_pieces(
        self, compute: Callable[[Examples], list[Tensor]], rows: Tensor | slice | None
    ) -> list[Tensor]:
        """What `compute` would give for the whole batch. It may reuse its results' memory."""
        first, *others = pieces = self._pieces(rows)
        if not others:
            return compute(first)
        first_share, *shares = (piece.inputs.shape[1] / self._draw.shape[2] for piece in pieces)
        means = [result * first_share for result in compute(first)]
        for piece, share in zip(others, shares, strict=True):
            self.sign_of_life()
            for mean, result in zip(means, compute(piece), strict=True):
                mean.add_(result, alpha=share)
        return means

    def _losses(self, batch: Examples, state: State, rows: Tensor | slice | None) -> Tensor:
        return mean_losses(self._task, self._forward(batch.inputs, state, rows), batch)

    def _forward(self, inputs: Tensor, state: State, rows: Tensor | slice | None) -> Tensor:
        if self._recorded:
            return self._recorded.outputs(inputs, state.parameters)
        if not self._model.built_in:
            seeds = torch.tensor(self.seeds, device=self._device)
            masks = [
                int(generator(seed, Purpose.MASKS, self._done).integers(2**31))
                for seed in (seeds if rows is None else seeds[rows]).tolist()
            ]
            state = state._replace(mask_seeds=masks)
        if not self._bf16:
            return self._model(inputs, state)
        with torch.autocast(self._device.type, torch.bfloat16, cache_enabled=False):
            return self._model(inputs, state)

    def _views(self, flat: Tensor) -> list[Tensor]:
        return [flat[:, layer.start : layer.stop].view(-1, *layer.shape) for layer in self.layers]

    def _copied_buffers(self, rows: Tensor | slice | None) -> list[Tensor]:
        return [(buffer if rows is None else buffer[rows]).clone() for buffer in self.buffers]


def _layers(model: WideModel) -> tuple[Layer, ...]:
    stops = accumulate(prod(slot.shape) for slot in model.parameters)
    return tuple(
        Layer(slot.name, slot.shape, stop - prod(slot.shape), stop, slot.kind)
        for slot, stop in zip(model.parameters, stops, strict=True)
    )


def _initial_state(
    model: WideModel, seeds: Sequence[int], device: torch.device
) -> tuple[Tensor, list[Tensor]]:
    """The weights, [runs, parameters], and the buffers. Always drawn on the CPU."""
    weights, buffers = {}, {}
    for seed in set(seeds):
        seed_initial_weights(seed)
        parameters, buffers[seed] = model.initial()
        weights[seed] = torch.cat([parameter.flatten() for parameter in parameters])
    each_buffer = zip(*(buffers[seed] for seed in seeds), strict=True)
    return (
        torch.stack([weights[seed] for seed in seeds]).to(device),
        [torch.stack(rows).to(device) for rows in each_buffer],
    )
