"""Numbers and lists as a sentence has them."""

from collections.abc import Sequence

from optbench.analysis.verdict.scores import higher_is_better
from optbench.spec.job import Metric

MOST_NAMED = 4


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """`a, b and c`; a long list ends with `and 7 others`."""
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def metric_name(metric: Metric) -> str:
    return metric.replace("val_", "validation ").replace("train_", "training ").replace("_", " ")


def value_text(value: float, metric: Metric) -> str:
    return f"{value:.2%}" if higher_is_better(metric) else f"{value:.4g}"


def gap_text(gap: float, metric: Metric) -> str:
    return f"{100 * abs(gap):.2f} points" if higher_is_better(metric) else f"{abs(gap):.3g}"
