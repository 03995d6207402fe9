"""What a run's optimizers seem to count on, and do not get. Each remark becomes a finding."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import cast

from torch import nn
from torch.optim import Optimizer

# Methods that only tell or check something, or that a loop has no reason to call.
_HARMLESS = re.compile(
    r"(_|get|is_|has_|validate|check|reset|load|save|state|print|log|extra_repr|to_|from_)"
    r"|(train|eval|step|zero_grad|add_param_group|to|cpu|cuda)$"
)


def probe_without_gradients(name: str) -> dict[str, str]:
    return {
        "code": "probe_without_gradients",
        "message": f"{name} seems to count on gradients from a closure that it calls under "
        "no_grad, where the closure computes the loss alone.",
        "mend": "Call the closure under `torch.enable_grad()` where it needs gradients.",
    }


def idle_optimizer(name: str) -> dict[str, str]:
    return {
        "code": "idle_optimizer",
        "message": f"{name} was given no parameters, so the entry's other optimizers did all "
        "of the training.",
        "mend": "Use a model that has parameters of its roles, or change the entry's `groups`.",
    }


def uncalled_methods(name: str, optimizer: Optimizer) -> Iterator[dict[str, str]]:
    for method in _unused_methods(cast(type, type(optimizer))):
        yield {
            "code": "uncalled_method",
            "message": f"{name} has a method {method}() that was never called.",
            "mend": "optbench calls only step(), train() and eval(). If training needs "
            f"{method}(), call it from step(); if not, begin its name with _.",
        }


@cache
def _unused_methods(cls: type) -> list[str]:
    """Its public methods that none of its own code names."""
    classes = [each for each in cls.__mro__ if each not in (Optimizer, nn.Module, object)]
    members = [(name, value) for each in classes for name, value in vars(each).items()]
    named = {used for _, value in members for used in _names_in(value)}
    public = {name for name, value in members if isinstance(value, FunctionType)}
    unused = public - named - {*dir(Optimizer), *dir(nn.Module)}
    return sorted(name for name in unused if not _HARMLESS.match(name))


def _names_in(value: object) -> Iterator[str]:
    function = getattr(value, "fget", None) or getattr(value, "__func__", value)
    code = inspect.unwrap(function).__code__ if isinstance(function, FunctionType) else value
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from [constant] if isinstance(constant, str) else _names_in(constant)
