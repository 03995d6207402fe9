"""Student's t test, Holm's correction, and the other small formulas behind a verdict."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtr, stdtrit

from optbench.results.comparison import Interval

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS_NEEDED = 1000
HEAVY_TAIL = 5
# A search's luck is itself an estimate, worth about this many degrees of freedom.
LUCK_FREEDOM = 10


class Sample(NamedTuple):
    size: int
    mean: float
    std: float | None
    """Unknown from a single value."""
    luck: float = 0
    """A standard error of the mean that more values would not shrink."""

    @property
    def error(self) -> float:
        return math.hypot((self.std or 0) / math.sqrt(self.size), self.luck)

    @property
    def freedom(self) -> float:
        """The degrees of freedom: those of the seeds and of the luck, joined as Welch does."""
        if not self.luck:
            return self.size - 1
        share = (self.luck / self.error) ** 2 if self.luck < math.inf else 1
        return 1 / (share**2 / LUCK_FREEDOM + (1 - share) ** 2 / max(self.size - 1, 1))

    @property
    def interval(self) -> Interval | None:
        if self.std is None or self.luck == math.inf:
            return None
        half = max(float(stdtrit(each.freedom, 1 - ALPHA / 2)) * each.error for each in self._tests)
        return self.mean - half, self.mean + half

    @property
    def p(self) -> float | None:
        """Two-sided, against a true mean of 0."""
        if self.std is None:
            return None
        if not self.error:
            return float(not self.mean)
        return max(
            2 * float(stdtr(each.freedom, -abs(self.mean) / each.error)) for each in self._tests
        )

    @property
    def _tests(self) -> list["Sample"]:
        """A little luck adds more freedom than error, so the seeds alone must agree."""
        return [self, self._replace(luck=0)] if self.luck and self.std else [self]

    def luck_allowed(self, alpha: float) -> float:
        """The most luck beside which this gap is found four times in five, given enough seeds."""
        freedom = LUCK_FREEDOM + self.size - 1
        error = abs(self.mean) / float(stdtrit(freedom, 1 - alpha / 2) + ndtri(POWER))
        of_seeds = self._replace(luck=0).error
        return error * math.sqrt(1 - min(of_seeds / error, 0.7) ** 2) if error else 0.0

    def size_needed(self, alpha: float) -> int | None:
        """The size at which the test would find this gap four times in five (Guenther, 1981)."""
        if not self.std or not self.mean:
            return None
        critical = ndtri(1 - alpha / 2)
        error = abs(self.mean) / (critical + ndtri(POWER))
        if self.luck >= error:
            return None
        root = self.std / error / math.sqrt(1 - (self.luck / error) ** 2)
        if root > math.sqrt(MOST_SEEDS_NEEDED):
            return None
        return max(self.size + 1, math.ceil(root**2 + critical**2 / 2))


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def sample(values: Sequence[float]) -> Sample:
    size, centre = len(values), mean(values)
    if size == 1:
        return Sample(size, centre, None)
    return Sample(size, centre, math.dist(values, [centre] * size) / math.sqrt(size - 1))


def counted_sample(differences: Sequence[float], unit: float) -> Sample:
    """Differences between values that move in steps of `unit`, as an accuracy does.

    A few of those are often all equal by chance, which the t test would read as certainty. They
    then get the spread that rounding alone gives.
    """
    found = sample(differences)
    if found.std is not None and found.std < unit / 100 and any(differences):
        return found._replace(std=unit / math.sqrt(6))
    return found


def residual_std(table: Sequence[Sequence[float]]) -> float | None:
    """What is left of a table's values after its rows' and its columns' means."""
    values = np.array(table, float)
    if not values.size or min(values.shape) < 2:
        return None
    left = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
    return math.hypot(*left.flat) / math.sqrt(math.prod(size - 1 for size in values.shape))


def is_heavy_tailed(a: Sequence[float], b: Sequence[float]) -> bool:
    """Values of one sign, with a seed far beyond the typical one. It favours neither side."""
    sizes = [max(abs(x), abs(y)) for x, y in zip(a, b, strict=True)]
    has_one_sign = min(*a, *b) > 0 or max(*a, *b) < 0
    return has_one_sign and max(sizes) > HEAVY_TAIL * median(sizes)


def log_ratios(a: Sequence[float], b: Sequence[float]) -> list[float]:
    """Each with the sign of a − b."""
    sizes = (math.log(abs(x)) - math.log(abs(y)) for x, y in zip(a, b, strict=True))
    return [math.copysign(size, x - y) for size, x, y in zip(sizes, a, b, strict=True)]


def p_of_a_sweep(seeds: int) -> float:
    """The most chance that, of two equally fragile entries, one always breaks and one never."""
    return 2 * 0.25**seeds


def holm(p_values: Sequence[float | None], family: int) -> list[float | None]:
    """Corrected for `family` tests. Any that are not given count as p = 1."""
    corrected: list[float | None] = [None] * len(p_values)
    rising = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    highest = 0.0
    for place, (p, index) in enumerate(rising):
        corrected[index] = highest = min(1.0, max(highest, p * (family - place)))
    return corrected


def chance_of_being_best(population: int, drawn: int) -> NDArray[np.float64]:
    """For each place in a ranking, the chance that it is the highest among `drawn` of them."""
    left = population - np.arange(population)
    none_drawn_yet = np.cumprod(np.maximum(left - drawn, 0) / left)
    return -np.diff(none_drawn_yet, prepend=1.0)


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
