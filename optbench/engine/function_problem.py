"""A test function as an objective: always float64, and always on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optbench.engine.protocols import Layer
from optbench.models.functions import build_function
from optbench.spec.runs import FunctionWorkload

MOST_TRACED_DIMENSIONS = 8
MOST_HESSIAN_DIMENSIONS = 100


class FunctionProblem:
    deterministic = True
    gains_from_threads = False

    def __init__(self, workload: FunctionWorkload, seeds: Sequence[int]) -> None:
        self._function = build_function(workload.function)
        # Overflow is a result. Entering `np.errstate` for each call would cost half of a value.
        self._quietly = copy_context().run
        self._quietly(np.seterr, all="ignore")
        self.seeds = seeds
        self.weights = torch.tensor([workload.start] * len(seeds), dtype=torch.float64)
        self.grads = torch.zeros_like(self.weights)
        dimension = len(workload.start)
        self.layers: tuple[Layer, ...] = (Layer("x", (dimension,), 0, dimension, "weight"),)
        self.buffers: list[Tensor] = []
        self.sign_of_life: Callable[[], object] = lambda: None
        self._points, self._gradients = self.weights.numpy(), self.grads.numpy()
        self._before_update = self._points.copy()
        columns = torch.from_numpy(self._before_update).unbind(1)
        traced = columns if dimension <= MOST_TRACED_DIMENSIONS else ()
        self._traced = {f"point/{place}": column for place, column in enumerate(traced)}

    def loss_and_grad(self, run: int | None = None) -> Tensor:
        rows = slice(None) if run is None else slice(run, run + 1)
        points = self._points[rows]
        self._gradients[rows] = self._quietly(self._function.gradient, points)
        return torch.from_numpy(self._quietly(self._function.value, points))

    def loss(self, weights: Tensor, runs: Tensor | None = None) -> Tensor:
        return torch.from_numpy(self._quietly(self._function.value, weights.numpy()))

    def other_batches(self, count: int) -> Iterator[None]:
        for _ in range(count):
            yield

    def refresh_buffers(self) -> None:
        pass

    def begin_step(self, done: int) -> None:
        pass

    def traced(self) -> dict[str, Tensor]:
        self._before_update[:] = self._points
        return self._traced

    def evaluate(self) -> dict[str, Tensor]:
        return {}

    def final_summary(self, run: int) -> dict[str, Any]:
        point = self._points[run]
        summary = {"train_loss": self.loss(self.weights)[run].item(), "point": point.tolist()}
        if len(point) <= MOST_HESSIAN_DIMENSIONS:
            hessian = self._function.hessian(point)
            if np.isfinite(hessian).all():
                summary["hessian_eigenvalues"] = np.linalg.eigvalsh(hessian).tolist()
        return summary
