"""A chain's passes on a CPU, by its own kernels and without autograd."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from optbench.engine.examples import Examples
from optbench.engine.losses import mean_losses
from optbench.kernels.cpu.tape import Node
from optbench.models.chain import Chain, Recording
from optbench.spec.catalog.datasets import Task

# With more inputs than this, only so many examples stay in the cache for the backward pass.
MANY_INPUTS, CACHED_EXAMPLES = 1024, 512


class RecordedPasses:
    def __init__(
        self,
        chain: Chain,
        task: Task,
        weights: Tensor,
        grads: Tensor,
        views: Callable[[Tensor], Sequence[Tensor]],
    ) -> None:
        self._chain, self._task, self._views = chain, task, views
        self._stack = weights, grads
        # Each run in turn is copied here, or it would need recordings and their memory for itself.
        self._alone = torch.empty_like(weights[:1]), torch.empty_like(grads[:1])
        self._threads = 0
        self._recordings: dict[tuple[int, ...], Recording] = {}

    def outputs(self, inputs: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """Not kept: a line search's trials come in every width, and each would hold its memory."""
        return Recording(self._chain, inputs, [*map(Node, parameters)]).forward(inputs).value

    def differentiate(self, batch: Examples, rows: slice | None) -> Tensor:
        """Fill the gradients of every run, or of the one in `rows`, and return the losses."""
        if rows is None:
            return self._pass(batch, *self._stack)
        weights, grads = self._alone
        weights.copy_(self._stack[0][rows])
        loss = self._pass(batch, weights, grads)
        self._stack[1][rows] = grads
        return loss

    def _pass(self, batch: Examples, weights: Tensor, grads: Tensor) -> Tensor:
        if self._threads != torch.get_num_threads():  # among which a recording divides its work
            self._threads, self._recordings = torch.get_num_threads(), {}
        key = (weights.data_ptr(), *batch.inputs.shape)
        if key not in self._recordings:
            parameters = [*map(Node, self._views(weights), self._views(grads))]
            self._recordings[key] = Recording(self._chain, batch.inputs, parameters)
        recording = self._recordings[key]
        outputs = recording.forward(batch.inputs)
        loss = mean_losses(self._task, outputs.value, batch, outputs.grad)
        recording.backward()
        return loss
