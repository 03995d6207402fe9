"""Activations and their gradients in float32, with the names and arguments of torch's own."""

import math
from collections.abc import Callable

from optbench.kernels.cpu.vectors import Vector

# Abramowitz and Stegun's formula 7.1.26 for erf, which torch's own vectors use too.
ERF_SCALE = 0.3275911
ERF_TERMS = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592


def _sigmoid(x: Vector) -> Vector:
    small = (abs(x) * -1).exp()
    return small.where(x <= 0, 1) / (small + 1)


def _tanh(x: Vector) -> Vector:
    less = (abs(x) * -2).expm1()
    return less / (less + 2) * x.full(1).where(x <= 0, -1)


def _normal(x: Vector) -> tuple[Vector, Vector]:
    """The standard normal distribution function, and its density."""
    bell, t = (x * x * -0.5).exp(), x.full(1) / (abs(x) * (ERF_SCALE / math.sqrt(2)) + 1)
    tail = x.full(0)
    for term in ERF_TERMS:
        tail = (tail + term / 2) * t
    tail *= bell
    return tail.where(x <= 0, x.full(1) - tail), bell * (1 / math.sqrt(2 * math.pi))


def _gelu_backward(grad: Vector, x: Vector) -> Vector:
    below, density = _normal(x)
    return grad * (below + x * density)


def _silu_backward(grad: Vector, x: Vector) -> Vector:
    return grad * _sigmoid(x) * (x * _sigmoid(x * -1) + 1)


def _elu(x: Vector, alpha: Vector | float = 1) -> Vector:
    return x.where(x > 0, x.expm1() * alpha)


def _elu_backward(
    grad: Vector, alpha: Vector, scale: Vector, input_scale: Vector, is_result: Vector, x: Vector
) -> Vector:
    below = (x + alpha * scale).where(is_result > 0, (x * input_scale).exp() * alpha * scale)
    return grad * (below * input_scale).where(x <= 0, scale)


ACTIVATIONS: dict[str, Callable[..., Vector]] = {
    "relu": lambda x: x.where(x.passes_relu()),
    "threshold_backward": lambda grad, x, threshold: grad.where(~(x <= threshold)),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda grad, y: grad * (y.full(1) - y) * y,
    "tanh": _tanh,
    "tanh_backward": lambda grad, y: grad * (y.full(1) - y * y),
    "gelu": lambda x: x * _normal(x)[0],
    "gelu_backward": _gelu_backward,
    "silu": lambda x: x * _sigmoid(x),
    "silu_backward": _silu_backward,
    "elu": _elu,
    "elu_backward": _elu_backward,
}
