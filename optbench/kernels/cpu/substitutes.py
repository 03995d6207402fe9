"""Kernels that stand in for torch's in a trace, where every shape and stride is known beforehand.

On a small model, torch spends most of a call's time in getting ready.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from optbench.kernels.cpu.activations import ACTIVATIONS
from optbench.kernels.cpu.blocks import transposed
from optbench.kernels.cpu.formulas import COMPARISONS, FORMULAS, accepts, applied
from optbench.kernels.cpu.launch import Kernel, Launch
from optbench.kernels.cpu.vectors import Array, Program, Tile, Vector
from optbench.kernels.dense import LARGE_PRODUCT

aten = torch.ops.aten

# Multiply-adds and elements, below which a kernel would not repay compiling it.
LEAST_PRODUCT, LEAST_ELEMENTS = 2**14, 2**9
ELEMENTS_FOR_THREADS = 2**15
LONGEST_SUM = 1024

_PRODUCTS = aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default
# Those whose result has the shape of all their operands together, and is of numbers.
_ELEMENTWISE = {
    name: formula
    for name, formula in (FORMULAS | ACTIVATIONS).items()
    if name not in COMPARISONS and not name.endswith("_like")
}


class Substitute(NamedTuple):
    launch: Launch
    operands: Sequence[Tensor]
    """The launch's own begin where these do. The first is for the result."""


def substitute_for(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Substitute | None:
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    if not tensors or not all(x.is_cpu and x.dtype == torch.float32 for x in tensors):
        return None
    if func in _PRODUCTS:
        return None if kwargs else _product(*args)
    if func is aten.sum.dim_IntList:
        return None if kwargs else _sum_of_rows(*args)
    name = func.overloadpacket.__name__
    formula = _ELEMENTWISE.get(name.removesuffix("_")) if func.namespace == "aten" else None
    if formula and accepts(formula, len(args), tuple(kwargs)):
        return _elementwise(formula, [*args, *kwargs.values()], tuple(kwargs), name.endswith("_"))
    return None


def _launch_on_matrices(kernel: Kernel, *matrices: Tensor) -> Launch:
    return Launch(kernel, *(x[None, None] if x.dim() == 2 else x[:, None] for x in matrices))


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
    return Substitute(_launch_on_matrices(_product_kernel, *matrices), [result, *args])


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


def _sum_of_rows(x: Tensor, dims: Sequence[int] | None, keepdim: bool = False) -> Substitute | None:
    """Such as a bias's gradient."""
    is_of_rows = x.dim() in (2, 3) and [*(dims or ())] in ([-2], [x.dim() - 2])
    if not is_of_rows or x.stride(-1) != 1 or x.shape[-2] > LONGEST_SUM:
        return None
    if x.numel() < LEAST_ELEMENTS:
        return None
    sums = x.new_empty(*x.shape[:-2], 1, x.shape[-1])
    launch = _launch_on_matrices(_sum_kernel, sums, x)
    return Substitute(launch, [sums if keepdim else sums.squeeze(-2), x])


def _sum_kernel(p: Program, result: Array, matrix: Array) -> None:
    for columns in p.tiles(matrix.shape[1], 4 * p.lanes):
        tiles = [columns[at : at + p.lanes] for at in range(0, len(columns), p.lanes)]
        sums = p.zeros(len(tiles))
        for row in p.loop(matrix.shape[0]):
            for place, tile in enumerate(tiles):
                sums[place] += matrix[row, tile]
        for place, tile in enumerate(tiles):
            result[0, tile] = sums[place]


def _elementwise(
    formula: Callable[..., Vector], values: list[Any], keywords: tuple[str, ...], in_place: bool
) -> Substitute | None:
    tensors = [x for x in values if isinstance(x, Tensor)]
    numbers = tuple(None if isinstance(x, Tensor) else x for x in values)
    if not all(isinstance(x, Tensor) or type(x) in (int, float, bool) for x in values):
        return None
    spread = torch.broadcast_tensors(*tensors)
    like = next((x for x in tensors if x.shape == spread[0].shape and 0 not in x.stride()), None)
    if like is None or like.numel() < LEAST_ELEMENTS or (in_place and like is not values[0]):
        return None
    result = like if in_place else torch.empty_like(like)
    views = _in_order_of_memory([result, *spread])
    if views[0].stride(-1) != 1 or any(x.stride(-1) > 1 for x in views) or views[0].shape[-1] < 8:
        return None
    parts = math.gcd(len(views[0]), 64) if like.numel() >= ELEMENTS_FOR_THREADS else 1
    constants = {"formula": formula, "keywords": keywords, "numbers": numbers}
    views = [x.unflatten(0, (parts, 1, -1)) for x in views]
    return Substitute(Launch(_elementwise_kernel, *views, **constants), [result, *tensors])


def _in_order_of_memory(tensors: Sequence[Tensor]) -> list[Tensor]:
    """With their dimensions in the order of the first one's strides, and as few as can be."""
    first, shape, strides = tensors[0], list[int](), list[list[int]]()
    for dim in sorted(range(first.dim()), key=first.stride, reverse=True):
        size, steps = first.shape[dim], [x.stride(dim) for x in tensors]
        if strides and strides[-1] == [step * size for step in steps]:
            shape[-1], strides[-1] = shape[-1] * size, steps
        elif size > 1:
            shape, strides = [*shape, size], [*strides, steps]
    return [x.as_strided(shape, own) for x, *own in zip(tensors, *strides, strict=True)]


def _elementwise_kernel(
    p: Program,
    result: Array,
    *operands: Array,
    formula: Callable[..., Vector],
    keywords: tuple[str, ...],
    numbers: tuple[float | None, ...],
) -> None:
    """`numbers` are the formula's arguments, with None in the place of each operand."""
    for places in p.loops(*result.shape[:-1]):
        for tile in p.tiles(result.shape[-1], p.lanes):
            loaded = (x[*places, tile if x.strides[-1] else 0] for x in operands)
            values = [next(loaded) if x is None else p.zero.full(x) for x in numbers]
            result[*places, tile] = applied(formula, values, keywords)
