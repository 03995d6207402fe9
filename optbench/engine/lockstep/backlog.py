"""Element-wise operations that wait, to be done by one kernel when their numbers are needed.

Done one by one, each would take all the runs' tensors through memory, and most of an optimizer's
temporaries need never be there at all.
"""

import math
from array import array
from collections.abc import Sequence
from functools import cache
from struct import pack
from typing import Any
from weakref import ref

import numpy as np
import torch

from optbench.engine.lockstep.numbers import Varying
from optbench.engine.lockstep.tensors import Stacked, awaited
from optbench.kernels.cpu.formulas import (
    COMPARISONS,
    EACH_RUNS,
    ELEMENTWISE,
    FORMULAS,
    REDUCTIONS,
    SHARED,
    Node,
    accepts,
    kernel_for,
)

MOST_NODES = 96
# A shorter sum, as of the layers' norms, gains nothing. Left to torch, it rounds as in a lone run.
FEWEST_SUMMED = 16
# torch refuses some numbers beyond float32, which each run must see for itself.
LARGEST_NUMBER = 3e38
_LETTERS = {torch.float32: "f", torch.float64: "d"}
_NUMBERS = float, int, np.float64


class Cell:
    """A tensor's present value. `rows` is its memory, if it had any before the backlog began."""

    __slots__ = ("is_elementwise", "is_truth", "node", "rows")

    def __init__(self, node: int, is_elementwise: bool, is_truth: bool, rows: Any = None) -> None:
        self.node, self.rows = node, rows
        self.is_elementwise, self.is_truth = is_elementwise, is_truth


class _Unlike(Exception):
    """A tensor's shape or type is not that of the others."""


class Backlog:
    """Its tensors are of one type, and of one shape or with one number for each run.

    They are contiguous, so two of them share all of their memory or none. Call its methods with
    torch's function modes turned off.
    """

    _dtype: Any
    _shape: Any

    def __init__(self, width: int) -> None:
        self._width = width
        self._clear()

    def add(self, name: str, in_place: bool, args: Sequence[Any], options: dict[str, Any]) -> Any:
        """The call's result, or None if it must be made at once."""
        keywords = tuple(options) if options else ()
        if not (_is_formula(name, len(args), keywords) and type(args[0]) is Stacked):
            return None
        operands = (*args, *options.values()) if options else args
        if len(self._nodes) < MOST_NODES:
            try:
                return self._add(name, keywords, operands, in_place)
            except _Unlike:
                pass
        self.finish()
        try:
            return self._add(name, keywords, operands, in_place)
        except _Unlike:
            return None

    def finish(self) -> None:
        if not self._nodes:
            return
        results = [x for each in self._results if (x := each()) is not None]
        for x in results:
            shape = self._shape if x.cell.is_elementwise else self._width
            x.cell.rows = torch.empty(shape, dtype=self._dtype, device="cpu")
        if stored := [*self._changed, *[x.cell for x in results]]:
            nodes, size = tuple(self._nodes), self._size
            kernel = kernel_for(nodes, tuple([cell.node for cell in stored]), self._dtype)
            table = self._width, size, *self._operands, *[cell.rows.data_ptr() for cell in stored]
            kernel.function(pack(f"qq{self._layout}{len(stored)}q", *table))
            torch._C._increment_version([cell.rows for cell in self._changed])
        for x in self._seen:
            x.cell = None
        for x in results:
            x.rows = x.cell.rows.bool() if x.cell.is_truth else x.cell.rows
        self._clear()

    @property
    def _size(self) -> int:
        return math.prod(self._shape[1:]) if self._shape else 0

    def _add(self, name: str, keywords: Any, operands: Sequence[Any], in_place: bool) -> Any:
        cells, places = [], []
        is_elementwise = has_truths = False
        for x in operands:
            if type(x) is Stacked:
                if (cell := x.cell or self._held_cell(x)) is None:
                    return None
                is_elementwise |= cell.is_elementwise
                has_truths |= cell.is_truth
                cells.append(cell)
                places.append(cell.node)
            elif (place := self._number(x)) is None:
                return None
            else:
                places.append(place)
        if (has_truths or name == "where") and not _takes_truths(name, cells, in_place):
            return None
        if in_place and is_elementwise != cells[0].is_elementwise:
            return None
        if name in REDUCTIONS:
            if not is_elementwise or (name == "sum" and self._size < FEWEST_SUMMED):
                return None
            is_elementwise = False
        place = len(self._nodes)
        self._nodes.append((name, keywords, *places))
        if in_place:
            cells[0].node = place
            if cells[0].rows is not None:
                self._changed[cells[0]] = None
            return operands[0]
        result = awaited(Cell(place, is_elementwise, name in COMPARISONS), is_elementwise)
        self._results.append(ref(result))
        return result

    def _held_cell(self, x: Stacked) -> Cell | None:
        rows = x.known_rows
        address, shape, dtype = rows.data_ptr(), rows.shape, rows.dtype
        if not (rows.is_contiguous() and address and dtype in _LETTERS and rows.is_cpu):
            return None
        is_elementwise = len(shape) > 1
        if dtype is not (self._dtype or dtype) or (
            is_elementwise and shape != (self._shape or shape)
        ):
            raise _Unlike
        if (cell := self._held.get(address)) is None:
            self._dtype, self._shape = dtype, shape if is_elementwise else self._shape
            place = self._operand(ELEMENTWISE if is_elementwise else EACH_RUNS, address)
            cell = self._held[address] = Cell(place, is_elementwise, False, rows)
        elif cell.is_elementwise != is_elementwise:
            raise _Unlike
        x.cell = cell
        self._seen.append(x)
        return cell

    def _number(self, x: Any) -> int | None:
        if type(x) is Varying:
            if not math.hypot(*x.values) < LARGEST_NUMBER:
                return None
            self._columns.append(column := array(_LETTERS[self._dtype], x.values))
            return self._operand(EACH_RUNS, column.buffer_info()[0])
        if type(x) in _NUMBERS and -LARGEST_NUMBER < x < LARGEST_NUMBER:
            return self._operand(SHARED, x)
        return None

    def _operand(self, kind: str, entry: float) -> int:
        self._nodes.append((kind,))
        self._operands.append(entry)
        self._layout += "d" if kind is SHARED else "q"
        return len(self._nodes) - 1

    def _clear(self) -> None:
        self._nodes: list[Node] = []
        self._operands, self._layout = list[float](), ""
        self._columns: list[array[float]] = []
        self._held: dict[int, Cell] = {}
        self._seen: list[Stacked] = []
        self._changed: dict[Cell, None] = {}
        self._results: list[ref[Any]] = []
        self._dtype = self._shape = None


@cache
def _is_formula(name: str, positional: int, keywords: tuple[str, ...]) -> bool:
    if name in REDUCTIONS:
        return positional == 1 and not keywords
    return name in FORMULAS and accepts(FORMULAS[name], positional, keywords)


def _takes_truths(name: str, cells: Sequence[Cell], in_place: bool) -> bool:
    """Whether torch would give numbers of the backlog's type."""
    first, *others = (cell.is_truth for cell in cells)
    if name == "where":
        return first and bool(others) and not any(others)
    return name == "mul" and others == [not first] and not (first and in_place)
