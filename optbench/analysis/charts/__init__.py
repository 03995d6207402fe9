"""A job's charts. One Vega-Lite definition gives the live page, the SVG, the PNG and the PDF.

Altair is slow to import, so import this package where it is used.
"""

from collections.abc import Callable, Iterable
from typing import Any

from optbench.analysis.charts import outcomes, paths, traces
from optbench.analysis.charts.panels import Panel, assemble
from optbench.analysis.charts.source import Source
from optbench.results.exports import ChartName, ChartQuery
from optbench.results.jobs import Series
from optbench.spec.series import SeriesInfo

__all__ = ["Source", "draw", "draw_series"]

_CHARTS: dict[ChartName, Callable[[Source], Iterable[Panel]]] = {
    "curves": traces.curves,
    "layers": traces.layers,
    "sensitivity": outcomes.sensitivity,
    "tuning": outcomes.tuning,
    "boxes": outcomes.boxes,
    "profiles": outcomes.profiles,
    "paths": paths.paths,
}


def draw(source: Source) -> dict[str, Any]:
    """The Vega-Lite spec, data included. Raises SpecError where there is nothing to draw."""
    return assemble(_CHARTS[source.query.chart](source), source.query)


def draw_series(series: Series, info: SeriesInfo, colour: str, query: ChartQuery) -> dict[str, Any]:
    """One run's own series."""
    return assemble([traces.alone(series, info, colour, query)], query)
