"""Grid axes: a list is one, unless its field is itself a list; `{values: [...]}` always is."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from optbench.spec.axes.spaces import Choice, LogUniform, Space, Uniform
from optbench.spec.errors import SpecError, field_path, within

RANGES: dict[str, type[Uniform | LogUniform]] = {"uniform": Uniform, "log_uniform": LogUniform}


class Point(NamedTuple):
    """One point of a grid."""

    value: Any
    varied: dict[str, Any]
    """What each axis took here, by dotted field name."""


def is_range(node: Any) -> bool:
    return isinstance(node, dict) and len(node) == 1 and next(iter(node)) in RANGES


class Grid(NamedTuple):
    """A part of a spec, with axes anywhere in it."""

    node: Any
    list_fields: Collection[str]
    path: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        if options := self._options():
            return sum(option.size for option in options)
        return math.prod(field.size for field in self._children().values())

    def points(self) -> Iterator[Point]:
        if options := self._options():
            for option in options:
                for value, varied in option.points():
                    yield Point(value, {".".join(self.path): value} if len(options) > 1 else varied)
        elif fields := self._children():
            for parts in itertools.product(*(field.points() for field in fields.values())):
                value = {key: part.value for key, part in zip(fields, parts, strict=True)}
                yield Point(
                    value, {key: each for part in parts for key, each in part.varied.items()}
                )
        elif is_range(self.node):
            raise self._refuse("a range needs tuning: add `tune: {budget: 16}`, or list the values")
        else:
            yield Point(self.node, {})

    def space(self) -> Space:
        """The same axes as tuning reads them: a list is a choice, and ranges are allowed."""
        name = ".".join(self.path)
        if is_range(self.node):
            with within(*self.path):
                return {name: RANGES[next(iter(self.node))].model_validate(self.node)}
        if options := self._options():
            if any(option.space() for option in options):
                raise self._refuse("a choice cannot hold a range or a list; use separate entries")
            return {name: Choice(values=[option.node for option in options])}
        parts = [*self._children().values(), *self._ranges_in_list()]
        return {key: axis for part in parts for key, axis in part.space().items()}

    def _ranges_in_list(self) -> list["Grid"]:
        """`betas: [{uniform: [0.8, 0.95]}, 0.999]` has the axis `betas.0`."""
        items = enumerate(self.node) if isinstance(self.node, list) else ()
        return [
            Grid(item, self.list_fields, (*self.path, str(index)))
            for index, item in items
            if is_range(item)
        ]

    def _options(self) -> list["Grid"]:
        node = self.node
        if isinstance(node, dict) and node.keys() == {"values"}:
            values = node["values"]
        elif isinstance(node, list) and (
            self.path[-1] not in self.list_fields or any(isinstance(each, list) for each in node)
        ):
            values = node
        else:
            return []
        if not isinstance(values, list) or not values:
            raise self._refuse("an axis needs a list of at least one value")
        return [self._replace(node=value) for value in values]

    def _children(self) -> dict[str, "Grid"]:
        if not isinstance(self.node, dict) or is_range(self.node):
            return {}
        return {
            key: Grid(node, self.list_fields, (*self.path, key)) for key, node in self.node.items()
        }

    def _refuse(self, message: str) -> SpecError:
        return SpecError(field_path(*self.path), message)


def assign(node: Any, values: dict[str, Any]) -> Any:
    """A copy of `node` with the dotted fields of `values` set."""
    node = node.copy()
    for name, value in values.items():
        key, _, rest = name.partition(".")
        if isinstance(node, list):
            node[int(key)] = value
        else:
            node[key] = assign(node[key], {rest: value}) if rest and key in node else value
    return node


def describe(name: str, values: dict[str, Any]) -> str:
    """`adam lr=0.001 betas=[0.9,0.99]`."""
    return " ".join([name, *(f"{key}={_shown(value)}" for key, value in values.items())])


def _shown(value: Any) -> str:
    match value:
        case bool() | None:
            return str(value).lower()
        case float():
            return repr(value).removesuffix(".0")
        case list():
            return f"[{','.join(map(_shown, value))}]"
        case dict():
            options = [f"{key}={_shown(each)}" for key, each in value.items() if key != "name"]
            return f"{value.get('name', '')}({','.join(options)})"
    return str(value)
