"""The process and the device that train: how to prepare them, and how to describe them."""

import ctypes
import gc
import os
import platform
import re
import sys
from collections.abc import Collection
from functools import cache
from importlib import metadata
from pathlib import Path

import llvmlite
import torch
from pydantic import JsonValue

from optbench.spec.catalog.optimizers import OPTIMIZERS

LEAST_FREE_SHARE = 0.1
KEPT_FREE_BYTES = 2**27

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def prepare_process() -> None:
    """Call once, before any tensor work: later threads inherit the treatment of denormals."""
    if libc := _glibc():
        # By default each large tensor is mapped anew, and pays a page fault for every 4 KiB.
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
    make_products_repeatable()
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    gc.freeze()  # so that the collection before each stack need not visit all of torch
    gc.enable()


def release_host_memory() -> None:
    """A finished stack lives on in reference cycles, with its tensors and graphs."""
    gc.collect()
    if "torch._dynamo" in sys.modules:
        _freeze_again()
    if libc := _glibc():
        libc.malloc_trim(KEPT_FREE_BYTES)


@cache
def _freeze_again() -> None:
    """A plugin's optimizer imports torch's compiler, which would add 0.1 s to each collection."""
    gc.freeze()


def clear(device: torch.device) -> None:
    """Before a new stack."""
    release_host_memory()
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def make_products_repeatable() -> None:
    """Otherwise MKL rounds by its operands' alignment, and a run's bits depend on its row."""
    os.environ.setdefault("MKL_CBWR", "AUTO")


def environment(device: str) -> dict[str, JsonValue]:
    described: dict[str, JsonValue] = {
        "device": torch.device(device).type,
        "hardware": hardware_of(device),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }
    if described["device"] == "cuda":
        described |= {
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version(),
            # These reflect `allow_tf32` too, whereas reading that raises once these have been set.
            "tf32_convolutions": torch.backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
            "tf32_matrix_products": torch.backends.cuda.matmul.fp32_precision == "tf32",
        }
    else:
        described["llvmlite"] = llvmlite.__version__
    return described | _optimizer_libraries()


def probe_gpus(wanted: Collection[str]) -> dict[str, dict[str, str]]:
    """The `uuid` of each wanted GPU that can run a kernel, and the `fault` of each other one.

    torch counts whatever the driver lists, also where the driver or the chip is too old for it.
    """
    if not torch.backends.cuda.is_built():
        return {"cuda": {"fault": f"torch {torch.__version__} was built without GPU support"}}
    devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return {each: _probe(each) for each in devices if "cuda" in wanted or each in wanted}


def _probe(device: str) -> dict[str, str]:
    try:
        uuid = str(torch.cuda.get_device_properties(device).uuid)
        try:
            torch.ones(1, device=device).add_(1).item()
        except RuntimeError as error:
            if not is_out_of_memory(error):  # a full GPU is an obstacle, which passes
                raise
    except Exception as error:  # torch has four kinds for a device that will not start
        return {"fault": str(error).strip().partition("\n")[0]}
    return {"uuid": uuid}


def device_obstacle(device: str) -> str | None:
    """Why the device should be given no work for now."""
    if torch.device(device).type != "cuda":
        return None
    try:
        free, total = torch.cuda.mem_get_info(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return f"another program has filled {device}: there is no room even to start on it"
    free += torch.cuda.memory_reserved(device)
    if free >= LEAST_FREE_SHARE * total:
        return None
    return (
        f"another program has filled {device}: {free / 2**30:.1f} of {total / 2**30:.0f} GiB free"
    )


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    signs = r"can't allocate memory|out of memory|bad_alloc|_STATUS_ALLOC_FAILED"
    return isinstance(error, RuntimeError) and re.search(signs, str(error)) is not None


@cache
def hardware_of(device: str) -> str:
    if torch.device(device).type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def _optimizer_libraries() -> dict[str, str]:
    """The versions of those that are installed."""
    modules = {str(info.library_class).partition(".")[0] for info in OPTIMIZERS.values()}
    return {
        module: found.version
        for module in sorted(modules - {"torch", "None"})
        for found in metadata.distributions(name=module)
    }
