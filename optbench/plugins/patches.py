"""Plugins' code that has been put into torch itself, where it reaches other plugins' runs."""

import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from optbench.plugins.importer import is_plugin_code, is_plugin_function

PATCHABLE = ("torch", "numpy", "optbench")


def is_patched() -> bool:
    modules = (x for name, x in [*sys.modules.items()] if name.partition(".")[0] in PATCHABLE)
    return any(_is_a_plugins(value) for module in modules for value in _members(module))


def _members(module: ModuleType) -> Iterator[Any]:
    """With the methods of its classes, and the hooks that hold for every module."""
    for name, value in [*getattr(module, "__dict__", {}).items()]:
        yield value
        if issubclass(type(value), type):
            yield from vars(value).values()
        elif name.endswith("_hooks") and isinstance(value, dict):
            yield from value.values()


def _is_a_plugins(value: Any) -> bool:
    """By `type`, because `isinstance` would wake torch's lazy and deprecated objects."""
    if type(value) is FunctionType:
        return is_plugin_function(value)
    return issubclass(type(value), type) and is_plugin_code(sys.modules.get(value.__module__))
