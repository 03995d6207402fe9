"""What takes a stack's steps, and the two halves of an accelerated one."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from optbench.results.progress import Outcome
from optbench.spec.runs import Role

# The weights times the examples of a step, from which more threads make it faster.
THREADS_FROM = 2**20
# The same where passes are replayed and have no convolutions, so that each call is short.
DENSE_THREADS_FROM = 2**24


class Unfit(Exception):
    """An accelerator cannot take these runs, or cannot go on. Its text tells the user why.

    Raised after the checked steps, it must come before the step has changed any run.
    """


class Layer(NamedTuple):
    """One parameter tensor: `weights[run, start:stop].view(shape)` is laid out as in torch.nn."""

    name: str
    shape: tuple[int, ...]
    start: int
    stop: int
    role: Role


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


class Logged(NamedTuple):
    """Points of series that not every run has at every step."""

    names: tuple[str, ...]
    rows: tuple[int, ...]
    values: Tensor  # [rows, names]


class Stepper(Protocol):
    """Takes one step of every run in a stack. A run that fails says so in its `failure`."""

    notes: dict[str, str]
    """What the runs' `environment` should say of it."""
    gains_from_threads: bool

    def differentiate(self, done: int) -> dict[str, Tensor]:
        """The step's own pass. It gives `train_loss`, `grad_norm` and the like, each [runs]."""

    def update(self, loss: Tensor) -> Step: ...

    def weights(self) -> Tensor:
        """The trained parameters, [runs, parameters]. The next step may overwrite them."""

    def layer_rates(self) -> Iterator[Logged]:
        """The rates last applied to each layer, for the runs in which they differ."""

    def evaluate(self, rows: list[int], final: bool) -> dict[int, dict[str, Any]]:
        """Each row's scores; at the `final` one, with what its `Run` concludes."""

    def retire(self, row: int) -> None:
        """Spend no more work on a run that has ended."""

    def hand_back(self, row: int) -> dict[str, Any] | None:
        """Bring the row's `Run` up to date. Returns the state of a stacked update, if any."""


class Objective(Protocol):
    """The loss of every run in a stack. Within a step, each call sees the same batch and masks.

    Its tensors are private: no optimizer of a run's own is ever given them.
    """

    weights: Tensor  # [runs, parameters], contiguous, changed only in place
    grads: Tensor  # the same shape; an update may overwrite it
    layers: tuple[Layer, ...]
    deterministic: bool  # a test function or a full batch: a failed search would fail again
    gains_from_threads: bool
    runs_module: bool  # so it can prove unfit in any stack, as when one run raises
    notes: dict[str, str]

    def begin_step(self, done: int) -> None:
        """Switch to the batch of the step that follows `done` steps."""

    def loss_and_grad(self) -> Tensor:
        """The step's own pass: fill `grads` and return the losses, [runs]."""

    def evaluate(self, rows: Sequence[int]) -> dict[int, dict[str, Any]]: ...

    def retire(self, row: int) -> None:
        """The run has ended, and its losses and gradients may be anything from now on."""

    def read(self, row: int) -> None:
        """Copy the weights from the row's module."""

    def write(self, row: int) -> None:
        """Copy the weights, and whatever passes change, into the row's module."""

    def views(self, flat: Tensor) -> list[Tensor]:
        """Each layer's part of [..., parameters]."""


@runtime_checkable
class Searchable(Objective, Protocol):
    """It also takes a step's further passes. For any other objective, each run takes its own."""

    def loss_and_grad(self, run: int | None = None) -> Tensor:
        """With `run`, a later pass for that row alone: it fills `grads[run]` and returns [1]."""

    def loss(self, weights: Tensor, runs: Tensor | None = None) -> Tensor:
        """A forward pass at other weights, one row for each of `runs` (default: all)."""

    def other_batches(self, count: int) -> Iterator[None]:
        """Switch to another batch for each turn, and then back to the step's."""


class Update(Protocol):
    """Steps every run of a stack, from an objective's gradients."""

    capturable: bool  # static shapes and no host reads, so a CUDA graph can replay `step`
    rounds_by_neighbours: bool  # by which values the runs share, and not only by their number

    def begin_step(self, done: int) -> None:
        """Called before the step's pass. It may raise Unfit."""

    def step(self, loss: Tensor) -> Step:
        """Move the weights. The engine has just called `loss_and_grad`, which gave `loss`."""

    def retire(self, run: int) -> None: ...

    def layer_rates(self) -> Iterator[Logged]: ...

    def evaluating(self) -> AbstractContextManager[None]:
        """Swap the weights that evaluation should see into the objective."""

    def state(self, run: int) -> dict[str, Any] | None:
        """One run's state, whatever its stack-mates, fit for `torch.load(weights_only=True)`.

        None where the run's own optimizers now hold all of it.
        """

    def restore(self, run: int, state: dict[str, Any]) -> None: ...
