"""A convolution, ReLU and 2×2 pooling, on blocks.

The four corners of a pooling window are computed together in registers, so the convolution's own
output is never stored. The backward pass needs only their gates: which corners reached the result.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product

import torch

from optbench.kernels.cpu.launch import Launch
from optbench.kernels.cpu.tape import Call, Node, Tape
from optbench.kernels.cpu.vectors import Array, Place, Program, Vector

CORNERS = [(0, 0), (0, 1), (1, 0), (1, 1)]


def pooled_convolution_on_blocks(tape: Tape, x: Node, weight: Node, bias: Node, pool: str) -> Node:
    """x [G, B, in, H, W, L], weight [K, out, in, side, side] and bias give [K, B, out, h, w, L]."""
    _, blocks, _, height, width, lanes = x.value.shape
    runs, outputs, *_, side = weight.value.shape
    shape = runs, blocks, outputs, (height - side + 1) // 2, (width - side + 1) // 2
    y, gates = weight.new(*shape, lanes), torch.empty(*shape, 2, 2, dtype=torch.int16)
    weights, biases = weight.value.unsqueeze(1), bias.value.unsqueeze(1)
    tape.add_forward(Launch(_forward, y.value, gates, x.value, weights, biases, pool=pool))
    if y.grad is None or weight.grad is None or bias.grad is None:
        return y
    totals = weight.grad, bias.grad
    by_block = [total.new_empty(runs, blocks, *total.shape[1:]) for total in totals]
    calls: list[Call] = [partial(y.grad.div_, len(CORNERS))] if pool == "avg" else []
    calls.append(Launch(_parameter_gradients, *by_block, y.grad, gates, x.value))
    for terms, total in zip(by_block, totals, strict=True):
        calls.append(partial(torch.sum, terms, 1, out=total))
    if x.grad is not None:
        calls.append(Launch(_input_gradient, x.grad, y.grad, gates, weights))
    tape.add_backward(*calls)
    return y


def _forward(
    p: Program, y: Array, gates: Array, x: Array, weight: Array, bias: Array, pool: str
) -> None:
    (outputs, inputs, side, _), (_, height, width, _) = weight.shape, y.shape
    for row, column in p.loops(height, width):
        for tile in p.even_tiles(outputs, _windows_at_once(p)):
            sums = p.zeros(len(tile), 2, 2)
            for channel, down, right in p.loops(inputs, side, side):
                top, left = 2 * row + down, 2 * column + right
                pixels = [x[channel, top + a, left + b] for a, b in CORNERS]
                _add_products(sums, weight, [(out, channel, down, right) for out in tile], pixels)
            for place, out in enumerate(tile):
                window = [sums[place, a, b] + bias[out] for a, b in CORNERS]
                y[out, row, column], opened = (_largest if pool == "max" else _mean)(window)
                for (a, b), gate in zip(CORNERS, opened, strict=True):
                    gates[out, row, column, a, b] = gate


def _largest(window: list[Vector]) -> tuple[Vector, list[Vector]]:
    """As in torch, a tie goes to the first corner, and NaN beats everything."""
    gates = [window[0].passes_relu()]
    best = window[0].where(gates[0])
    for value in window[1:]:
        wins = (value > best) | value.is_nan()
        best, gates = value.where(wins, best), [*(gate & ~wins for gate in gates), wins]
    return best, gates


def _mean(window: list[Vector]) -> tuple[Vector, list[Vector]]:
    gates = [value.passes_relu() for value in window]
    first, *others = map(Vector.where, window, gates)
    return sum(others, first) * 0.25, gates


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
    for pixel in p.loops(*x_grad.shape[:-1]):
        x_grad[pixel] = p.zero
    passed = p.local(outputs, 2, 2)
    for row, column in p.loops(height, width):
        for out in p.loop(outputs):
            for a, b in CORNERS:
                passed[out, a, b] = _passed(grad, gates, (out, row, column), a, b)
        for tile in p.even_tiles(inputs, _windows_at_once(p)):
            for down, right in p.loops(side, side):
                sums = p.zeros(len(tile), 2, 2)
                for out in p.loop(outputs):
                    taps = [(out, channel, down, right) for channel in tile]
                    _add_products(sums, weight, taps, [passed[out, a, b] for a, b in CORNERS])
                for (place, channel), (a, b) in product(enumerate(tile), CORNERS):
                    x_grad[channel, 2 * row + a + down, 2 * column + b + right] += sums[place, a, b]


def _windows_at_once(p: Program) -> int:
    """Each takes four registers, and the operands take five."""
    return (p.registers - 5) // 4


def _add_products(
    sums: Array, weight: Array, taps: Sequence[tuple[Place, ...]], window: list[Vector]
) -> None:
    for place, tap in enumerate(taps):
        factor = weight[tap]
        for (a, b), value in zip(CORNERS, window, strict=True):
            sums[place, a, b] += factor * value


def _passed(grad: Array, gates: Array, cell: tuple[Place, ...], a: Place, b: Place) -> Vector:
    """The gradient at one corner of a window."""
    return grad[cell].where(gates[*cell, a, b])
