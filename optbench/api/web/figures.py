"""Which charts say something about a workload."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from optbench.analysis.reports.wording import metric_name
from optbench.results.comparison import Comparison
from optbench.spec.runs import FunctionWorkload

MOST_HYPERPARAMETERS = 6


class Figure(NamedTuple):
    title: str
    query: dict[str, Any]
    """Fields of a ChartQuery."""


def figures_for(
    comparison: Comparison, index: int, series_of: Mapping[str, Sequence[str]]
) -> Iterator[Figure]:
    """`series_of` gives the names of each entry's series on this workload."""
    names = {name for own in series_of.values() for name in own}
    compared, own = comparison.workloads[index], {"workload": index}
    is_function = isinstance(compared.workload, FunctionWorkload)
    if "point/1" in names and "point/2" not in names:
        yield Figure("Paths", own | {"chart": "paths"})
    for series in _leading_series(names):
        yield Figure(series, own | {"chart": "curves", "series": series})
    for label, its in series_of.items():
        if not is_function and any(name.startswith("lr/") for name in its):
            yield Figure(f"Rate by layer: {label}", own | {"chart": "layers", "label": label})
    metric = metric_name(compared.metric).capitalize()
    varied = {
        axis.hyperparameter: None
        for entry in compared.robustness
        for axis in entry.sensitivity
        if len(axis.values) > 1
    }
    for name in list(varied)[:MOST_HYPERPARAMETERS]:
        query = own | {"chart": "sensitivity", "hyperparameter": name}
        yield Figure(f"{metric} against {name}", query)
    if comparison.tuned and varied:
        yield Figure("Expected best against tuning budget", own | {"chart": "tuning"})
    if not is_function and any(row.seeds for row in compared.ranking):
        yield Figure(f"{metric} over seeds", own | {"chart": "boxes"})
    if len(comparison.workloads) > 1 and comparison.profiles:
        yield Figure("Performance profile over all workloads", {"chart": "profiles"})


def _leading_series(names: Collection[str]) -> list[str]:
    held_out = ("val_accuracy", "test_accuracy", "val_loss", "test_loss")
    leading = ["train_loss", *[name for name in held_out if name in names][:1], "lr"]
    return [name for name in leading if name in names]
