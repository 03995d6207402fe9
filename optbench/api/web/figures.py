"""Which charts say something about a workload."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from optbench.analysis.reports.wording import listed
from optbench.results.comparison import Comparison
from optbench.spec.series import leading_series

MOST_HYPERPARAMETERS = 6


class Figure(NamedTuple):
    title: str
    query: dict[str, Any]
    """Fields of a ChartQuery."""

    @property
    def key(self) -> str:
        """Its name in a page's address. That stays the same while a live job gains figures."""
        words = (value for name, value in self.query.items() if name not in ("workload", "x"))
        return "-".join(" ".join(map(str, words)).split()).removeprefix("curves-")

    @property
    def spans_workloads(self) -> bool:
        return self.query["chart"] in ("boxes", "transfer", "gaps", "profiles")


def figures_for(
    comparison: Comparison, index: int, series_of: Mapping[str, Sequence[str]]
) -> Iterator[Figure]:
    """`series_of` gives the names of each entry's series on this workload."""
    names = {name for own in series_of.values() for name in own}
    compared, own = comparison.workloads[index], {"workload": index}
    is_function = compared.workload.is_exact
    along = {} if (x := compared.workload.axes[0]) == "steps" else {"x": x}
    if "point/1" in names and "point/2" not in names:
        yield Figure("Paths", own | {"chart": "paths"})
    for series in leading_series(names, compared.metrics):
        yield Figure(series, own | {"chart": "curves", "series": series} | along)
    metric = compared.measure.title.capitalize()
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
    if sizes := [each.varies for each in comparison.transfers if index in each.workloads]:
        if "lr" in varied:
            yield Figure(f"{metric} against lr, by {listed(sizes)}", own | {"chart": "transfer"})
        if compared.pairs:
            yield Figure(f"The gap as {listed(sizes)} grows", own | {"chart": "gaps"})
    if len(comparison.workloads) > 1 and comparison.profiles:
        yield Figure("Performance profile over all workloads", {"chart": "profiles"})
    for label, its in series_of.items():
        if not is_function and any(name.startswith("lr/") for name in its):
            yield Figure(f"Rate by layer: {label}", own | {"chart": "layers", "label": label})
