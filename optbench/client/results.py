"""The API's results, with their ways into pandas and a notebook."""

from collections.abc import Iterable
from math import nan
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, PrivateAttr

from optbench.client.connection import Connection
from optbench.client.notebook import comparison_html
from optbench.results import comparison, curves, leaderboard
from optbench.results import jobs as results

if TYPE_CHECKING:
    from pandas import DataFrame

Model = TypeVar("Model", bound=BaseModel)


def _frame(rows: Iterable[dict[str, Any]]) -> "DataFrame":
    """Nested values get dotted names, such as `hyperparameters.lr`."""
    import pandas

    return pandas.json_normalize(list(rows))


class Items(list[Model]):
    def to_pandas(self) -> "DataFrame":
        """One row for each item. A run's final metrics are plain columns: `test_accuracy`."""
        return _frame(map(_row, self))


def _row(item: BaseModel) -> dict[str, Any]:
    row = item.model_dump(exclude={"spec"})
    summary = row.get("summary", {})
    declared = item.workload.metrics if isinstance(item, results.Run) else {}
    metrics = {name: summary.pop(name) for name in declared if name in summary}
    return row | {name: nan if value is None else value for name, value in metrics.items()}


class Series(results.Series):
    def to_pandas(self) -> "DataFrame":
        import pandas

        frame = pandas.DataFrame({"step": self.step, "value": self.value})
        return frame.astype({"step": "int64", "value": "float64"})


class Curves(curves.Curves):
    _chart: tuple[Connection, str, dict[str, Any]] = PrivateAttr()

    def __repr__(self) -> str:
        return f"<Curves of {self.series} by {self.x}: {len(self.curves)} configurations>"

    def _repr_svg_(self) -> str | None:
        server, path, query = self._chart
        return server.fetch("GET", path, params=query).decode() if self.curves else None

    def to_pandas(self) -> "DataFrame":
        """One row for each point of each configuration."""
        names = {"workload_index", "label", "config", "phase", "best"}
        return _frame(
            curve.model_dump(include=names)
            | dict(zip([self.x, "mean", "low", "high", "count"], point, strict=True))
            for curve in self.curves
            for point in zip(curve.x, curve.mean, curve.low, curve.high, curve.count, strict=True)
        )


class Comparison(comparison.Comparison):
    def to_pandas(self) -> "DataFrame":
        """The ranking: one row for each workload and entry."""
        return _frame(
            {"workload": each.label, "metric": each.metric, "rank": row.rank, "label": row.label}
            | row.model_dump()
            for each in self.workloads
            for row in each.ranking
        )

    def __str__(self) -> str:
        return self.verdict

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict!r}>"

    def _repr_html_(self) -> str:
        return comparison_html(self)


class Leaderboard(leaderboard.Leaderboard):
    def to_pandas(self) -> "DataFrame":
        return Items(self.rows).to_pandas()
