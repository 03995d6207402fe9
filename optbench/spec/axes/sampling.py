"""The points of a search space that tuning tries."""

import math
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from optbench.spec.axes.spaces import Axis, Choice, LogUniform, Space, Uniform

# One fixed sequence: every entry meets the same quantiles of its first axis, and a larger budget
# starts with a smaller one's points, which are then in the cache.
_DIMENSIONS = 32
_SCRAMBLE_SEED = 0
# Choices and whole numbers repeat, and a repeat must not use up the budget.
_DRAWS_FOR_EACH_POINT = 16


def sample(space: Space, budget: int, whole_fields: Collection[str]) -> list[dict[str, Any]]:
    """The first `budget` different points of a scrambled Sobol sequence, `lr` on its first axis.

    There are fewer only where the space has no more.
    """
    names = sorted(space, key=lambda name: (name != "lr", name))
    whole = {name for name in names if name.rpartition(".")[2] in whole_fields}
    size = math.prod(_size(space[name], name in whole) for name in names)
    wanted = int(min(budget, size))
    draws = wanted if size == math.inf else wanted * _DRAWS_FOR_EACH_POINT
    points: dict[str, dict[str, Any]] = {}
    for row in _quantiles(max(_DIMENSIONS, len(names)), draws):
        point = {
            name: _value_at(space[name], float(at), name in whole)
            for name, at in zip(names, row, strict=False)
        }
        points.setdefault(repr(point), point)
        if len(points) == wanted:
            break
    return list(points.values())


def _size(axis: Axis, is_whole: bool) -> float:
    if isinstance(axis, Choice):
        return float(len(axis.values))
    low, high = axis.bounds
    return high - low + 1 if is_whole and _has_whole_ends(axis) else math.inf


def _has_whole_ends(axis: Uniform | LogUniform) -> bool:
    return all(end.is_integer() for end in axis.bounds)


@lru_cache(maxsize=1)
def _quantiles(dimensions: int, count: int) -> Iterable[Iterable[float]]:
    """Every entry of a job asks for the same ones."""
    from scipy.stats import qmc  # slow to import, and only tuning needs it

    sobol = qmc.Sobol(dimensions, rng=_SCRAMBLE_SEED)
    rows: Iterable[Iterable[float]] = sobol.random_base2(math.ceil(math.log2(count)))
    return rows


def _value_at(axis: Axis, quantile: float, is_whole: bool) -> Any:
    if isinstance(axis, Choice):
        return axis.values[int(quantile * len(axis.values))]
    low, high = axis.bounds
    if isinstance(axis, LogUniform):
        value = math.exp((1 - quantile) * math.log(low) + quantile * math.log(high))
    else:
        value = (1 - quantile) * low + quantile * high
    if is_whole and _has_whole_ends(axis):
        return round(value)
    # Few digits, so that a winner can be typed into a paper; a narrow range keeps more.
    narrowness = max(abs(low), abs(high)) / (high / 2 - low / 2 or high)
    rounded = float(f"{value:.{4 + max(0, int(math.log10(narrowness)))}g}")
    return rounded if low < rounded < high else value
