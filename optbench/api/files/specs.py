"""A spec as a person would write it."""

import io
from typing import Any

from ruamel.yaml import YAML

from optbench.spec.documents import read_document

_OLD = """\
# This job is older than 0.3.0, so its defaults are written in.
# Remove a value to have `tune` search it.
"""


def to_yaml(spec: dict[str, Any]) -> str:
    """Of a spec with every default filled in."""
    given = {key: value for key, value in spec.items() if value is not None}
    given["optimizers"] = [{"name": None, "label": None} | entry for entry in spec["optimizers"]]
    return plain_yaml(given)


def as_written(text: str | None, filled: dict[str, Any]) -> str:
    """What to edit. No label or default may be written in: it would outlast a change of name."""
    if text is None:
        return _OLD + plain_yaml(_without_usual_labels(filled))
    is_from_a_program = "\n" not in text.strip()
    return plain_yaml(read_document(text.encode())) if is_from_a_program else text


def _without_usual_labels(spec: dict[str, Any]) -> dict[str, Any]:
    """A baseline still finds its entry, whose label is then its name."""

    def bare(part: dict[str, Any], usual: Any) -> dict[str, Any]:
        is_usual = part["label"] == usual or part["label"].startswith(f"{usual} on ")
        return {key: value for key, value in part.items() if key != "label" or not is_usual}

    workloads = spec["workload"] if isinstance(spec["workload"], list) else [spec["workload"]]
    return {key: value for key, value in spec.items() if value is not None} | {
        "workload": [
            bare(each, (each.get("model") or each["function"])["name"]) for each in workloads
        ],
        "optimizers": [bare(each, each["name"]) for each in spec["optimizers"]],
    }


def plain_yaml(document: dict[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.width = None, 96
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()
