"""What the engine reports while it trains."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Points(NamedTuple):
    """A stretch of one series, in rising order of step."""

    step: NDArray[np.int64]
    value: NDArray[np.floating[Any]]
    """float32, or float64 for a test function."""


@dataclass(frozen=True)
class Outcome:
    state: Literal["succeeded", "diverged", "failed"]
    stop_reason: str
    error: str | None = None


@dataclass(frozen=True)
class RunProgress:
    """One run's totals so far, and its points since the previous report."""

    steps: int = 0
    skipped_steps: int = 0
    forward: int = 0
    backward: int = 0
    summary: dict[str, Any] = field(default_factory=dict)
    """The latest values, as strict JSON: None for what is not finite."""
    series: dict[str, Points] = field(default_factory=dict)
    outcome: Outcome | None = None
    """Set in a run's last report."""
    remarks: list[dict[str, str]] = field(default_factory=list)
    """The fields of each `Remark` so far."""
