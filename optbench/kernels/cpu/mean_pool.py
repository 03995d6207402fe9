"""ReLU and average pooling, and the way back through their convolution. Each corner has a gate."""

from functools import partial
from itertools import product

import torch
from torch import Tensor

from optbench.kernels.cpu.launch import Launch
from optbench.kernels.cpu.tape import Call, Node
from optbench.kernels.cpu.vectors import Array, Place, Program, Vector
from optbench.kernels.cpu.windows import CORNERS, add_products, window_tiles

GATES = len(CORNERS)


def pooled(window: list[Vector]) -> tuple[Vector, list[Vector]]:
    gates = [value.passes_relu() for value in window]
    first, *others = map(Vector.where, window, gates)
    return sum(others, first) * 0.25, gates


def backward(
    grad: Tensor, gates: Tensor, x: Node, weight: Tensor, weight_grad: Tensor, bias_grad: Tensor
) -> list[Call]:
    totals = weight_grad, bias_grad
    by_block = [total.new_empty(*grad.shape[:2], *total.shape[1:]) for total in totals]
    calls: list[Call] = [
        partial(grad.div_, len(CORNERS)),
        Launch(_parameter_gradients, *by_block, grad, gates, x.value),
    ]
    for terms, total in zip(by_block, totals, strict=True):
        calls.append(partial(torch.sum, terms, 1, out=total))
    if x.grad is not None:
        calls.append(Launch(_input_gradient, x.grad, grad, gates, weight.unsqueeze(1)))
    return calls


def _parameter_gradients(
    p: Program, weight_grad: Array, bias_grad: Array, grad: Array, gates: Array, x: Array
) -> None:
    (outputs, inputs, side, _), (_, height, width, _) = weight_grad.shape, grad.shape
    for channel in p.loop(inputs):
        # An output takes a register for each sum of a row of taps, its gradient and its gate.
        for tile in p.even_tiles(outputs, (p.registers - 2) // (side + 2)):
            for down in p.loop(side):
                sums = p.zeros(len(tile), side)
                for row, a, column, b in p.loops(height, 2, width, 2):
                    passed = [_passed(grad, gates, (out, row, column), a, b) for out in tile]
                    for right in range(side):
                        pixel = x[channel, 2 * row + a + down, 2 * column + b + right]
                        for place, value in enumerate(passed):
                            sums[place, right] += value * pixel
                for (place, out), right in product(enumerate(tile), range(side)):
                    weight_grad[out, channel, down, right] = sums[place, right].total()
    for out in p.loop(outputs):
        sums = p.zeros(1)
        for row, column in p.loops(height, width):
            first, *others = (_passed(grad, gates, (out, row, column), a, b) for a, b in CORNERS)
            sums[0] += sum(others, first)
        bias_grad[out] = sums[0].total()


def _input_gradient(p: Program, x_grad: Array, grad: Array, gates: Array, weight: Array) -> None:
    (outputs, inputs, side, _), (_, height, width, _) = weight.shape, grad.shape
    p.clear(x_grad)
    passed = p.local(outputs, 2, 2)
    for row, column in p.loops(height, width):
        for out in p.loop(outputs):
            for a, b in CORNERS:
                passed[out, a, b] = _passed(grad, gates, (out, row, column), a, b)
        for tile in window_tiles(p, inputs):
            for down, right in p.loops(side, side):
                sums = p.zeros(len(tile), 2, 2)
                for out in p.loop(outputs):
                    taps = [weight[out, channel, down, right] for channel in tile]
                    add_products(sums, taps, (passed[out, a, b] for a, b in CORNERS))
                for (place, channel), (a, b) in product(enumerate(tile), CORNERS):
                    x_grad[channel, 2 * row + a + down, 2 * column + b + right] += sums[place, a, b]


def _passed(grad: Array, gates: Array, cell: tuple[Place, ...], a: Place, b: Place) -> Vector:
    """The gradient at one corner of a window."""
    return grad[cell].where(gates[*cell, 2 * a + b])
