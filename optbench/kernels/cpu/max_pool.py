"""ReLU and max pooling, and the way back through their convolution.

The gradient reaches one corner of a window, but which one differs between examples. So the way back
takes one example at a time, and does a quarter of a dense convolution's multiplications. For that
an image is laid out as lines, [H, L, W·in], where a filter's row meets neighbouring numbers.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import ceil

import torch
from torch import Tensor

from optbench.kernels.cpu.blocks import transposed
from optbench.kernels.cpu.launch import Launch
from optbench.kernels.cpu.tape import Call, Node
from optbench.kernels.cpu.vectors import Array, Place, Program, Vector

Pixel = tuple[Place, Place, Place]

GATES = 3
PASSED, IS_LOWER, IS_RIGHT = range(GATES)
# Sums made at once: enough to hide a multiplier's latency, from patches that fit the first cache.
TILE = 12


def pooled(window: list[Vector]) -> tuple[Vector, list[Vector]]:
    (upper, upper_is_right), (lower, lower_is_right) = _larger(*window[:2]), _larger(*window[2:])
    best, is_lower = _larger(upper, lower)
    passed = best.passes_relu()
    return best.where(passed), [passed, is_lower, lower_is_right.where(is_lower, upper_is_right)]


def _larger(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """As in torch, a tie goes to the first, and NaN beats everything."""
    is_second = (second > first) | second.is_nan()
    return second.where(is_second, first), is_second


def backward(
    grad: Tensor, gates: Tensor, x: Node, weight: Tensor, weight_grad: Tensor, bias_grad: Tensor
) -> list[Call]:
    groups, blocks, inputs, height, width, lanes = x.value.shape
    runs, outputs, _, side, _ = weight.shape
    # The last vector of a filter's row may reach past the end of a line.
    lines = grad.new_zeros(groups, blocks, height, lanes, _room(width * inputs, lanes) + lanes)
    total = grad.new_empty(runs, outputs, side, _room(side * inputs, lanes))
    filters, biases = grad.new_empty(runs, blocks, *total.shape[1:]), grad.new_empty(grad.shape[:3])
    taps = total[..., : side * inputs].unflatten(3, (side, inputs)).movedim(4, 2)
    calls: list[Call] = [
        Launch(_to_lines, lines, x.value),
        Launch(_parameter_gradients, filters, biases, grad, gates, lines, inputs=inputs),
        partial(torch.sum, filters, 1, out=total),
        partial(weight_grad.copy_, taps),
        partial(torch.sum, biases, 1, out=bias_grad),
    ]
    if x.grad is not None:
        patches, places = _patches(weight, lanes)
        calls.append(partial(places.copy_, weight[:, :, None, None]))
        calls.append(Launch(_input_gradient, x.grad, lines, grad, gates, patches.unsqueeze(1)))
    return calls


def _room(count: int, lanes: int) -> int:
    return ceil(count / lanes) * lanes


def _patches(weight: Tensor, lanes: int) -> tuple[Tensor, Tensor]:
    """Zeros for all that a window sees, [K, out, 2, 2, lines], and each corner's filter in them."""
    runs, outputs, inputs, side, _ = weight.shape
    patches = weight.new_zeros(runs, outputs, 2, 2, side + 1, _room((side + 1) * inputs, lanes))
    run, out, a, b, line, _ = patches.stride()
    shape = runs, outputs, 2, 2, inputs, side, side
    return patches, patches.as_strided(shape, (run, out, a + line, b + inputs, 1, line, inputs))


def _to_lines(p: Program, lines: Array, x: Array) -> None:
    for row, start, pixels in _vectors_of_lines(p, x):
        for example, values in enumerate(transposed(p, [x[pixel] for pixel in pixels])):
            lines[row, example, p.span(start)] = values


def _from_lines(p: Program, x: Array, lines: Array) -> None:
    for row, start, pixels in _vectors_of_lines(p, x):
        examples = [lines[row, example, p.span(start)] for example in range(p.lanes)]
        for pixel, values in zip(pixels, transposed(p, examples), strict=False):
            x[pixel] = values


def _vectors_of_lines(p: Program, x: Array) -> Iterator[tuple[Place, Place, list[Pixel]]]:
    """Each one's row, where it starts in its line, and the place in `x` of each of its lanes."""
    inputs, height, width, _ = x.shape
    for tile in p.tiles(width * inputs, p.lanes):
        places = [p.divmod(place, inputs) for place in tile]
        for row in p.loop(height):
            yield row, tile[0], [(channel, row, column) for column, channel in places]


def _corner(gates: Array, cell: tuple[Place, ...], example: Place) -> tuple[Place, Place]:
    return gates.bit(*cell, IS_LOWER, example), gates.bit(*cell, IS_RIGHT, example)


def _parameter_gradients(
    p: Program, filters: Array, biases: Array, grad: Array, gates: Array, lines: Array, inputs: int
) -> None:
    """It also takes `grad` back through the ReLU, in place."""
    (outputs, side, room), (_, height, width, _) = filters.shape, grad.shape
    for out in p.loop(outputs):
        sums = p.zeros(1)
        for cell in p.loops(height, width):
            grad[out, *cell] = grad[out, *cell].where(gates[out, *cell, PASSED])
            sums[0] += grad[out, *cell]
        biases[out] = sums[0].total()
    p.clear(filters)
    for row, out in p.loops(height, outputs):  # in this order, a row's lines stay in the cache
        for vectors in p.even_tiles(room // p.lanes, TILE // side):
            taps = [(down, vector * p.lanes) for down, vector in product(range(side), vectors)]
            sums = p.zeros(len(taps))
            for example, column in p.loops(p.lanes, width):
                factor = grad[out, row, column, example]
                a, b = _corner(gates, (out, row, column), example)
                top, left = 2 * row + a, (2 * column + b) * inputs
                for place, (down, right) in enumerate(taps):
                    sums[place] += factor * lines[top + down, example, p.span(left + right)]
            for place, (down, right) in enumerate(taps):
                filters[out, down, p.span(right)] += sums[place]


def _input_gradient(
    p: Program, x_grad: Array, lines: Array, grad: Array, gates: Array, patches: Array
) -> None:
    """It is summed in `lines`, which the parameters' gradients have finished with."""
    (outputs, _, _, side, room), (_, height, width, _) = patches.shape, grad.shape
    p.clear(lines)
    for vectors in p.even_tiles(room // p.lanes, TILE):
        for downs in p.even_tiles(side, TILE // len(vectors)):
            taps = [(down, vector * p.lanes) for down, vector in product(downs, vectors)]
            for row, column, example in p.loops(height, width, p.lanes):
                sums = p.zeros(len(taps))
                for out in p.loop(outputs):
                    factor = grad[out, row, column, example]
                    a, b = _corner(gates, (out, row, column), example)
                    for place, (down, right) in enumerate(taps):
                        sums[place] += factor * patches[out, a, b, down, p.span(right)]
                top, left = 2 * row, 2 * column * x_grad.shape[0]
                for place, (down, right) in enumerate(taps):
                    lines[top + down, example, p.span(left + right)] += sums[place]
    _from_lines(p, x_grad, lines)
