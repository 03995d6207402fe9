"""The two halves of a training step: what is minimised, and what moves the weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from optbench.models.wide import Kind
from optbench.results.progress import Outcome


class Layer(NamedTuple):
    """One parameter tensor: `weights[run, start:stop].view(shape)` is laid out as in torch.nn."""

    name: str
    shape: tuple[int, ...]
    start: int
    stop: int
    kind: Kind


class Objective(Protocol):
    """The loss of every run in a stack. Within a step, each call sees the same batch and masks."""

    weights: Tensor  # [runs, parameters], contiguous, changed only in place
    grads: Tensor  # the same shape; an update may overwrite it
    layers: tuple[Layer, ...]
    seeds: Sequence[int]  # one for each run
    deterministic: bool  # a test function or a full batch: a failed search would fail again

    def loss_and_grad(self, run: int | None = None) -> Tensor:
        """Fill `grads` and return the losses, [runs]. Only a step's first call moves buffers.

        With `run`, a later pass for that row alone: it fills `grads[run]` and returns [1].
        """

    def loss(self, weights: Tensor, runs: Tensor | None = None) -> Tensor:
        """A forward pass at other weights, one row for each of `runs` (default: all)."""

    def other_batches(self, count: int) -> Iterator[None]:
        """Switch to another batch for each iteration; then restore the step's batch and buffers."""

    def refresh_buffers(self) -> None:
        """Recompute BatchNorm's statistics for the present weights, until the evaluation ends."""


@dataclass
class Step:
    """What one update did. Tensors are [runs], and stay on the device."""

    lr: Tensor
    trials: Tensor | None = None
    forward: Tensor | None = None
    """Passes beyond the step's first, where an optimizer takes any."""
    backward: Tensor | None = None
    skipped: Tensor | None = None
    stopped: dict[int, Outcome] = field(default_factory=dict)
    """Runs, by row, that end here without having taken this step."""


class Update(Protocol):
    """One family of optimizers, stepping every run of a stack."""

    capturable: bool  # static shapes and no host reads, so a CUDA graph can replay `step`

    def step(self, loss: Tensor) -> Step:
        """Move the weights. The engine has just called `loss_and_grad`, which gave `loss`."""

    def retire(self, run: int) -> None:
        """Spend no more work on a run that has ended."""

    def layer_rates(self) -> Tensor | None:
        """The rates last applied, [runs, layers]; NaN for a run whose layers all share one."""

    def evaluating(self) -> AbstractContextManager[Mapping[int, Outcome]]:
        """Swap in the weights that evaluation should see. It gives the runs that this failed."""

    def evaluated(self, val_loss: Tensor) -> None:
        """Hear the validation losses, for an optimizer that adapts to its progress."""

    def state(self, run: int) -> dict[str, Any]:
        """One run's state, whatever its stack-mates, fit for `torch.load(weights_only=True)`."""

    def restore(self, run: int, state: dict[str, Any]) -> None: ...
