"""Test functions of points [K, dimension]: the formulas of the catalogue, differentiated.

A step on a few numbers costs only its calls, which are cheaper in numpy. So `value` takes either
library, and the built-in functions have their gradients written out.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from optbench.problems.contract import Problem
from optbench.problems.examples import DeviceDataset
from optbench.spec.catalog import functions as spec
from optbench.spec.catalog.surfaces import Surface, curvatures_of, options_of, surface_of
from optbench.spec.fields import Named
from optbench.spec.metrics import SUBOPTIMALITY
from optbench.spec.runs import FunctionWorkload

Points = NDArray[np.float64]

MOST_HESSIAN_DIMENSIONS = 100


class Function:
    def __init__(self, surface: Surface) -> None:
        self._surface = surface

    def value(self, x: Any, library: Any = np) -> Any:
        return self._surface(x, library)

    def gradient(self, x: Points) -> Points:
        with torch.enable_grad():
            points = torch.tensor(x, requires_grad=True)
            (gradient,) = torch.autograd.grad(self.value(points, torch).sum(), points)
        return gradient.numpy()

    def hessian(self, point: Points) -> Points:
        hessian = torch.autograd.functional.hessian(
            lambda x: self.value(x.unsqueeze(0), torch).sum(), torch.tensor(point)
        )
        return np.asarray(hessian)


class CubicSine(Function):
    """The gradient is 0 at 0, where 1 stands in for 1/x."""

    def gradient(self, x: Points) -> Points:
        inverse = 1 / (x + (x == 0))
        gradient: Points = 3 * x**2 * np.sin(inverse) - x * np.cos(inverse)
        return gradient


class Quartic(Function):
    def gradient(self, x: Points) -> Points:
        return 4 * x**3


class Rosenbrock(Function):
    def gradient(self, x: Points) -> Points:
        above_valley = x[:, 1:] - x[:, :-1] ** 2
        gradient = np.zeros_like(x)
        gradient[:, :-1] = -400 * x[:, :-1] * above_valley - 2 * (1 - x[:, :-1])
        gradient[:, 1:] += 200 * above_valley
        return gradient


class Quadratic(Function):
    def __init__(self, surface: Surface, options: spec.Quadratic) -> None:
        super().__init__(surface)
        self.curvatures = curvatures_of(options)

    def gradient(self, x: Points) -> Points:
        return self.curvatures * x


def build_function(choice: Named) -> Function:
    surface = surface_of(choice)
    match options_of(choice):
        case spec.CubicSine():
            return CubicSine(surface)
        case spec.Quartic():
            return Quartic(surface)
        case spec.Rosenbrock():
            return Rosenbrock(surface)
        case spec.Quadratic() as options:
            return Quadratic(surface, options)
    return Function(surface)


class Point(nn.Module):
    def __init__(self, start: list[float], function: Function) -> None:
        super().__init__()
        self.x = nn.Parameter(torch.tensor(start, dtype=torch.float64))
        self.parameter_roles = {"x": "weight"}
        self.function = function

    def forward(self) -> Tensor:
        value: Tensor = self.function.value(self.x.unsqueeze(0), torch)
        return value[0]


class NoisyPoint(Point):
    """½·Σ λ·(x − noise·ξ/√λ)² for a standard normal ξ, as in Zhang et al., arXiv:1907.04164."""

    def __init__(self, start: list[float], function: Quadratic, noise: float) -> None:
        super().__init__(start, function)
        self._spread = torch.from_numpy(noise / np.sqrt(function.curvatures))

    def forward(self) -> Tensor:
        offset = self.x - self._spread * torch.randn_like(self.x)
        value: Tensor = self.function.value(offset.unsqueeze(0), torch)
        return value[0]


def function_problem(workload: FunctionWorkload) -> Problem:
    function = build_function(workload.function)
    problem = Problem(
        model=lambda: Point(workload.start, function),
        loss=lambda point, _: point(),
        train=DeviceDataset(torch.zeros(1)),
        summarise=_ending,
    )
    if workload.is_exact or not isinstance(function, Quadratic):
        return problem
    return replace(
        problem,
        model=lambda: NoisyPoint(workload.start, function, workload.function.options["noise"]),
        series={SUBOPTIMALITY.name: Point.forward},
        summarise=lambda model: {"point": model.x.tolist(), "optimum": 0.0},
    )


@np.errstate(all="ignore")
def _ending(model: Point) -> dict[str, Any]:
    point = model.x.detach().numpy()
    summary = {"train_loss": model.function.value(point[None]).item(), "point": point.tolist()}
    if len(point) <= MOST_HESSIAN_DIMENSIONS:
        hessian = model.function.hessian(point)
        if np.isfinite(hessian).all():
            summary["hessian_eigenvalues"] = np.linalg.eigvalsh(hessian).tolist()
    return summary
