"""Save and restore all that a run's module and optimizers remember.

`state_dict` is not enough: they keep counters in attributes and closures, wrap one another, and
hang tensors on their parameters. So all attributes are pickled. The objects that a fresh run
already holds are *fixtures*: they are saved by position, and their attributes restored in place.
"""

import inspect
import io
import logging
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from enum import Enum
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import Dataset
from torch.utils.hooks import RemovableHandle

from optbench.plugins.importer import is_plugin_code

# Besides these, a snapshot may name only enums, and classes from a plugin or its run's libraries.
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
_STATELESS = (
    type,
    ModuleType,
    Enum,
    partial,
    io.IOBase,
    logging.Logger,
    weakref.ref,
    RemovableHandle,
    Dataset,
    *_LOCKS,
)
# A module's parts and hooks, which building it again restores.
_STRUCTURE = vars(nn.Module()).keys() - {"training", "_buffers"}


class Snapshots:
    """Make this before the run's first step, so that every process finds the same fixtures."""

    def __init__(
        self, model: nn.Module, optimizers: Sequence[Optimizer], device: torch.device
    ) -> None:
        self._device, self._params, self._weights = device, list[nn.Parameter](), set[int]()
        self._owners: list[Any] = []
        self._fixtures: dict[int, Any] = {}
        self._add_module(model)
        self._add_owners(optimizers)
        self._obstacle: Exception | None = None
        try:
            for owner in self._owners:  # It grows as more are discovered.
                _pickled(_attributes(owner), self._discover)
        except Exception as error:  # It matters only if the run is ever saved.
            self._obstacle = error

    def save(self) -> dict[str, Any]:
        if self._obstacle:
            raise self._obstacle
        positions = {key: index for index, key in enumerate(self._fixtures)}
        tensors: dict[int, tuple[int, Tensor]] = {}

        def refer(value: Any) -> tuple[str, int] | None:
            if id(value) in positions:
                return "fixture", positions[id(value)]
            if type(value) is int and value in positions:  # as in `self.sums[id(p)]`
                return "id", positions[value]
            if isinstance(value, Tensor):
                index, _ = tensors.setdefault(id(value), (len(tensors), value))
                return "host" if value.is_cpu else "device", index
            return None

        attributes = _pickled([*map(_attributes, self._owners)], refer)
        return {
            "attributes": torch.frombuffer(bytearray(attributes), dtype=torch.uint8),
            "tensors": _host_copies([tensor for _, tensor in tensors.values()]),
            "parameters": [p.detach().to("cpu", copy=True) for p in self._params],
            "trained": [p.requires_grad for p in self._params],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        fixtures, tensors = list(self._fixtures.values()), deepcopy(snapshot["tensors"])

        def resolve(reference: tuple[str, int]) -> Any:
            kind, index = reference
            if kind in ("fixture", "id"):
                return fixtures[index] if kind == "fixture" else id(fixtures[index])
            tensors[index] = tensors[index].to("cpu" if kind == "host" else self._device)
            return tensors[index]

        makers = [owner for owner in self._owners if isinstance(owner, Optimizer | nn.Module)]
        libraries = {_library(base) for each in makers for base in type(each).__mro__[:-1]}
        data = snapshot["attributes"].cpu().numpy().tobytes()
        saved = _unpickled(data, resolve, libraries - {"torch", *sys.stdlib_module_names})
        for owner, attributes in zip(self._owners, saved, strict=True):
            if isinstance(owner, CellType):
                owner.cell_contents = attributes["contents"]
            else:
                vars(owner).update(attributes)
        each = zip(self._params, snapshot["parameters"], snapshot["trained"], strict=True)
        for p, values, is_trained in each:
            p.detach().copy_(values)
            p.requires_grad_(is_trained)

    def _add_module(self, module: nn.Module) -> None:
        """The model, or another that the run holds, such as an average of it."""
        params = [p for p in module.parameters() if id(p) not in self._fixtures]
        self._params += params
        self._weights |= {p.untyped_storage().data_ptr() for p in params}
        self._add_owners([*params, *module.modules()])

    def _add_owners(self, owners: Sequence[Any]) -> None:
        new = {id(owner): owner for owner in owners if id(owner) not in self._fixtures}
        self._owners += new.values()
        self._fixtures |= new

    def _discover(self, value: Any) -> int | None:
        """Note the fixtures. Returning None has the pickler look inside `value`."""
        if id(value) in self._fixtures:
            return 0
        if isinstance(value, Tensor):
            if value.is_sparse or value.untyped_storage().data_ptr() not in self._weights:
                return 0
        elif isinstance(value, FunctionType):
            if is_plugin_code(sys.modules.get(value.__module__)):
                self._owners += value.__closure__ or ()
        elif isinstance(value, nn.Module):
            self._add_module(value)
        elif not (isinstance(value, _STATELESS) or inspect.isroutine(value)):
            is_data = isinstance(value, Collection) or type(value).__module__ in _PLAIN_DATA
            if is_data or not hasattr(value, "__dict__"):
                return None
            self._owners.append(value)
        self._fixtures[id(value)] = value
        return 0


def _attributes(owner: Any) -> dict[str, Any]:
    if isinstance(owner, CellType):
        return {"contents": owner.cell_contents}
    if isinstance(owner, nn.Module):
        return {name: value for name, value in vars(owner).items() if name not in _STRUCTURE}
    return dict(vars(owner))


def _host_copies(tensors: list[Tensor]) -> list[Tensor]:
    """Views of one tensor stay so on a CPU."""
    plain = [tensor.detach().as_subclass(Tensor) for tensor in tensors]
    return deepcopy([tensor.cpu() for tensor in plain])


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
                _library(found) in libraries
                or is_plugin_code(sys.modules.get(found.__module__))
                or issubclass(found, Enum)
            ):
                return found
            raise pickle.UnpicklingError(f"a run's state may not hold {module}.{name}")

    return Unpickler(io.BytesIO(data)).load()
