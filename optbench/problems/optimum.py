"""The optimum f* of a linear model's loss, and how far a model is from it. All in float64."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from filelock import FileLock
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from optbench.atomic import replacing
from optbench.datasets.arrays import Array

MOST_NEWTON_STEPS = 200
MOST_FACTORED_FEATURES = 4096
TOLERANCE = 1e-14
DAMPING = 1e-6

Signal = Callable[[], object]


@dataclass(frozen=True)
class Objective:
    """f(w) = loss(inputs · w) + ½·l2·‖w‖², for w of [features, outputs] and a convex `loss`."""

    inputs: Any
    """[examples, features], dense or sparse. A bias is the weight of a column of ones."""
    outputs: int
    loss: Callable[[Tensor], Tensor]
    l2: float

    def __call__(self, w: Array) -> float:
        return float(
            self.loss(torch.from_numpy(_product(self.inputs, w))) + self.l2 * (w * w).sum() / 2
        )

    @cached_property
    def _squares(self) -> Array:
        """Each feature's mean square, which makes the damping independent of its unit."""
        squares = (self.inputs * self.inputs).mean(0)
        return np.where(squares > 0, squares, 1)[:, None]

    @torch.enable_grad()
    def newton_step(self, w: Array, unit: float, sign_of_life: Signal) -> tuple[Array, Array]:
        """The gradient, and the step to the minimum of the quadratic model. f is about `unit`."""
        scores = torch.from_numpy(_product(self.inputs, w)).requires_grad_()
        (slopes,) = torch.autograd.grad(self.loss(scores), scores, create_graph=True)
        gradient = _product(self.inputs.T, slopes.detach().numpy()) + self.l2 * w
        # Without l2 the Hessian may be singular. A damping that fades with the gradient mends that.
        damping = DAMPING * np.sqrt((gradient**2 / self._squares).sum() / unit)
        ridge = self.l2 + damping * self._squares

        def curved(change: Array) -> Array:
            along = torch.from_numpy(change)
            return torch.autograd.grad(slopes, scores, along, retain_graph=True)[0].numpy()

        def hessian(v: Array) -> Array:
            sign_of_life()
            product: Array = _product(self.inputs.T, curved(_product(self.inputs, v))) + ridge * v
            return product

        # Each example's curvature, exactly where there is one output.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], scores.shape)
        inverse = self._preconditioner(np.abs((signs * curved(signs)).mean(1)), ridge)
        system, preconditioner = (_flattened(each, w.shape) for each in (hessian, inverse))
        step, _ = cg(system, -gradient.ravel(), M=preconditioner, rtol=1e-3, maxiter=1000)
        return gradient, step.reshape(w.shape)

    def _preconditioner(self, curvatures: Array, ridge: Array) -> Callable[[Array], Array]:
        """Nearly the inverse Hessian, or for many features, that of its diagonal."""
        x = self.inputs
        if scipy.sparse.issparse(x) or x.shape[1] > MOST_FACTORED_FEATURES:
            diagonal = _product((x * x).T, curvatures[:, None]) + ridge
            return lambda v: v / diagonal
        gram = _product(x.T * curvatures, x)
        gram += np.diagflat(ridge[:, 0] + 1e-12 * gram.diagonal())
        factor = torch.linalg.cholesky(torch.from_numpy(gram))
        return lambda v: torch.cholesky_solve(torch.from_numpy(v), factor).numpy()


def _product(a: Any, b: Array) -> Array:
    """By torch, because numpy's own threads would fight torch's for the cores."""
    product: Array = (
        a @ b if scipy.sparse.issparse(a) else (torch.from_numpy(a) @ torch.from_numpy(b)).numpy()
    )
    return product


def _flattened(function: Callable[[Array], Array], shape: tuple[int, ...]) -> LinearOperator:
    size = int(np.prod(shape))
    return LinearOperator((size, size), lambda v: function(v.reshape(shape)).ravel(), dtype=float)


def solve(f: Objective, sign_of_life: Signal = lambda: None) -> float:
    """By Newton's method with backtracking. Where no point attains it, this is the infimum."""
    w = np.zeros((f.inputs.shape[1], f.outputs))
    value = first = f(w)
    for _ in range(MOST_NEWTON_STEPS):
        gradient, step = f.newton_step(w, first or 1, sign_of_life)
        decrement = -float((gradient * step).sum())
        if decrement <= TOLERANCE * first:
            return max(value - decrement / 2, 0.0)
        rate = 1.0
        while rate and not (tried := f(w + rate * step)) <= value - rate * decrement / 10:
            rate /= 2
        w, value = w + rate * step, tried
    raise ValueError("Newton's method did not reach this loss's optimum; give a larger `l2`")


def shared_optimum(f: Objective, identity: bytes, folder: Path, sign_of_life: Signal) -> float:
    """One process solves it, and the others read it. `identity` tells one `loss` from another."""
    digest = hashlib.sha256(identity + repr((f.inputs.shape, f.outputs, f.l2)).encode())
    x = f.inputs
    for array in (x.data, x.indices, x.indptr) if scipy.sparse.issparse(x) else [x]:
        digest.update(np.ascontiguousarray(array).data)
    path = folder / f"{digest.hexdigest()[:32]}.txt"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with replacing(path) as file:
                file.write(repr(solve(f, sign_of_life)).encode())
    return float(path.read_text())
