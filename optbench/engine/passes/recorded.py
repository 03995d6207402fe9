"""A chain's passes on a CPU, by its own kernels and without autograd."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from optbench.engine.passes.base import FlatWeights
from optbench.engine.passes.links import Link
from optbench.engine.passes.losses import mean_losses
from optbench.engine.protocols import Layer
from optbench.kernels.cpu.blocks import empty_blocks, fill_blocks, from_blocks
from optbench.kernels.cpu.tape import Node, Tape
from optbench.problems.examples import Batch
from optbench.problems.supervised import Supervision

# With more inputs than this, only so many examples stay in the cache for the backward pass.
MANY_INPUTS, CACHED_EXAMPLES = 1024, 512
# Weights in a layer, from which a library gains by packing them for the cache.
WIDE_LAYER = 2**20
# Each compiles kernels of its own, and keeps its outputs until the pass ends.
MOST_LINKS = 12


class Recording:
    """A chain's pass on a CPU, for these very parameters, and any inputs of one shape."""

    def __init__(self, links: Sequence[Link], like: Tensor, parameters: Sequence[Node]) -> None:
        self._tape, self._blocks = Tape(), empty_blocks(like)
        x = Node(self._blocks)
        for place, link in enumerate(links):
            x = link.record(self._tape, x, *parameters[2 * place : 2 * place + 2])
        self._outputs = from_blocks(self._tape, x, like.shape[1])

    def forward(self, inputs: Tensor) -> Node:
        fill_blocks(self._blocks, inputs)
        self._tape.forward()
        return self._outputs

    def backward(self) -> None:
        """From the outputs' gradient, which the caller has written, to the parameters'."""
        self._tape.backward()


class RecordedPasses:
    @staticmethod
    def suit(layers: Sequence[Layer]) -> bool:
        """Whether these kernels are faster than the libraries'."""
        widest = max(layer.stop - layer.start for layer in layers)
        return widest < WIDE_LAYER and len(layers) <= 2 * MOST_LINKS

    def __init__(self, links: Sequence[Link], loss: Supervision, stack: FlatWeights) -> None:
        self._links, self._loss, self._views = links, loss, stack.views
        weights, grads = self._stack = stack.weights, stack.grads
        # Each run in turn is copied here, or it would need recordings and their memory for itself.
        self._alone = torch.empty_like(weights[:1]), torch.empty_like(grads[:1])
        self._threads = 0
        self._recordings: dict[tuple[int, ...], Recording] = {}

    def outputs(self, inputs: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """Only evaluations are kept: a line search's trials come in every width."""

        def record() -> Recording:
            return Recording(self._links, inputs, [*map(Node, parameters)])

        weights = self._stack[0]
        is_evaluation = parameters[0].data_ptr() == weights.data_ptr()
        key = (0, len(parameters[0]), *inputs.shape)
        return (self._kept(key, record) if is_evaluation else record()).forward(inputs).value

    def differentiate(self, batch: Batch, rows: slice | None) -> Tensor:
        """Fill the gradients of every run, or of the one in `rows`, and return the losses."""
        if rows is None:
            return self._pass(batch, *self._stack)
        weights, grads = self._alone
        weights.copy_(self._stack[0][rows])
        loss = self._pass(batch, weights, grads)
        self._stack[1][rows] = grads
        return loss

    def _pass(self, batch: Batch, weights: Tensor, grads: Tensor) -> Tensor:
        def record() -> Recording:
            parameters = [*map(Node, self._views(weights), self._views(grads))]
            return Recording(self._links, batch.inputs, parameters)

        recording = self._kept((weights.data_ptr(), *batch.inputs.shape), record)
        outputs = recording.forward(batch.inputs)
        loss = mean_losses(self._loss, outputs.value, batch, outputs.grad)
        recording.backward()
        return loss

    def _kept(self, key: tuple[int, ...], record: Callable[[], Recording]) -> Recording:
        if self._threads != torch.get_num_threads():  # among which a recording divides its work
            self._threads, self._recordings = torch.get_num_threads(), {}
        if key not in self._recordings:
            self._recordings[key] = record()
        return self._recordings[key]
