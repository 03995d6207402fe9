"""The search for a rate that meets Armijo's condition.

Truong and Nguyen, "Asymptotic behaviour of learning rates in Armijo's condition". A rate
δ = lr·β^k passes if

    f(x − δg) − f(x) ≤ −α·δ·‖g‖²

A search is a generator that yields rates and is sent their losses. So one optimizer can drive one,
and a stack can drive many in step, with a single forward pass for each round of trials.
"""

import math
from collections.abc import Callable, Generator
from typing import Literal, NamedTuple

import torch

Variant = Literal["backtracking", "two_way", "unbounded", "uncapped"]

MOST_TRIALS = 200


class Line(NamedTuple):
    """What is known of f along x − δg before any trial."""

    loss: float
    slope: float  # ‖g‖²
    limits: torch.finfo  # of the loss's type
    moves: Callable[[float], bool]  # whether x − δg differs from x
    penalty: tuple[float, float, float] = (0.0, 0.0, 0.0)  # ⟨x, λx⟩, ⟨x, λg⟩, ⟨g, λg⟩ for decay λ

    @property
    def value(self) -> float:
        """f(x): the loss and its decay."""
        return self.loss + self.penalty[0] / 2

    def change(self, rate: float, loss: float) -> float:
        """f(x − δg) − f(x), from a trial's loss."""
        _, xg, gg = self.penalty
        return loss - self.loss + rate * (rate * gg / 2 - xg)


class Found(NamedTuple):
    rate: float  # 0 where there is none, and x stays
    exponent: int
    trials: int
    stop_reason: str | None = None
    memory: tuple[float, ...] = ()  # what else the next search starts from


NOTHING = Found(0.0, 0, 0)
Search = Generator[float, float, Found]


def variant_search(
    line: Line, variant: Variant, lr: float, alpha: float, beta: float, last_exponent: int
) -> Search:
    """The four variants differ only in their first rate and their cap."""
    cap = lr
    if variant == "unbounded" and 0 < line.slope < 1:
        cap = lr / line.slope**0.25
    elif variant == "uncapped":
        cap = math.inf
    return search(line, lr, alpha, beta, last_exponent if variant == "two_way" else 0, cap)


def search(line: Line, lr: float, alpha: float, beta: float, k: int, cap: float) -> Search:
    """From lr·β^k, shrink until a rate passes, or grow while the next one does."""
    if not math.isfinite(line.loss + line.slope):
        return Found(0.0, 0, 0, "non_finite")
    if line.slope == 0:
        return Found(0.0, 0, 0, "converged")
    rate = _rate(lr, beta, k, line)
    loss = yield rate

    if _passes(line, alpha, rate, loss):
        for trials in range(1, MOST_TRIALS):
            larger = _rate(lr, beta, k - 1, line)
            if larger > cap:
                return Found(rate, k, trials)
            if not _passes(line, alpha, larger, (yield larger)):
                return Found(rate, k, trials + 1)
            rate, k = larger, k - 1
        return Found(0.0, 0, MOST_TRIALS, "growth_limit")

    # A decrease that is asked for below this could be met by rounding alone.
    noise = 4 * line.limits.eps * abs(line.value)
    for trials in range(1, MOST_TRIALS):
        stuck = loss == line.loss and not line.moves(rate)
        rate, k = _rate(lr, beta, k + 1, line), k + 1
        if stuck or alpha * rate * line.slope <= noise:
            return Found(0.0, 0, trials, "precision_limit")
        loss = yield rate
        if _passes(line, alpha, rate, loss):
            return Found(rate, k, trials + 1)
    return Found(0.0, 0, MOST_TRIALS, "line_search_failed")


def _passes(line: Line, alpha: float, rate: float, loss: float) -> bool:
    return math.isfinite(loss) and line.change(rate, loss) <= -alpha * rate * line.slope


def _rate(lr: float, beta: float, k: int, line: Line) -> float:
    try:
        return min(lr * beta**k, line.limits.max)
    except OverflowError:
        return line.limits.max
