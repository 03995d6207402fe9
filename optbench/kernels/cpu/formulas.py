"""A list of element-wise operations and sums as one kernel, for tensors of any one size.

Each run's numbers go through the whole list while they are in registers. A sum must be finished
before what uses it, so the elements are gone through once more for it, and once to store.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import count
from typing import Any, NamedTuple

import torch
from llvmlite import ir

from optbench.kernels.cpu.compiler import Compiled, compiled, processor
from optbench.kernels.cpu.launch import ELEMENTS
from optbench.kernels.cpu.vectors import INT64, POINTER, Program, Vector

MOST_KEPT_KERNELS = 512


def _maximum(x: Vector, y: Vector) -> Vector:
    return y.where((y > x) | y.is_nan(), x)


def _minimum(x: Vector, y: Vector) -> Vector:
    return y.where((x > y) | y.is_nan(), x)


def _clamp(x: Vector, min: Vector | None = None, max: Vector | None = None) -> Vector:
    x = _maximum(x, min) if min else x
    return _minimum(x, max) if max else x


def _times(x: Vector, factor: Vector | None) -> Vector:
    return x * factor if factor else x


def _is(like: Vector, mask: Vector) -> Vector:
    return like.full(1).where(mask)


# As torch names them and their arguments. A truth value is 1 or 0.
COMPARISONS: dict[str, Callable[..., Vector]] = {
    "gt": lambda x, y: _is(x, x > y),
    "lt": lambda x, y: _is(x, y > x),
    "ge": lambda x, y: _is(x, y <= x),
    "le": lambda x, y: _is(x, x <= y),
}
FORMULAS: dict[str, Callable[..., Vector]] = COMPARISONS | {
    "add": lambda x, y, *, alpha=None: x + _times(y, alpha),
    "sub": lambda x, y, *, alpha=None: x - _times(y, alpha),
    "rsub": lambda x, y: y - x,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "rdiv": lambda x, y: y / x,
    "addcmul": lambda x, y, z, *, value=None: x + _times(y, value) * z,
    "addcdiv": lambda x, y, z, *, value=None: x + _times(y, value) / z,
    "lerp": Vector.lerp,
    "neg": lambda x: x * -1,
    "abs": lambda x: abs(x),
    "sign": lambda x: _is(x, x > 0) - _is(x, x.full(0) > x),
    "square": lambda x: x * x,
    "sqrt": lambda x: x.sqrt(),
    "rsqrt": lambda x: x.full(1) / x.sqrt(),
    "reciprocal": lambda x: x.full(1) / x,
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "clamp_min": _maximum,
    "clamp_max": _minimum,
    "where": lambda truth, x, y: x.where(truth > 0, y),
    "clone": lambda x: x,
    "copy": lambda _, y: y,
    "zero": lambda x: x.full(0),
    "zeros_like": lambda x: x.full(0),
    "ones_like": lambda x: x.full(1),
}


@cache
def accepts(formula: Callable[..., Vector], positional: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(formula).bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def applied(
    formula: Callable[..., Vector], values: Sequence[Vector], keywords: Sequence[str]
) -> Vector:
    """The last of the values are those of the keywords."""
    split = len(values) - len(keywords)
    return formula(*values[:split], **dict(zip(keywords, values[split:], strict=True)))


class Reduction(NamedTuple):
    term: Callable[[Vector], Vector]
    finish: Callable[[Vector, Vector], Vector]
    """From the terms' sum, and their number."""


REDUCTIONS = {
    "sum": Reduction(lambda x: x, lambda total, _: total),
    "mean": Reduction(lambda x: x, lambda total, size: total / size),
    "norm": Reduction(lambda x: x * x, lambda total, _: total.sqrt()),
}

# The kinds of a kernel's operands: [runs, size], [runs], and one number for all the runs.
ELEMENTWISE, EACH_RUNS, SHARED = OPERANDS = "elementwise", "each run's", "shared"

Node = tuple[Any, ...]
"""A kind of operand. Or a formula's name, the names of its keyword arguments, and the places in
the list of all its arguments."""


@lru_cache(MOST_KEPT_KERNELS)
def kernel_for(nodes: tuple[Node, ...], stored: tuple[int, ...], dtype: torch.dtype) -> Compiled:
    """It takes a table of 64-bit numbers: the runs, the size, each operand in turn, and an address
    for each of `stored`. A shared operand stands there as a float64, and another as its address.
    """
    module, target = ir.Module(), processor()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    program = Program(builder, ELEMENTS[dtype], target.lanes(dtype), target.registers)
    _Writer(program, function.args[0], nodes).write(stored)
    builder.ret_void()
    return compiled(module, target)


