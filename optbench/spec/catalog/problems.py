"""A plugin's problem, as far as a spec needs to know it."""

from dataclasses import dataclass

from optbench.spec.fields import Count, Strict, Whole
from optbench.spec.metrics import Metric


class ProblemOutline(Strict):
    """What a problem turned out to hold, when it was made with its default options."""

    train_size: Count
    validation_size: Whole
    test_size: Whole
    metrics: list[Metric]


@dataclass(frozen=True)
class ProblemInfo:
    name: str
    summary: str
    options: type[Strict]
    outline: ProblemOutline
    source: str
    batch_size: int = 64
    """The default."""
    epochs: int = 10
    """The default budget."""
    smallest_batch: int = 1
