"""Write a CPU kernel out for the shapes at hand, and run it on torch's threads."""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir
from torch import Tensor

from optbench.kernels.cpu import compiler
from optbench.kernels.cpu.compiler import Compiled, Processor, compiled
from optbench.kernels.cpu.vectors import BYTE, INT32, INT64, POINTER, Array, Program

Kernel = Callable[..., None]
Layout = tuple[torch.dtype, tuple[int, ...], tuple[int, ...]]

ELEMENTS = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType(), torch.uint8: BYTE}
MOST_KEPT_KERNELS = 256

# A kernel's one argument is a table of 64-bit numbers: these two, then each tensor's `Operand`.
COUNT, COLUMNS = HEADER = range(2)


class Operand(NamedTuple):
    address: Any
    rows_sharing: Any
    columns_sharing: Any
    row_stride: Any
    column_stride: Any


class Launch:
    """Calls `kernel(program, *(tensor[i, j] for each tensor), **constants)` for every i and j.

    The first tensor gives their ranges. Where another is shorter, neighbours share its entries.
    The kernel is compiled for all but these two dimensions.
    """

    def __init__(self, kernel: Kernel, *tensors: Tensor, **constants: Any) -> None:
        rows, columns = tensors[0].shape[:2]
        table, layouts = array("q", (rows * columns, columns)), []
        for tensor in tensors:
            shape, strides = tensor.shape, tensor.stride()
            assert rows % shape[0] == columns % shape[1] == 0
            sharing = rows // shape[0], columns // shape[1]
            table.extend(Operand(tensor.data_ptr(), *sharing, *strides[:2]))
            layouts.append((tensor.dtype, shape[2:], strides[2:]))
        self._function, engine = _for_layouts(kernel, compiler.processor(), *layouts, **constants)
        self.table, self._address = table, ctypes.c_void_p(table.buffer_info()[0])
        self._engine, self._tensors = engine, tensors

    def let_go(self) -> None:
        """Of its tensors. Put the addresses of others like them in its `table` before a call."""
        self._tensors = ()

    @property
    def address_places(self) -> range:
        return range(len(HEADER), len(self.table), len(Operand._fields))

    @property
    def quickest_call(self) -> Callable[[], None]:
        """Valid while the launch lives."""
        return self if self.table[COUNT] > 1 else partial(self._function, self._address)

    def __call__(self) -> None:
        threads = torch.get_num_threads()
        if threads > 1 and self.table[COUNT] > 1 and (openmp := _torchs_threads()):
            openmp.GOMP_parallel(self._function, self._address, threads, 0)
        else:
            self._function(self._address)


tracer: ContextVar[Callable[[Launch, Sequence[Tensor], int], None]] = ContextVar("tracer")
"""Hears of each `run`, which none of torch's modes would."""


def run(kernel: Kernel, *tensors: Tensor, results: int = 1, **constants: Any) -> None:
    """Launch it once. It writes into no tensors but the first few, its `results`."""
    (launch := Launch(kernel, *tensors, **constants))()
    if hear := tracer.get(None):
        hear(launch, tensors, results)


@cache
def _torchs_threads() -> ctypes.CDLL | None:
    """Threads of our own would fight for the cores with these, which spin between operations."""
    library = ctypes.CDLL(torch._C.__file__)
    return library if hasattr(library, "GOMP_parallel") else None


@lru_cache(MOST_KEPT_KERNELS)
def _for_layouts(kernel: Kernel, target: Processor, *layouts: Layout, **constants: Any) -> Compiled:
    return compiled(_traced(kernel, target, layouts, constants), target)


def _traced(
    kernel: Kernel, target: Processor, layouts: tuple[Layout, ...], constants: dict[str, Any]
) -> ir.Module:
    """Each thread that calls it takes an equal stretch of the (i, j).

    torch divides its work in the same way, so a thread finds its operands in its own cache.
    """
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    (table,), dtype = function.args, layouts[0][0]
    program = Program(builder, ELEMENTS[dtype], target.lanes(dtype), target.registers)

    def cell(place: int) -> ir.Value:
        return builder.gep(table, [INT64(place)], source_etype=INT64)

    thread, threads = _thread_and_threads(builder)
    total = builder.load(cell(COUNT), typ=INT64)
    start, stop = (
        builder.udiv(builder.mul(total, share), threads)
        for share in (thread, builder.add(thread, INT64(1)))
    )
    for taken in program.steps(start, stop, 1):
        columns = builder.load(cell(COLUMNS), typ=INT64)
        i, j = builder.udiv(taken, columns), builder.urem(taken, columns)
        numbers = (builder.load(cell(place), typ=INT64) for place in count(len(HEADER)))
        operands = [Operand(*islice(numbers, len(Operand._fields))) for _ in layouts]
        kernel(program, *map(partial(_entry, program, i, j), operands, layouts), **constants)
    builder.ret_void()
    return module


def _thread_and_threads(builder: ir.IRBuilder) -> list[ir.Value]:
    if not (openmp := _torchs_threads()):
        return [INT64(0), INT64(1)]
    answers = []
    for name in ("omp_get_thread_num", "omp_get_num_threads"):
        binding.add_symbol(name, ctypes.cast(openmp[name], ctypes.c_void_p).value)
        asked = ir.Function(builder.module, ir.FunctionType(INT32, []), name)
        answers.append(builder.zext(builder.call(asked, []), INT64))
    return answers


def _entry(program: Program, i: ir.Value, j: ir.Value, operand: Operand, layout: Layout) -> Array:
    """`tensor[i, j]`."""
    builder, (dtype, shape, strides) = program.builder, layout
    offset = builder.add(
        builder.mul(builder.udiv(i, operand.rows_sharing), operand.row_stride),
        builder.mul(builder.udiv(j, operand.columns_sharing), operand.column_stride),
    )
    first, element = builder.inttoptr(operand.address, POINTER), ELEMENTS[dtype]
    return Array(
        program, builder.gep(first, [offset], source_etype=element), element, shape, strides
    )
