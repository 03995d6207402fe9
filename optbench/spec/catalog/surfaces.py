"""The test functions' formulas, for either numpy or torch: trainers and contour maps share them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optbench.spec.catalog import functions
from optbench.spec.catalog.expression import parse
from optbench.spec.fields import Named

Surface = Callable[[Any, Any], Any]
"""From points [K, dimension] and their library to values [K]."""


def options_of(choice: Named) -> functions.FunctionOptions:
    return functions.FUNCTIONS[choice.name].options.model_validate(choice.options)


def curvatures_of(options: functions.Quadratic) -> NDArray[np.float64]:
    return np.geomspace(1, options.condition, options.dimension)


def surface_of(choice: Named) -> Surface:
    match options_of(choice):
        case functions.CubicSine():
            # The value is 0 at 0, where 1 stands in for 1/x.
            return lambda x, library: (x**3 * library.sin(1 / (x + (x == 0)))).sum(1)
        case functions.Quartic():
            return lambda x, _: (x**4).sum(1)
        case functions.Rosenbrock():
            return lambda x, _: (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(
                1
            )
        case functions.Quadratic() as options:
            curvatures = curvatures_of(options)
            return lambda x, library: (library.asarray(curvatures) * x**2).sum(1) / 2
        case functions.Formula() as options:
            expression = parse(options.expression)
            return lambda x, library: expression.evaluate(library, list(x.T))
    raise NotImplementedError(choice.name)
