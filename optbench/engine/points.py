"""A stack's points since its last report, kept for all runs at once."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from optbench.results.progress import Points

Values = NDArray[np.floating[Any]]


class Stretch(NamedTuple):
    steps: NDArray[np.int64]
    values: Values  # [runs, steps]
    known: NDArray[np.bool_]  # [runs, steps]: False where a run has no such point


class PointBuffer:
    def __init__(self, width: int, precision: type[np.floating[Any]]) -> None:
        self._width, self._precision = width, precision
        self._stretches: defaultdict[str, list[Stretch]] = defaultdict(list)

    def add(self, name: str, stretch: Stretch) -> None:
        self._stretches[name].append(stretch)

    @np.errstate(over="ignore")
    def take(self) -> list[dict[str, Points]]:
        """Each run's points, which are then forgotten."""
        taken: list[dict[str, Points]] = [{} for _ in range(self._width)]
        for name, stretches in self._stretches.items():
            steps, values, known = (np.hstack(parts) for parts in zip(*stretches, strict=True))
            values = values.astype(self._precision)
            for row in np.flatnonzero(known.any(1)):
                taken[row][name] = Points(steps[known[row]], values[row][known[row]])
        self._stretches.clear()
        return taken
