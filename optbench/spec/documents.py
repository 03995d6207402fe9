"""JSON or YAML text to plain data, in bounded time."""

import json
import math
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import Node

from optbench.spec.axes.dialects import respelling
from optbench.spec.errors import SpecError, field_path

MAX_DEPTH = 16
# YAML is read a hundred times more slowly than JSON.
MAX_YAML_VALUES = 5_000
MAX_JSON_VALUES = 100_000

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep; flatten it"
_SLIPS = {
    rb"\A[^\n]*\Z": "if it was sent with curl -d, which drops line breaks, use --data-binary",
    rb"(?m)^```": "remove the ``` lines",
    rb"(^|\s)//": "a comment starts with #, not //",
    rb"\xc2\xa0": "replace its no-break spaces with plain ones",
    rb"(?m)^\t": "indent YAML with spaces, not tabs",
}
_MISPLACED = "expected <block end>", "mapping values are not", "expected '<document start>'"
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def read_document(content: bytes) -> Any:
    """Finite numbers, clean text, lists and mappings; anything else is a SpecError."""
    try:
        data = json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise SpecError("", _TOO_DEEP) from None
    except ValueError:
        data = _read_yaml(content)
    _check_plain(data)
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise SpecError("", f"the key {key[:80]!r} is given twice; keep one")
        mapping[key] = value
    return mapping


class _BoundedComposer(Composer):
    """Counts values as they would be once aliases are expanded, without expanding them."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Node:
        before = self._values
        node: Node = super().compose_node(parent, index)
        self._values += self._sizes.get(id(node), 1)
        self._sizes.setdefault(id(node), self._values - before)
        if self._values > MAX_YAML_VALUES:
            raise SpecError(
                "",
                f"more than {MAX_YAML_VALUES:,} values in YAML, aliases included; "
                "shorten it, or send valid JSON",
            )
        return node


class _Constructor(SafeConstructor):
    """Leaves dates as the text that was typed: they are names and tags here."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _read_yaml(content: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer, yaml.Constructor, yaml.max_depth = _BoundedComposer, _Constructor, MAX_DEPTH
    try:
        return yaml.load(content)
    except (MaxDepthExceededError, RecursionError):
        raise SpecError("", _TOO_DEEP) from None
    # ruamel lets the built-in errors of a bad tag, key or directive through.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        cause = " ".join(str(getattr(error, "problem", None) or error).split())[:200]
        hint = next((f"; {mend}" for sign, mend in _SLIPS.items() if re.search(sign, content)), "")
        if mark and not hint and _is_misindented(cause, mark):
            cause = (
                "its indent is wrong, or that of the line above; "
                "the items of one list or mapping must start in the same column"
            )
        raise SpecError("", f"not valid JSON or YAML{place}: {cause}{hint}") from None


def _is_misindented(cause: str, mark: Any) -> bool:
    """Whether the parser could not place the first key or dash of a line."""
    before = mark.buffer[mark.pointer - mark.column : mark.pointer]
    return cause.startswith(_MISPLACED) and re.fullmatch(r"[ -]*[\w.-]*", before) is not None


def _check_plain(data: Any) -> None:
    pending: list[tuple[tuple[str | int, ...], Any]] = [((), data)]
    for path, value in pending:
        if len(path) > MAX_DEPTH:
            raise SpecError(field_path(*path[:3]), _TOO_DEEP)
        if fault := _fault_in(value):
            raise SpecError(field_path(*path), fault)
        if isinstance(value, dict | list):
            if len(pending) + len(value) > MAX_JSON_VALUES:
                raise SpecError("", f"more than {MAX_JSON_VALUES:,} values; shorten it")
            children = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [((*path, key), child) for key, child in children]


def _fault_in(value: Any) -> str | None:
    match value:
        case float() if not math.isfinite(value):
            return "must be a finite number"
        case int() if abs(value) >= 2**63:
            return "is too large a whole number"
        case str() if _UNSTORABLE.search(value):
            return "holds NUL or half of a surrogate pair; remove it"
        case dict() if call := _split_call(value):
            return f"{call[:80]!r}: " + (respelling(call) or "its commas split it; quote it")
        case dict() if any(not isinstance(key, str) or _fault_in(key) for key in value):
            return "has a key that is not plain text"
        case None | int() | float() | str() | list() | dict():
            return None
    return "must be a number, text, a list or a mapping"


def _split_call(mapping: dict[Any, Any]) -> str | None:
    """Inside braces, YAML reads `lr: f(1, 2)` as the text `f(1` and an empty key `2)`."""
    pieces: list[str] = []
    for key, value in mapping.items():
        if value is None and pieces:
            pieces.append(str(key))
            if pieces[-1].endswith(")"):
                return ", ".join(pieces)
        else:
            pieces = [value] if isinstance(value, str) and "(" in value else []
    return None
