"""A job's charts. One Vega-Lite definition gives the live page, the SVG, the PNG and the PDF.

Altair is slow to import, so import this package where it is used.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from optbench.analysis.charts import outcomes, paths, sheet, traces, transfers
from optbench.analysis.charts.panels import Panel, assemble
from optbench.analysis.charts.source import Source
from optbench.results.exports import ChartName, ChartQuery
from optbench.results.jobs import Series
from optbench.spec.series import SeriesInfo

__all__ = ["Source", "draw", "draw_for_print", "draw_series"]

_CHARTS: dict[ChartName, Callable[[Source], Iterable[Panel]]] = {
    "curves": traces.curves,
    "layers": traces.layers,
    "sensitivity": outcomes.sensitivity,
    "tuning": outcomes.tuning,
    "boxes": outcomes.boxes,
    "profiles": outcomes.profiles,
    "paths": paths.paths,
    "transfer": transfers.rates,
    "gaps": transfers.gaps,
}


def draw(source: Source) -> dict[str, Any]:
    """The Vega-Lite spec, data included. Raises SpecError where there is nothing to draw."""
    spec = assemble(_CHARTS[source.query.chart](source), source.query)
    names = {row.get("name") for rows in spec["datasets"].values() for row in rows}
    named = names | set(source.query.hide)
    return spec | {
        "usermeta": {"entries": [each for each in source.entries.items() if each[0] in named]}
    }


def draw_for_print(source: Source) -> dict[str, Any]:
    """As a file has it: of the width that was asked for, with a legend, and legible in grey."""

    def laid_out(panels: int) -> tuple[sheet.Sheet, dict[str, Any]]:
        layout = sheet.sheet_for(source.query, panels)
        return layout, draw(replace(source, query=source.query.model_copy(update=layout.panel)))

    # Ticks and boxes depend on a panel's width, and that on how many panels there are.
    expected = len(source.workloads)
    layout, spec = laid_out(expected)
    if (panels := len(spec.get("concat", [spec]))) != expected:
        layout, spec = laid_out(panels)
    return sheet.printed(spec, layout, [entry.label for entry in source.plan.entries])


def draw_series(series: Series, info: SeriesInfo, colour: str, query: ChartQuery) -> dict[str, Any]:
    """One run's own series."""
    return assemble([traces.alone(series, info, colour, query)], query)
