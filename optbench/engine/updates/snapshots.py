"""Save and restore all that a foreign optimizer remembers.

`state_dict` is not enough: optimizers keep counters in attributes, wrap one another, and hang
tensors on their parameters. So all attributes are pickled. The objects that a fresh optimizer
already holds are *fixtures*: they are saved by position, and their attributes restored in place.
"""

import inspect
import io
import logging
import pickle
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from enum import Enum
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from optbench.plugins.importer import is_plugin_code

# Besides these, a snapshot may name only classes from a plugin or from its optimizers' libraries.
_PLAIN_DATA = {
    "builtins": {"bytearray", "complex", "dict", "float", "int", "list", "range", "set", "slice"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "numpy.random._mt19937": {"MT19937"},
    "numpy.random._pcg64": {"PCG64"},
    "numpy.random._pickle": {"__bit_generator_ctor", "__generator_ctor", "__randomstate_ctor"},
    "numpy.random.bit_generator": {"SeedSequence", "__pyx_unpickle_SeedSequence"},
    "random": {"Random"},
    "torch": {"Size", "device", *(n for n, x in vars(torch).items() if isinstance(x, torch.dtype))},
    "torch._C": {"Generator"},
    "types": {"SimpleNamespace"},
}
_LOCKS = type(threading.Lock()), type(threading.RLock())
_STATELESS = (type, ModuleType, Enum, partial, io.IOBase, logging.Logger, *_LOCKS)


class Snapshots:
    """Make this straight after the optimizers, so that every process finds the same fixtures."""

    def __init__(self, optimizers: Sequence[Optimizer], params: Sequence[Tensor]) -> None:
        self._device = params[0].device
        self._weights = params[0].untyped_storage().data_ptr()
        self._owners: list[Any] = [*params, *optimizers]
        self._fixtures = {id(owner): owner for owner in self._owners}
        for owner in self._owners:  # It grows as more are discovered.
            _pickled(vars(owner), self._discover)

    def save(self) -> dict[str, Any]:
        positions = {key: index for index, key in enumerate(self._fixtures)}
        tensors: dict[int, tuple[int, Tensor]] = {}

        def refer(value: Any) -> tuple[str, int] | None:
            if id(value) in positions:
                return "fixture", positions[id(value)]
            if isinstance(value, Tensor):
                index, _ = tensors.setdefault(id(value), (len(tensors), value))
                return "host" if value.is_cpu else "device", index
            return None

        attributes = _pickled([vars(owner) for owner in self._owners], refer)
        return {
            "attributes": torch.frombuffer(bytearray(attributes), dtype=torch.uint8),
            "tensors": deepcopy([tensor.detach() for _, tensor in tensors.values()]),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        fixtures, tensors = list(self._fixtures.values()), deepcopy(snapshot["tensors"])

        def resolve(reference: tuple[str, int]) -> Any:
            kind, index = reference
            if kind == "fixture":
                return fixtures[index]
            tensors[index] = tensors[index].to("cpu" if kind == "host" else self._device)
            return tensors[index]

        optimizers = [owner for owner in self._owners if isinstance(owner, Optimizer)]
        libraries = {_library(base) for each in optimizers for base in type(each).__mro__[:-1]}
        data = snapshot["attributes"].cpu().numpy().tobytes()
        saved = _unpickled(data, resolve, libraries - {"torch", *sys.stdlib_module_names})
        for owner, attributes in zip(self._owners, saved, strict=True):
            vars(owner).update(attributes)

    def _discover(self, value: Any) -> int | None:
        """Note the fixtures. Returning None has the pickler look inside `value`."""
        if id(value) in self._fixtures:
            return 0
        if isinstance(value, Tensor):
            if value.is_sparse or value.untyped_storage().data_ptr() != self._weights:
                return 0
        elif not (isinstance(value, _STATELESS) or inspect.isroutine(value)):
            is_data = isinstance(value, Collection) and not isinstance(value, torch.nn.Module)
            if is_data or type(value).__module__ in _PLAIN_DATA or not hasattr(value, "__dict__"):
                return None
            self._owners.append(value)
        self._fixtures[id(value)] = value
        return 0


def _library(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _pickled(value: Any, refer: Callable[[Any], Any]) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> Any:
            return refer(obj)

    Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def _unpickled(data: bytes, resolve: Callable[[Any], Any], libraries: set[str]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> Any:
            return resolve(pid)

        def find_class(self, module: str, name: str) -> Any:
            if name in _PLAIN_DATA.get(module, ()):
                return super().find_class(module, name)
            found = getattr(sys.modules.get(module), name, None)
            if isinstance(found, type) and (
                _library(found) in libraries or is_plugin_code(sys.modules.get(found.__module__))
            ):
                return found
            raise pickle.UnpicklingError(f"an optimizer's state may not hold {module}.{name}")

    return Unpickler(io.BytesIO(data)).load()
