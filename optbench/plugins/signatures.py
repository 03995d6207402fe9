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

from optbench.registration import Kind

_TYPES_OF_DEFAULTS: dict[type, str] = {
    bool: "boolean",
    int: "number",  # `weight_decay=0` does not mean that it is whole
    float: "number",
    str: "string",
    tuple: "array",
    list: "array",
}
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
# The names by which an optimizer asks for something, and what it then gets.
_SUPPLIED = {
    "params": "params",
    "model": "model",
    "named_parameters": "named_parameters",
    "named_params": "named_parameters",
    "context": "context",
}


@dataclass(frozen=True)
class Signature:
    """A factory's options, apart from the arguments that are ours to give."""

    factory: Callable[..., Any]
    options: dict[str, Parameter]
    takes_others: bool
    asks_for: dict[str, str]
    """What we give, by the argument's name. The first is given by its place."""

    @classmethod
    def of(cls, factory: Callable[..., Any], kind: Kind = "optimizer") -> Self:
        """`**kwargs` are followed into the parent classes that they are passed on to."""
        options: dict[str, Parameter] = {}
        asks_for: dict[str, str] = {}
        for parameters in _parameter_lists(factory):
            is_by_place = parameters and parameters[0].kind != Parameter.KEYWORD_ONLY
            is_ours = is_by_place and kind != "problem"
            if not asks_for and kind != "problem":
                first = parameters[0].name if parameters else ""
                asks_for[first] = _SUPPLIED.get(first, "params") if kind == "optimizer" else "data"
            for each in parameters[1:] if is_ours else parameters:
                if kind == "optimizer" and each.name in _SUPPLIED and _has_no_value(each):
                    asks_for.setdefault(each.name, _SUPPLIED[each.name])
                elif each.kind in _NAMED and not each.name.startswith("_"):
                    options.setdefault(each.name, each)
            if not any(each.kind == Parameter.VAR_KEYWORD for each in parameters):
                return cls(factory, options, False, asks_for)
        return cls(factory, options, True, asks_for)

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

    def __call__(self, /, *supplied: Any, **values: Any) -> Any:
        """Defaults are left to the factory, which alone knows those that JSON cannot hold."""
        arguments = dict(zip([*self.asks_for][1:], supplied[1:], strict=True))
        for name, value in values.items():
            if (parameter := self.options.get(name)) is None:
                arguments[name] = value
            elif value != _schema(parameter).get("default"):
                arguments[name] = _like(parameter, value)
        return self.factory(*supplied[:1], **arguments)


def _has_no_value(parameter: Parameter) -> bool:
    """`context=128` is a hyperparameter like any other."""
    return parameter.default is parameter.empty or parameter.default is None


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
