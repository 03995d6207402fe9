"""The line of a spec on which a fault lies."""

import re
from collections.abc import Sequence

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from optbench.spec.documents import MAX_DEPTH
from optbench.spec.errors import Fault

# Past this a spec was written by a program, and reading it as YAML would take seconds.
MOST_BYTES = 50_000

_STATED = re.compile(r"^not valid JSON or YAML at line ([0-9]+)")


def with_lines(text: bytes, faults: Sequence[Fault]) -> list[tuple[Fault, int | None]]:
    """Counted from 1. A field that is missing lies where its parent begins."""
    if stated := _STATED.match(faults[0].message):
        return [(faults[0], min(int(stated[1]), text.rstrip().count(b"\n") + 1))]
    root = _nodes(text) if any(fault.field for fault in faults) else None
    return [(fault, _line(root, fault.field)) for fault in faults]


def _nodes(text: bytes) -> Node | None:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = 2 * MAX_DEPTH
    try:
        return yaml.compose(text) if len(text) <= MOST_BYTES else None
    except YAMLError:  # JSON that is indented with tabs, for one
        return None


def _line(node: Node | None, field: str) -> int | None:
    line = None
    for index, key in re.findall(r"\[([0-9]+)\]|([^.\[]+)", field):
        steps: list[tuple[Node, Node]] = []
        if isinstance(node, MappingNode):
            steps = [pair for pair in node.value if pair[0].value == key]
        elif isinstance(node, SequenceNode) and index:
            steps = [(item, item) for item in node.value[int(index) :]]
        if not steps:
            break
        named, node = steps[0]
        line = named.start_mark.line + 1
    return line
