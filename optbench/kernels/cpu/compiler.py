"""From LLVM's code to this processor's, which is kept on disk for the next process."""

import ctypes
import platform
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir

_folder: Path | None = None


class Compiled(NamedTuple):
    function: Any
    engine: binding.ExecutionEngine
    """It owns the function's code."""


class Processor(NamedTuple):
    name: str
    features: str
    vector_bytes: int
    registers: int

    def lanes(self, dtype: torch.dtype) -> int:
        return self.vector_bytes // dtype.itemsize


@cache
def processor() -> Processor:
    """With the vectors that torch uses, so that `ATEN_CPU_CAPABILITY=avx2` holds both to AVX2."""
    name, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    match torch.backends.cpu.get_cpu_capability():
        case "AVX512":
            return Processor(name, features, vector_bytes=64, registers=32)
        case "AVX2":
            return Processor(name, f"{features},-avx512f", vector_bytes=32, registers=16)
    if platform.machine() == "x86_64":
        return Processor(name, f"{features},-avx", vector_bytes=16, registers=16)
    return Processor(name, features, vector_bytes=16, registers=32)


def lanes(dtype: torch.dtype) -> int:
    return processor().lanes(dtype)


def keep_kernels_in(folder: Path | None) -> None:
    """A model has dozens, which together take half a second to compile."""
    global _folder
    _folder = folder


def compiled(source: ir.Module, target: Processor) -> Compiled:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        target.name, target.features, jit=True
    )
    text = str(source)
    name = sha256(repr((text, target, machine.triple, binding.llvm_version_info)).encode())
    path = _folder and _folder / name.hexdigest()
    if not (code := path and _read(path)):
        code = _machine_code(text, machine)
        if path:
            _write(path, code)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address("kernel")
    return Compiled(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address), engine)


def _machine_code(text: str, machine: binding.TargetMachine) -> bytes:
    module, passes = binding.parse_assembly(text), binding.create_new_module_pass_manager()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes.add_sroa_pass()  # which turns local arrays into registers
    tuning = binding.create_pipeline_tuning_options()
    passes.run(module, binding.create_pass_builder(machine, tuning))
    code: bytes = machine.emit_object(module)
    return code


def _read(path: Path) -> bytes | None:
    """A file ends with its own digest, so one that was cut off is never run."""
    with suppress(OSError):
        content, size = path.read_bytes(), sha256().digest_size
        if sha256(code := content[:-size]).digest() == content[-size:]:
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(code + sha256(code).digest())
