"""Numbers and lists as a sentence has them."""

from collections.abc import Sequence

from optbench.spec.metrics import Metric

MOST_NAMED = 4


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """`a, b and c`; a long list ends with `and 7 others`."""
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def value_text(value: float, metric: Metric) -> str:
    return f"{value:.2%}" if metric.is_fraction else f"{value:.4g}"


def gap_text(gap: float, metric: Metric) -> str:
    return f"{100 * abs(gap):.2f} points" if metric.is_fraction else f"{abs(gap):.3g}"
