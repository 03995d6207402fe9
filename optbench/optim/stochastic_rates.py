"""Three rates for stochastic gradient descent, each found from the step's own batch.

f and g are the batch's, δ is the rate, and n is `steps_per_epoch`. SPS and PoNoS take the least
value of f to be 0. Each skips a step whose ‖g‖ is below 1e-8.
"""

import math
from collections.abc import Generator

from torch.optim.optimizer import ParamsT

from optbench.optim.armijo import Found, Line, Search
from optbench.optim.line_search import LineSearch
from optbench.spec.catalog import hyperparameters

LEAST_GRADIENT, EPS = 1e-8, 1e-8
MOST_TRIALS, LEAST_RATE = 100, 1e-6


class SLS(LineSearch):
    """Vaswani and others, "Painless Stochastic Gradient", arXiv:1905.09997.

    From δ = γ^(1/n)·δ_last, multiply by β until f(x − δg) ≤ f − c·δ·‖g‖².
    """

    _schema = hyperparameters.SLS

    def __init__(
        self,
        params: ParamsT,
        steps_per_epoch: int,
        lr: float = 1.0,
        c: float = 0.1,
        beta: float = 0.9,
        gamma: float = 2.0,
        weight_decay: float = 0,
    ) -> None:
        defaults = {"lr": lr, "c": c, "beta": beta, "gamma": gamma, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"steps_per_epoch": steps_per_epoch})

    def search(self, last: Found, line: Line) -> Search:
        if reason := _reason_to_skip(line):
            return Found(0.0, 0, 0, reason, last.memory)
        s = self.param_groups[0]
        (before,) = last.memory or (s["lr"],)
        start = before * s["gamma"] ** (1 / s["steps_per_epoch"])
        rate, failures = yield from _shrink(line, line.value, start, s["c"], s["beta"])
        return _found(rate, failures, memory=(rate,))


class SPS(LineSearch):
    """Loizou and others, "Stochastic Polyak Step-size for SGD", arXiv:2002.10542.

    δ = min(f / (c·‖g‖² + eps), γ^(1/n)·δ_last), with no trial.
    """

    _schema = hyperparameters.SPS

    def __init__(
        self,
        params: ParamsT,
        steps_per_epoch: int,
        lr: float = 1.0,
        c: float = 0.5,
        gamma: float = 2.0,
        weight_decay: float = 0,
    ) -> None:
        defaults = {"lr": lr, "c": c, "gamma": gamma, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"steps_per_epoch": steps_per_epoch})

    def search(self, last: Found, line: Line) -> Search:
        yield from ()
        if reason := _reason_to_skip(line) or ("non_positive_loss" if line.value <= 0 else None):
            return Found(0.0, 0, 0, reason, last.memory)
        s = self.param_groups[0]
        (before,) = last.memory or (s["lr"],)
        rate = min(_polyak(line, s["c"]), before * s["gamma"] ** (1 / s["steps_per_epoch"]))
        return Found(rate, 0, 0, memory=(rate,))


class PoNoS(LineSearch):
    """Galli, Rauhut and Schmidt, "Don't be so Monotone", arXiv:2306.12747.

    From δ = β^l·f / (c_p·‖g‖² + eps), within [1e-6, lr], multiply by β until
    f(x − δg) ≤ max(C, f) − c·δ·‖g‖². C is the mean f so far, and l follows the last searches.
    """

    _schema = hyperparameters.PoNoS

    def __init__(
        self,
        params: ParamsT,
        lr: float = 10.0,
        c: float = 0.5,
        c_p: float = 0.1,
        beta: float = 0.5,
        weight_decay: float = 0,
    ) -> None:
        defaults = {"lr": lr, "c": c, "c_p": c_p, "beta": beta, "weight_decay": weight_decay}
        super().__init__(params, defaults)

    def search(self, last: Found, line: Line) -> Search:
        s = self.param_groups[0]
        mean, count, power = last.memory or (0.0, 0, 0)
        mean, count = (count * mean + line.value) / (count + 1), count + 1
        if reason := _reason_to_skip(line):
            return Found(0.0, 0, 0, reason, (mean, count, power))
        start = min(max(_polyak(line, s["c_p"]) * s["beta"] ** power, LEAST_RATE), s["lr"])
        rate, failures = yield from _shrink(line, max(mean, line.value), start, s["c"], s["beta"])
        return _found(rate, failures, memory=(mean, count, max(power + failures - 1, 0)))


def _reason_to_skip(line: Line) -> str | None:
    if not math.isfinite(line.loss + line.slope):
        return "non_finite"
    return "converged" if line.slope < LEAST_GRADIENT**2 else None


def _polyak(line: Line, c: float) -> float:
    return line.value / (c * line.slope + EPS)


def _shrink(
    line: Line, reference: float, rate: float, c: float, beta: float
) -> Generator[float, float, tuple[float, int]]:
    """Until f(x − δg) ≤ reference − c·δ·‖g‖². Gives δ, and how many rates failed."""
    # The authors compare in the loss's own type, where a smaller decrease rounds away.
    room = reference - line.value + line.limits.eps / 2 * abs(reference)
    for failures in range(MOST_TRIALS):
        loss = yield rate
        if math.isfinite(loss) and line.change(rate, loss) <= room - c * rate * line.slope:
            return rate, failures
        rate *= beta
    return rate, MOST_TRIALS


def _found(rate: float, failures: int, memory: tuple[float, ...]) -> Found:
    if failures == MOST_TRIALS:
        return Found(LEAST_RATE, 0, failures, memory=memory)
    return Found(rate, 0, failures + 1, memory=memory)
