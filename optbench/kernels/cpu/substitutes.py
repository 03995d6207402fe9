"""Kernels that stand in for torch's in a trace, where every shape and stride is known beforehand.

On a small model, the libraries spend half of a product's or a GELU's time in getting ready.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from optbench.kernels.cpu.blocks import transposed
from optbench.kernels.cpu.launch import Kernel, Launch
from optbench.kernels.cpu.vectors import Array, Program, Tile, Vector
from optbench.kernels.dense import LARGE_PRODUCT

aten = torch.ops.aten

# Multiply-adds and elements, below which a kernel would not repay compiling it.
LEAST_PRODUCT, LEAST_ELEMENTS = 2**14, 2**10
LONGEST_SUM = 1024
# Abramowitz and Stegun's formula 7.1.26 for erf, which torch's own vectors use too.
ERF_SCALE, ERF_TERMS = (
    0.3275911,
    (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592),
)

Substitute = Callable[..., Tensor]


def substitute_for(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Substitute | None:
    """It may be called with any arguments that are laid out as these are."""
    if kwargs or not all(_is_usual(x) for x in args):
        return None
    if func in (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default):
        return _product(*args)
    return _elementwise(_ELEMENTWISE[func], *args) if func in _ELEMENTWISE else None


def _is_usual(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_cpu and x.dtype == torch.float32


def _bound(kernel: Kernel, result: Tensor, views: Sequence[Tensor]) -> Substitute:
    """The views are of the result and then of each argument, and begin where those do."""
    launch, layout = Launch(kernel, *views), (tuple(result.shape), result.stride())
    launch.let_go()

    def call(*args: Tensor) -> Tensor:
        made = torch.empty_strided(*layout, dtype=torch.float32, device="cpu")
        launch.on(made, *args)
        return made

    return call


def _product(*args: Tensor) -> Substitute | None:
    *bias, left, right = args
    *_, rows, terms = left.shape
    is_worth_it = LEAST_PRODUCT <= rows * terms * right.shape[-1] <= LARGE_PRODUCT
    if not (is_worth_it and terms <= LONGEST_SUM and 1 in right.stride()[-2:]):
        return None
    result = left.new_empty(*left.shape[:-1], right.shape[-1])
    matrices = [result, *(each.expand_as(result) for each in bias), left, right]
    if matrices[1].stride(-1) > 1 and bias:
        return None
    views = [x[None, None] if x.dim() == 2 else x[:, None] for x in matrices]
    return _bound(_product_kernel, result, views)


def _product_kernel(p: Program, result: Array, *operands: Array) -> None:
    """The lanes hold neighbouring columns. Three quarters of the registers hold sums."""
    *biases, left, right = operands
    for columns in p.tiles(right.shape[1], p.lanes * p.registers // 8):
        tiles = [columns[at : at + p.lanes] for at in range(0, len(columns), p.lanes)]
        row_of_right = _rows_of(p, right, tiles)
        for rows in p.even_tiles(left.shape[0], min(12, p.registers * 3 // 4 // len(tiles))):
            sums = p.zeros(len(rows), len(tiles))
            for term in p.loop(left.shape[1]):
                vectors = row_of_right(term)
                for i, factor in enumerate([left[row, term] for row in rows]):
                    for j, vector in enumerate(vectors):
                        sums[i, j] += factor * vector
            for i, row in enumerate(rows):
                for j, tile in enumerate(tiles):
                    added = (bias[row, tile if bias.strides[1] else 0] for bias in biases)
                    result[row, tile] = sum(added, sums[i, j])


def _rows_of(p: Program, matrix: Array, tiles: list[Tile]) -> Callable[[Any], list[Vector]]:
    """Where the matrix lies column by column, these columns are turned first."""
    if matrix.strides[1] == 1:
        return lambda row: [matrix[row, tile] for tile in tiles]
    by_column = replace(matrix, shape=matrix.shape[::-1], strides=matrix.strides[::-1])
    turned = p.local(matrix.shape[0], len(tiles))
    for rows in p.tiles(matrix.shape[0], p.lanes):
        for place, tile in enumerate(tiles):
            vectors = transposed(p, [by_column[column, rows] for column in tile])
            for row, vector in zip(rows, vectors, strict=False):
                turned[row, place] = vector
    return lambda row: [turned[row, place] for place in range(len(tiles))]


def _elementwise(kernel: Kernel, *args: Tensor) -> Substitute | None:
    result = torch.empty_like(args[0])
    is_alike = all(x.shape == result.shape and x.stride() == result.stride() for x in args)
    if not is_alike or (size := result.numel()) < LEAST_ELEMENTS:
        return None
    parts = math.gcd(size, 64)  # for the threads
    shape, strides = (parts, 1, size // parts), (size // parts, 1, 1)
    return _bound(kernel, result, [x.as_strided(shape, strides) for x in (result, *args)])


def _gelu(p: Program, result: Array, inputs: Array) -> None:
    for tile in p.tiles(result.shape[0], p.lanes):
        result[tile,] = (x := inputs[tile,]) * _normal(x)[0]


def _gelu_backward(p: Program, result: Array, grad: Array, inputs: Array) -> None:
    for tile in p.tiles(result.shape[0], p.lanes):
        below, density = _normal(x := inputs[tile,])
        result[tile,] = grad[tile,] * (below + x * density)


def _normal(x: Vector) -> tuple[Vector, Vector]:
    """The standard normal distribution function, and its density."""
    bell, t = (x * x * -0.5).exp(), x.full(1) / (abs(x) * (ERF_SCALE / math.sqrt(2)) + 1)
    tail = x.full(0)
    for term in ERF_TERMS:
        tail = (tail + term / 2) * t
    tail *= bell
    return tail.where(x <= 0, x.full(1) - tail), bell * (1 / math.sqrt(2 * math.pi))


_ELEMENTWISE: dict[Any, Kernel] = {
    aten.gelu.default: _gelu,
    aten.gelu_backward.default: _gelu_backward,
}
