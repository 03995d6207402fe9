"""A factory's signature as a JSON Schema, and a call to it from JSON values."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from inspect import Parameter
from typing import Any, Self

from torch import nn
from torch.optim import Optimizer

_TYPES_OF_DEFAULTS: dict[type, str] = {
    bool: "boolean",
    int: "number",  # `weight_decay=0` does not mean that it is whole
    float: "number",
    str: "string",
    tuple: "array",
    list: "array",
}
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Signature:
    """The options of a factory whose first argument is ours to give: parameters, or a shape."""

    factory: Callable[..., Any]
    options: dict[str, Parameter]
    takes_others: bool

    @classmethod
    def of(cls, factory: Callable[..., Any]) -> Self:
        """`**kwargs` are followed into the parent classes that they are passed on to."""
        options: dict[str, Parameter] = {}
        for parameters in _parameter_lists(factory):
            named = (
                parameters[1:]
                if parameters and parameters[0].kind != Parameter.KEYWORD_ONLY
                else parameters
            )
            for each in named:
                if each.kind in _NAMED and not each.name.startswith("_"):
                    options.setdefault(each.name, each)
            if not any(each.kind == Parameter.VAR_KEYWORD for each in parameters):
                return cls(factory, options, takes_others=False)
        return cls(factory, options, takes_others=True)

    def schema(self) -> dict[str, Any]:
        own = inspect.signature(self.factory).parameters
        required = [
            name for name, p in self.options.items() if p.default is p.empty and name in own
        ]
        return {
            "type": "object",
            "properties": {name: _schema(each) for name, each in self.options.items()},
            "required": required,
            "additionalProperties": self.takes_others,
        }

    def __call__(self, first: Any, /, **values: Any) -> Any:
        """Defaults are left to the factory, which alone knows those that JSON cannot hold."""
        arguments = {}
        for name, value in values.items():
            if (parameter := self.options.get(name)) is None:
                arguments[name] = value
            elif value != _schema(parameter).get("default"):
                arguments[name] = _like(parameter, value)
        return self.factory(first, **arguments)


def _parameter_lists(factory: Callable[..., Any]) -> list[list[Parameter]]:
    if not isinstance(factory, type):
        return [list(inspect.signature(factory).parameters.values())]
    classes = [
        each
        for each in factory.__mro__
        if "__init__" in vars(each) and each not in (Optimizer, nn.Module, object)
    ]
    signatures = [inspect.signature(vars(each)["__init__"]) for each in classes]
    return [list(signature.parameters.values())[1:] for signature in signatures] or [[]]


def _schema(parameter: Parameter) -> Mapping[str, Any]:
    default = parameter.default.value if isinstance(parameter.default, Enum) else parameter.default
    annotation = _annotation(parameter)
    kind = _TYPES_OF_DEFAULTS.get(type(default))
    if kind is None and annotation.startswith(("tuple", "list", "sequence")):
        kind = "array"
    elif kind in (None, "number") and annotation in ("int", "float"):
        kind = "integer" if annotation == "int" and not isinstance(default, float) else "number"
    elif kind != "array" and ("|" in annotation or "union[" in annotation):
        kind = None
    schema: dict[str, Any] = {"type": kind} if kind else {}
    try:
        return schema | {"default": json.loads(json.dumps(default, allow_nan=False))}
    except (TypeError, ValueError):
        return schema


def _annotation(parameter: Parameter) -> str:
    """As lower-case text without None, since an annotation may be a string that cannot be run."""
    annotation = parameter.annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    for noise in ("typing.", "collections.abc.", " | None", " | torch.Tensor", " | Tensor"):
        text = text.replace(noise, "")
    return (text[len("Optional[") : -1] if text.startswith("Optional[") else text).lower()


def _like(parameter: Parameter, value: Any) -> Any:
    """Undo what JSON did to tuples, whole numbers and enums."""
    default = parameter.default
    if isinstance(default, Enum):
        return type(default)(value)
    if isinstance(value, list) and (
        isinstance(default, tuple) or _annotation(parameter).startswith("tuple")
    ):
        return tuple(value)
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and type(default) is int else value
