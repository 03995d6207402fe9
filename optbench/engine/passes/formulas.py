"""A test function's passes in numpy, where a step on a few numbers costs far less."""

from collections.abc import Iterator, Sequence
from contextvars import copy_context

import numpy as np
import torch
from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.passes.base import FlatWeights
from optbench.engine.protocols import Unfit
from optbench.problems.functions import Point


class FormulaPasses(FlatWeights):
    gains_from_threads = False

    def __init__(self, runs: Sequence[Run]) -> None:
        if type(model := runs[0].model) is not Point:
            raise Unfit
        super().__init__(runs)
        self._function = model.function
        # Overflow is a result. Entering `np.errstate` for each call would cost half of a value.
        self._quietly = copy_context().run
        self._quietly(np.seterr, all="ignore")
        self._points, self._gradients = self.weights.numpy(), self.grads.numpy()

    def begin_step(self, done: int) -> None:
        pass

    def loss_and_grad(self, run: int | None = None) -> Tensor:
        points, gradients = self._points, self._gradients
        if run is not None:
            points, gradients = points[run : run + 1], gradients[run : run + 1]
        gradients[...] = self._quietly(self._function.gradient, points)
        return torch.from_numpy(self._quietly(self._function.value, points))

    def loss(self, weights: Tensor, runs: Tensor | None = None) -> Tensor:
        return torch.from_numpy(self._quietly(self._function.value, weights.numpy()))

    def other_batches(self, count: int) -> Iterator[None]:
        for _ in range(count):
            yield