class _Writer:
    def __init__(self, program: Program, table: ir.Value, nodes: Sequence[Node]) -> None:
        self._p, self._builder, self._nodes = program, program.builder, nodes
        self._table, self._cells = table, count()
        self._runs, self._size = self._next(INT64), self._next(INT64)
        self._operands = {
            place: self._next(ir.DoubleType() if name == SHARED else POINTER)
            for place, (name, *_) in enumerate(nodes)
            if name in OPERANDS
        }
        # Whether each has a value for each element, and how many sums come before it in turn.
        self._varies, self._depths = list[bool](), list[int]()
        for name, *call in nodes:
            arguments = call[1:]
            varies, is_sum = any(self._varies[at] for at in arguments), name in REDUCTIONS
            self._varies.append(name == ELEMENTWISE or (varies and not is_sum))
            self._depths.append(max((self._depths[at] for at in arguments), default=0) + is_sum)

    def write(self, stored: Sequence[int]) -> None:
        targets = [(place, self._next(POINTER)) for place in stored]
        for run in self._p.steps(INT64(0), self._runs, 1):
            known: dict[int, Vector] = {}
            for depth in range(max(self._depths) + 1):
                places = [at for at, each in enumerate(self._depths) if each == depth]
                self._sum([at for at in places if self._nodes[at][0] in REDUCTIONS], run, known)
                for place in places:
                    if not self._varies[place]:
                        self._value(place, known, run, 1)
            for first, lanes in self._elements(run):
                here = dict(known)
                varying = [(at, target) for at, target in targets if self._varies[at]]
                # All are read before any is written.
                for value, to in [(self._value(at, here, first, lanes), to) for at, to in varying]:
                    self._p.store(value, self._at(to, first), lanes)
            for place, target in targets:
                if not self._varies[place]:
                    self._p.store(known[place], self._at(target, run), 1)

    def _sum(self, places: Sequence[int], run: ir.Value, known: dict[int, Vector]) -> None:
        if not places:
            return
        p, sums = self._p, self._p.zeros(len(places), 2)  # of the whole vectors, and of the rest
        for first, lanes in self._elements(run):
            here = dict(known)
            for row, (name, _, argument) in enumerate(map(self._nodes.__getitem__, places)):
                term = REDUCTIONS[name].term(self._value(argument, here, first, lanes))
                sums[row, int(lanes == 1)] += term
        size = p.spread(self._builder.uitofp(self._size, p.number))
        for row, place in enumerate(places):
            total = sums[row, 0].total()
            total = total.shuffled(total, [0] * p.lanes) + sums[row, 1]
            known[place] = REDUCTIONS[self._nodes[place][0]].finish(total, size)

    def _value(self, place: int, known: dict[int, Vector], first: ir.Value, lanes: int) -> Vector:
        if place not in known:
            name, *call = self._nodes[place]
            if name == SHARED:
                known[place] = self._p.spread(
                    self._builder.fptrunc(self._operands[place], self._p.number)
                )
            elif name in OPERANDS:
                known[place] = self._p.load(self._at(self._operands[place], first), lanes)
            else:
                keywords, *places = call
                values = [self._value(at, known, first, lanes) for at in places]
                known[place] = applied(FORMULAS[name], values, keywords)
        return known[place]

    def _elements(self, run: ir.Value) -> Iterator[tuple[ir.Value, int]]:
        """Where each of the run's whole vectors begins, and then each element that is left."""
        builder, lanes = self._builder, self._p.lanes
        start = builder.mul(run, self._size)
        rest = builder.add(start, builder.and_(self._size, INT64(-lanes)))
        yield from ((first, lanes) for first in self._p.steps(start, rest, lanes))
        yield from ((first, 1) for first in self._p.steps(rest, builder.add(start, self._size), 1))

    def _at(self, pointer: ir.Value, element: ir.Value) -> ir.Value:
        return self._builder.gep(pointer, [element], source_etype=self._p.number)

    def _next(self, kind: ir.Type) -> ir.Value:
        cell = self._builder.gep(self._table, [INT64(next(self._cells))], source_etype=INT64)
        return self._builder.load(cell, typ=kind)
