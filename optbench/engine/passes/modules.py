"""What accelerators of any module share: the runs' own modules stay the truth."""

import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from optbench.engine.environment import is_out_of_memory
from optbench.engine.lockstep.numbers import Apart
from optbench.engine.loop import Run
from optbench.engine.passes.base import FlatWeights
from optbench.engine.passes.python_state import PythonState
from optbench.engine.protocols import Unfit
from optbench.plugins.importer import is_plugin_code

Result = TypeVar("Result")


class ModulePasses(FlatWeights):
    """A subclass computes with stand-ins, and keeps the own modules' buffers up to date.

    A run takes its first pass itself, since modules often fill a cache then.
    """

    runs_module = True

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        if _holds_view_of_weights(runs[0]):
            raise Unfit("its module holds a view of a parameter; take it in forward, or clone it")
        self._done = 0
        self._grad_views = self.views(self.grads)
        self._own_states: dict[int, PythonState] = {}
        self._obstacle: str | None = None
        self._arithmetic: Callable[[], AbstractContextManager[None]] = nullcontext
        """Surrounds the passes that the runs' own modules take."""

    def begin_step(self, done: int) -> None:
        self._done = done
        for run in self._runs:
            run.begin_step(done)
        if self._obstacle:
            raise Unfit(self._obstacle)

    def loss_and_grad(self) -> Tensor:
        return self._later_pass() if self._done else self._first_pass()

    def evaluate(self, rows: Sequence[int]) -> dict[int, dict[str, Any]]:
        states = [*map(self._own_state, rows)]
        with self._arithmetic():
            scores = super().evaluate(rows)
        for row in rows if self._arithmetic is not nullcontext else ():
            if self._runs[row].failure:  # A Hessian, for one, needs torch's own layers.
                self._runs[row].failure = None
                scores |= super().evaluate([row])
        if change := next(filter(None, (state.change() for state in states)), None):
            self._obstacle = f"its evaluation changes {change}"
        return scores

    def _later_pass(self) -> Tensor:
        raise NotImplementedError

    def _first_pass(self) -> Tensor:
        losses = self.weights.new_zeros(len(self._runs))
        for row, run in self._live.items():
            with run.guarded(), self._arithmetic():
                losses[row] = run.differentiate()
            if run.failure:
                raise Unfit
            self._take_gradients(row)
            self.read(row)
        return losses

    def _take_gradients(self, row: int) -> None:
        grads = dense([p.grad for p in self._runs[row].params])
        torch._foreach_copy_([view[row] for view in self._grad_views], grads)

    def _own_state(self, row: int) -> PythonState:
        if row not in self._own_states:
            self._own_states[row] = PythonState(self._runs[row].model, self._runs[row].problem.loss)
        return self._own_states[row]


def _holds_view_of_weights(run: Run) -> bool:
    """It would not follow the weights of a stand-in."""
    trained, memory = {*map(id, run.params)}, {p.untyped_storage() for p in run.params}
    others = (x for x in PythonState(run.model, None).tensors if id(x) not in trained)
    return any(x.layout == torch.strided and x.untyped_storage() in memory for x in others)


def log_for(run: Run, entries: dict[str, Any]) -> None:
    for name, value in entries.items():
        with run.guarded():
            run.logbook.write(name, value)


def saved(tensors: Sequence[Tensor]) -> Callable[[], None]:
    """Gives what puts their present values back."""
    copies = [x.detach().clone() for x in tensors]

    def put_back() -> None:
        for x, values in zip(tensors, copies, strict=True):
            x.data.copy_(values)

    return put_back


def work_of(run: Run) -> int:
    """About how many products a step's forward pass takes, if it has no convolutions."""
    return sum(p.numel() for p in run.params) * positions_of(run)


def positions_of(run: Run) -> int:
    """How often a step applies a weight: once for each example, or for each token."""
    pieces = run.feed.pieces(run.spec.seed, 0, whole=False)
    return sum(max([piece.size, *map(_count_of_ids, tree_leaves(piece))]) for piece in pieces)


def _count_of_ids(leaf: object) -> int:
    return leaf.numel() if isinstance(leaf, Tensor) and not leaf.is_floating_point() else 0


def dense(grads: Sequence[Tensor | None]) -> list[Tensor]:
    found = [grad for grad in grads if grad is not None and grad.layout == torch.strided]
    if len(found) < len(grads):
        raise Unfit("some of its parameters get no gradient, or a sparse one")
    return found


def tried(function: Callable[[], Result]) -> Result:
    """What a stand-in raises makes it unfit. If the fault is one run's, the plain loop meets it."""
    try:
        return function()
    except Unfit as unfit:
        unfit.args = (unfit.args[0] + _place_of(unfit),) if unfit.args else ()
        raise
    except (Exception, SystemExit, Apart) as error:
        if is_out_of_memory(error):
            raise
        raise Unfit(_reason_of(error)) from error


def _reason_of(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0]
    if "data-dependent" in text or ".item()" in text or "synchronizing" in text:
        text = "it reads a tensor's value into Python"
    return text[:160] + _place_of(error)


def _place_of(error: BaseException) -> str:
    frames = [*traceback.walk_tb(error.__traceback__)]
    for frame, line in reversed(frames):
        if is_plugin_code(sys.modules.get(frame.f_globals.get("__name__", ""))):
            return f" ({Path(frame.f_code.co_filename).name}, line {line})"
    return ""
