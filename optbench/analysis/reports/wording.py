"""Numbers and lists as a sentence has them."""

import re
from collections.abc import Sequence

from optbench.results.comparison import Ratio
from optbench.spec.metrics import Metric

MOST_NAMED = 4

_WIDTHS = (
    (" .,:;!'ijl[]|", 0.31),
    ("frst()-I", 0.41),
    ("0123456789acegoz/*?$_–", 0.52),
    ("bdhknpquvxyJS", 0.57),
    ("ABCDEFGHKLNOPQRTUVXYZw=+−±<>~&", 0.8),
    ("mM%#", 0.94),
    ("W", 1.06),
)


def ems(text: str) -> float:
    """About how wide the text is in print, in units of its size. It errs on the wide side."""
    return sum(next((width for signs, width in _WIDTHS if sign in signs), 1.0) for sign in text)


def slug(text: str) -> str:
    """For a file's name or a label: `mlp on digits` as `mlp-on-digits`."""
    return "-".join(re.findall(r"\w+", text.lower(), re.ASCII))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = MOST_NAMED) -> str:
    """`a, b and c`; a long list ends with `and 7 others`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def value_text(value: float, metric: Metric) -> str:
    return f"{value:.2%}" if metric.is_fraction else f"{value:.4g}"


def ratio_text(of: Ratio) -> str:
    """`1.31× ± 0.06`; or with both ends where they are uneven, or with the one that is known."""
    ratio, (low, high) = of.ratio, of.interval
    bound = f"over {low:.2f}×" if low else f"under {high:.2f}×" if high else "unknown"
    if ratio is None:
        return f"{low:.2f}× to {high:.2f}×" if low and high else bound
    if not (low and high):
        return f"{ratio:.2f}× ({bound})" if low or high else f"{ratio:.2f}× (no interval)"
    if abs(high + low - 2 * ratio) <= max(0.2 * (high - low), 0.01):
        return f"{ratio:.2f}× ± {(high - low) / 2:.2f}"
    return f"{ratio:.2f}× ({low:.2f} to {high:.2f})"


def size_text(size: float | list[float]) -> str:
    """A batch size, a length, or a model's widths."""
    return "×".join(
        f"{each:.10g}" for each in (size if isinstance(size, list) else [round(size, 6)])
    )


def gap_text(gap: float, metric: Metric) -> str:
    return f"{100 * abs(gap):.2f} points" if metric.is_fraction else f"{abs(gap):.3g}"
