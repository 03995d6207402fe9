"""The runs' own optimizers, joined into one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from optbench.engine.lockstep import Call, Lockstep, Member
from optbench.engine.loop import Run
from optbench.engine.optimizers.hybrid import Optimizers, Stepped
from optbench.engine.passes.modules import log_for
from optbench.engine.protocols import Objective, Step, Unfit
from optbench.engine.updates.own import OwnUpdate, step_of
from optbench.logbook import Notepad
from optbench.spec.catalog.optimizers import family

# A joined step costs two or three lone ones.
NARROWEST = 3
# On a CPU, tensors with more weights than this on average are sooner stepped while in its cache.
LARGEST_ON_CPU = 2**14


class LockstepUpdate(OwnUpdate):
    """Whichever runs cannot go together at some step are stepped one by one."""

    rounds_by_neighbours = True

    def __init__(self, runs: Sequence[Run], objective: Objective) -> None:
        weights = objective.weights
        is_large = weights.is_cpu and weights.shape[1] > LARGEST_ON_CPU * len(objective.layers)
        if len(runs) < NARROWEST or is_large or family(runs[0].spec.configuration) != "torch":
            raise Unfit
        super().__init__(runs, objective)
        self._join = partial(Lockstep, weights=objective.views(weights), narrowest=NARROWEST)
        self._stacked_grads = objective.views(objective.grads)
        self._lockstep: Lockstep | None = None
        self._is_scheduled = any(run.spec.configuration.schedule for run in runs)

    def step(self, loss: Tensor) -> Step:
        if not self._done:  # A first step shows whether it takes a closure, and may rebuild it.
            return super().step(loss)
        if self._lockstep is None:
            working = self._working()
            self._lockstep = self._join({row: Member(r.params, r.optimizers) for row, r in working})
        factors: list[float | None] = [None] * self._width
        for row, run in self._runs.items() if self._is_scheduled else ():
            factors[row] = run.optimizers.factor(self._done)
        results = self._call(Call(_step, [factors], self._stacked_grads, loss))
        stepped = {row: Stepped(*result) for row, result in results.items()}
        if alone := [(row, run) for row, run in self._working() if row not in stepped]:
            stepped |= self._step_each(alone, loss)
            if reason := self._lockstep.reason:
                note = f"lockstep: at step {self._done + 1}, {reason}"
                self._objective.notes.setdefault("not_accelerated", note)
        return step_of(stepped, self._runs, loss)

    def retire(self, run: int) -> None:
        super().retire(run)
        if self._lockstep:
            self._lockstep.retire(run)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        if self._lockstep:
            self._lockstep.show_attributes()
        with super().evaluating():
            yield

    def state(self, run: int) -> None:
        if self._lockstep:
            self._lockstep.split()

    def _switch(self, runs: list[tuple[int, Run]], mode: str) -> None:
        switched = self._call(Call(partial(_switch, mode))) if runs else {}
        super()._switch([(row, run) for row, run in runs if row not in switched], mode)

    def _call(self, call: Call) -> dict[int, Any]:
        results = self._lockstep.call(call) if self._lockstep else {}
        for row, (_, logged) in results.items():
            if logged:
                log_for(self._runs[row], logged)
        return {row: result for row, (result, _) in results.items()}


def _step(optimizers: Optimizers, closure: Callable[[], Tensor], factor: float | None) -> Any:
    with (notepad := Notepad()):
        return tuple(optimizers.step_together(closure, factor)), notepad.take()


def _switch(mode: str, optimizers: Optimizers, _: None) -> Any:
    with (notepad := Notepad()):
        optimizers.switch(mode)
        return None, notepad.take()
