"""Compile a CPU kernel for the shapes at hand, and run it on torch's threads."""

import ctypes
import platform
from array import array
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir
from torch import Tensor

from optbench.models.kernels.cpu.vectors import INT64, MASK, POINTER, Array, Program

Kernel = Callable[..., None]
Layout = tuple[torch.dtype, tuple[int, ...], tuple[int, ...]]

ELEMENTS = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType(), torch.int16: MASK}
MOST_KEPT_KERNELS = 256


class Processor(NamedTuple):
    name: str
    features: str
    vector_bytes: int
    registers: int


@cache
def processor() -> Processor:
    features = binding.get_host_cpu_features()
    names = binding.get_host_cpu_name(), features.flatten()
    if features.get("avx512f"):
        return Processor(*names, vector_bytes=64, registers=32)
    registers = 16 if platform.machine() == "x86_64" else 32
    return Processor(*names, vector_bytes=32 if features.get("avx2") else 16, registers=registers)


def lanes(dtype: torch.dtype) -> int:
    return processor().vector_bytes // dtype.itemsize


class Launch:
    """Calls `kernel(program, *(tensor[i, j] for each tensor), **constants)` for every i and j.

    The first tensor gives their ranges. Where another is shorter, neighbours share its entries.
    The kernel is compiled for all but these two dimensions.
    """

    def __init__(self, kernel: Kernel, *tensors: Tensor, **constants: Any) -> None:
        rows, columns = tensors[0].shape[:2]
        table, layouts = array("q", (0, rows * columns, columns)), []
        for tensor in tensors:
            shape, strides = tensor.shape, tensor.stride()
            assert rows % shape[0] == columns % shape[1] == 0
            table.extend((tensor.data_ptr(), rows // shape[0], columns // shape[1], *strides[:2]))
            layouts.append((tensor.dtype, shape[2:], strides[2:]))
        self._function, engine = _compiled(kernel, processor(), *layouts, **constants)
        self._table, self._address = table, ctypes.c_void_p(table.buffer_info()[0])
        self._kept_alive = tensors, engine

    def __call__(self) -> None:
        self._table[0], threads = 0, torch.get_num_threads()
        if threads > 1 and self._table[1] > 1 and (on_each_thread := _torchs_threads()):
            on_each_thread(self._function, self._address, threads, 0)
        else:
            self._function(self._address)


@cache
def _torchs_threads() -> Any:
    """Threads of our own would fight for the cores with these, which spin between operations."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@lru_cache(MOST_KEPT_KERNELS)
def _compiled(
    kernel: Kernel, target: Processor, *layouts: Layout, **constants: Any
) -> tuple[Any, binding.ExecutionEngine]:
    """The function, and what owns its code."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        target.name, target.features, jit=True
    )
    module = binding.parse_assembly(str(_traced(kernel, target, layouts, constants)))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # which turns local arrays into registers
    tuning = binding.create_pipeline_tuning_options()
    passes.run(module, binding.create_pass_builder(machine, tuning))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("kernel")), engine


def _traced(
    kernel: Kernel, target: Processor, layouts: tuple[Layout, ...], constants: dict[str, Any]
) -> ir.Module:
    """A function of a launch's table. Each thread takes the next (i, j) until none is left."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), "kernel")
    entry, take, work, end = (function.append_basic_block() for _ in range(4))
    builder, (table,), dtype = ir.IRBuilder(entry), function.args, layouts[0][0]
    count, columns, *operands = (
        builder.load(builder.gep(table, [INT64(place)], source_etype=INT64), typ=INT64)
        for place in range(1, 3 + 5 * len(layouts))
    )
    builder.branch(take)
    builder.position_at_end(take)
    taken = builder.atomic_rmw("add", table, INT64(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", taken, count), work, end)
    builder.position_at_end(work)
    i, j = builder.udiv(taken, columns), builder.urem(taken, columns)
    width = target.vector_bytes // dtype.itemsize
    program, arrays = Program(builder, ELEMENTS[dtype], width, target.registers), []
    for place, (kind, shape, strides) in enumerate(layouts):
        address, i_share, j_share, i_stride, j_stride = operands[5 * place : 5 * place + 5]
        offset = builder.add(
            builder.mul(builder.udiv(i, i_share), i_stride),
            builder.mul(builder.udiv(j, j_share), j_stride),
        )
        start = builder.gep(builder.inttoptr(address, POINTER), [offset], False, "", ELEMENTS[kind])
        arrays.append(Array(program, start, ELEMENTS[kind], shape, strides))
    kernel(program, *arrays, **constants)
    builder.branch(take)
    builder.position_at_end(end)
    builder.ret_void()
    return module
