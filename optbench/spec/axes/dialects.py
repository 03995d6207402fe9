"""Ranges as W&B, Hydra, Optuna and Ray write them, so that a refusal can give our spelling."""

import math
import re
from typing import Any

_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_RANGE_CALL = re.compile(r"(?:interval|range|uniform|int|float|distribution)\s*\(", re.I)
_CHOICE_CALL = re.compile(r"(?:choice|categorical\w*|grid_search)\s*\(|^[-+\d.e ]+,.*\d$", re.I)
_LOGARITHMIC = re.compile(r"log(?!\w*['\"]?\s*[=:]\s*false)", re.I)
_ENDS = [("min", "max"), ("low", "high"), ("lower", "upper")]


def respelling(pasted: Any) -> str | None:
    """What to write in the place of another tool's range or choice; None for anything else."""
    ours = _of_mapping(pasted) if isinstance(pasted, dict) else _of_call(str(pasted)[:200])
    return ours and f"this is another tool's spelling; write {ours}"


def _of_mapping(pasted: dict[str, Any]) -> str | None:
    match pasted:
        case {"attributes": dict(inner)}:
            return _of_mapping(inner)
        case {"values": _} | {"choices": _} | {"value": _}:
            return "just the value, or a list of values"
    for names in _ENDS:
        ends = [_NUMBER.fullmatch(str(pasted.get(name))) for name in names]
        if ends[0] and ends[1]:
            low, high = float(ends[0][0]), float(ends[1][0])
            # W&B's plain log_uniform takes the logarithms of its ends.
            if pasted.get("distribution") in ("log_uniform", "q_log_uniform") and high < 700:
                low, high = math.exp(low), math.exp(high)
            return _range(low, high, str(pasted))
    return None


def _of_call(pasted: str) -> str | None:
    numbers = _NUMBER.findall(pasted)
    if numbers and _CHOICE_CALL.search(pasted) and not re.fullmatch(r"\d+,\d+", pasted):
        return f"[{', '.join(numbers)}]"
    if len(numbers) >= 2 and _RANGE_CALL.search(pasted):
        low, high = sorted(map(float, numbers[:2]))
        return _range(low, high, pasted)
    return None


def _range(low: float, high: float, pasted: str) -> str:
    kind = "log_uniform" if _LOGARITHMIC.search(pasted) else "uniform"
    return f"{{{kind}: [{low:g}, {high:g}]}}, with `tune: {{budget: 16}}`"
