"""What most updates have in common."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

from optbench.engine.protocols import Logged, Objective


class BaseUpdate:
    """An update with one rate a run, whose weights are evaluated as they are."""

    capturable = rounds_by_neighbours = False

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._width = len(objective.weights)
        self._live = list(range(self._width))

    def begin_step(self, done: int) -> None:
        pass

    def retire(self, run: int) -> None:
        self._live = [row for row in self._live if row != run]

    def layer_rates(self) -> Iterator[Logged]:
        return iter(())

    def evaluating(self) -> AbstractContextManager[None]:
        return nullcontext()
