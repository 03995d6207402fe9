"""The test functions: their options and where they start."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from optbench.spec.catalog.expression import parse
from optbench.spec.errors import SpecError
from optbench.spec.fields import NonNegative, NotBoolean, Strict, unwritten

MOST_DIMENSIONS = 10_000


class FunctionOptions(Strict):
    """The defaults here suit a function that takes its dimension from its starting point."""

    usual_start: ClassVar[tuple[float, ...]]
    fewest_dimensions: ClassVar[int] = 1

    def start_from(self, asked: list[float] | None) -> list[float]:
        """The starting point: `asked`, or the default. Raises SpecError where it does not fit."""
        if asked is None:
            return list(self.usual_start)
        if not self.fewest_dimensions <= len(asked) <= MOST_DIMENSIONS:
            bounds = f"{self.fewest_dimensions} to {MOST_DIMENSIONS}"
            raise SpecError("start", f"needs {bounds} coordinates, and has {len(asked)}")
        return asked


def _exactly(dimension: int, asked: list[float] | None, reason: str) -> list[float]:
    if asked is not None and len(asked) != dimension:
        raise SpecError("start", f"needs {dimension} coordinates ({reason}), and has {len(asked)}")
    return asked or [1.0] * dimension


class CubicSine(FunctionOptions):
    usual_start = (4.0, -5.0)


class Quartic(FunctionOptions):
    usual_start = (0.1, 15.0)


class Rosenbrock(FunctionOptions):
    usual_start = (-1.2, 1.0)
    fewest_dimensions = 2


class Quadratic(FunctionOptions):
    dimension: Annotated[int, Field(ge=1, le=MOST_DIMENSIONS), NotBoolean] = 2
    condition: Annotated[float, Field(ge=1, le=1e16), NotBoolean] = 10.0
    """The curvatures rise geometrically from 1 to this."""
    noise: NonNegative = unwritten(0.0)
    """Each step's gradient has noise of covariance noise²·Hessian, which the seed fixes."""

    def start_from(self, asked: list[float] | None) -> list[float]:
        return _exactly(self.dimension, asked, "the function's `dimension`")


class Formula(FunctionOptions):
    expression: str
    """Such as `x**4 + y**4`."""

    def start_from(self, asked: list[float] | None) -> list[float]:
        variables = parse(self.expression).variables
        return _exactly(len(variables), asked, ", ".join(variables))


@dataclass(frozen=True)
class FunctionInfo:
    name: str
    summary: str
    options: type[FunctionOptions]


FUNCTIONS = {
    info.name: info
    for info in [
        FunctionInfo("cubic_sine", "Σ x³·sin(1/x): local minima crowd toward 0.", CubicSine),
        FunctionInfo("quartic", "Σ x⁴: the Hessian vanishes at the minimum.", Quartic),
        FunctionInfo("rosenbrock", "Σ 100·(xᵢ₊₁ − xᵢ²)² + (1 − xᵢ)²: a curved valley.", Rosenbrock),
        FunctionInfo("quadratic", "½·Σ λ·x², with a chosen condition number.", Quadratic),
        FunctionInfo("expression", "A formula of your own.", Formula),
    ]
}
