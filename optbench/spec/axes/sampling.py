"""The points of a search space that tuning tries."""

import math
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from optbench.spec.axes.spaces import Axis, Choice, LogUniform, Range, Space

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# One fixed sequence: every entry meets the same quantiles of its first axis, and a larger budget
# starts with a smaller one's first round, which is then in the cache.
SCRAMBLE = 0
_DIMENSIONS = 32
# Choices and whole numbers repeat, and a repeat must not use up the budget.
DRAWS_FOR_EACH_POINT = 16


def sample(space: Space, budget: int, whole: Collection[str]) -> list[dict[str, Any]]:
    """The first `budget` different points of the sequence. `whole` names the axes that count.

    There are fewer only where the space has no more.
    """
    names = in_order(space)
    size = size_of(space, whole)
    wanted = int(min(budget, size))
    draws = wanted if size == math.inf else wanted * DRAWS_FOR_EACH_POINT
    points: dict[str, dict[str, Any]] = {}
    for row in quantiles(len(names), draws):
        point = {
            name: value_at(space[name], float(at), name in whole)
            for name, at in zip(names, row, strict=True)
        }
        points.setdefault(repr(point), point)
        if len(points) == wanted:
            break
    return list(points.values())


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name != "lr", name))


def size_of(space: Space, whole: Collection[str]) -> float:
    """How many different points it has."""
    return math.prod(_size(axis, name in whole) for name, axis in space.items())


def _size(axis: Axis, is_whole: bool) -> float:
    if isinstance(axis, Choice):
        return float(len(axis.values))
    low, high = axis.bounds
    return high - low + 1 if is_whole else math.inf


def quantiles(dimensions: int, count: int) -> "NDArray[np.float64]":
    """At least the first `count` rows of a scrambled Sobol sequence."""
    rows = _sobol(max(_DIMENSIONS, dimensions), math.ceil(math.log2(count)), SCRAMBLE)
    return rows[:, :dimensions]


@lru_cache(maxsize=8)
def _sobol(dimensions: int, power: int, scramble: int) -> "NDArray[np.float64]":
    """Every entry of a job asks for the same ones."""
    from scipy.stats import qmc  # slow to import, and only tuning needs it

    rows: NDArray[np.float64] = qmc.Sobol(dimensions, rng=scramble).random_base2(power)
    return rows


def value_at(axis: Axis, quantile: float, is_whole: bool) -> Any:
    """A quantile outside 0 to 1 lies beyond a range's ends."""
    if isinstance(axis, Choice):
        return axis.values[int(quantile * len(axis.values))]
    low, high = axis.bounds
    if isinstance(axis, LogUniform):
        value = math.exp((1 - quantile) * math.log(low) + quantile * math.log(high))
    else:
        value = (1 - quantile) * low + quantile * high
    if is_whole:
        return round(value)
    # Few digits, so that a winner can be typed into a paper; a narrow range keeps more.
    narrowness = max(abs(low), abs(high)) / (high / 2 - low / 2 or high)
    rounded = float(f"{value:.{4 + max(0, int(math.log10(narrowness)))}g}")
    return rounded if low < rounded < high or not low <= value <= high else value


def quantile_of(axis: Range, value: float) -> float:
    low, high, at = (
        math.log(each) if isinstance(axis, LogUniform) else each / 2
        for each in (*axis.bounds, value)
    )
    return (at - low) / (high - low)
