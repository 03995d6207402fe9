"""What most updates have in common."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from torch import Tensor

from optbench.engine.protocols import Objective
from optbench.results.progress import Outcome
from optbench.spec.runs import Configuration


class BaseUpdate:
    """An update with one rate a run, whose weights are evaluated as they are."""

    capturable = False

    def __init__(self, configurations: Sequence[Configuration], objective: Objective) -> None:
        self._objective = objective
        self._width = len(configurations)
        self._live = list(range(self._width))

    def retire(self, run: int) -> None:
        self._live = [row for row in self._live if row != run]

    def layer_rates(self) -> Tensor | None:
        return None

    def evaluating(self) -> AbstractContextManager[Mapping[int, Outcome]]:
        return nullcontext({})

    def evaluated(self, val_loss: Tensor) -> None:
        pass
