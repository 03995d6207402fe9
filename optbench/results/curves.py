"""A job's curves over seeds, and how to ask for them."""

from typing import Annotated, Literal

from pydantic import Field

from optbench.results.comparison import Result
from optbench.spec.fields import Strict, Text
from optbench.spec.plan import Phase

XAxis = Literal["steps", "epochs", "tokens", "passes", "seconds"]


class CurveQuery(Strict):
    series: Text = "train_loss"
    """Such as `train_loss`, `val_accuracy`, `lr` or `lr/<layer>`."""
    x: XAxis = "steps"
    """`passes` are forward and backward; `seconds` needs a `target` or `speedup` to time them."""
    workload: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Only the workload at this place, counted from 0."""
    label: Text | None = None
    """Only this entry."""
    metric: Text | None = None
    """What a grid's best is chosen for, in place of the job's own metric."""
    configs: Literal["all", "best", "tried"] = "all"
    """Every configuration, or each entry's best. `tried` adds those that a search left behind."""
    x_min: float | None = None
    """With `x_max`: only the points between them, and the nearest on either side."""
    x_max: float | None = None
    max_points: Annotated[int, Field(ge=2, le=100_000)] = 500
    """The most points in one curve."""


class Divergence(Result):
    seed: int
    run_id: str
    x: float


class Curve(Result):
    """One configuration on one workload. The lists from `x` to `count` have one item a point."""

    workload_index: int
    label: str
    config: str
    phase: Phase
    best: bool
    """It is its entry's best configuration so far."""
    seeds: list[int]
    run_ids: list[str]
    x: list[float]
    mean: list[float | None]
    """Null from the first divergence on."""
    low: list[float | None]
    """The least finite value of any seed."""
    high: list[float | None]
    count: list[int]
    """How many seeds have got this far."""
    diverged: list[Divergence]
    downsampled: bool
    points: int = 0
    """How many there were before thinning."""


class Curves(Result):
    series: str
    x: XAxis
    curves: list[Curve]
