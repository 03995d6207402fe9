"""Panels, and the figure that they make together."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import altair as alt

from optbench.analysis.charts.limits import limited
from optbench.results.exports import ChartQuery
from optbench.spec.errors import SpecError

MOST_PANELS = 24
INK, RULE, GRID = "#33373d", "#9aa0a8", "#e9ebee"

Row = dict[str, Any]
Layers = list[tuple[alt.Chart, list[Row]]]
"""Marks and their data, which Altair never sees: it would copy and hash every row."""

THEME: dict[str, Any] = {
    "font": "Helvetica, Arial, 'Liberation Sans', sans-serif",
    "view": {"stroke": None},
    "title": {"anchor": "start", "frame": "group", "fontSize": 12, "color": INK, "offset": 8},
    "axis": {
        "domainColor": RULE,
        "tickColor": RULE,
        "gridColor": GRID,
        "labelColor": INK,
        "titleColor": INK,
        "labelFontSize": 11,
        "titleFontSize": 11.5,
        "titleFontWeight": "normal",
        "titlePadding": 7,
        "tickSize": 4,
    },
    "axisX": {"grid": False, "labelOverlap": True, "labelSeparation": 6},
    "axisY": {"domain": False, "ticks": False, "labelPadding": 6},
    "style": {"meaning": {"dy": 30, "fontSize": 10}},
    "line": {"strokeWidth": 1.6, "strokeJoin": "round", "invalid": "break-paths-filter-domains"},
    "area": {"invalid": "break-paths-filter-domains"},
}


class Panel(NamedTuple):
    title: str
    """What tells it from the others, so a lone panel goes without."""
    layers: Layers
    note: str = ""
    """What its marks stand for."""


def assemble(panels: Iterable[Panel], query: ChartQuery) -> dict[str, Any]:
    filled = (shown for panel in panels if (shown := _without(panel, set(query.hide))).layers)
    drawn = list(islice(filled, MOST_PANELS + 1))
    if not drawn and query.hide:
        raise SpecError("chart", "every line of this chart is hidden")
    if not drawn:
        raise SpecError("chart", f"no run has anything to show in `{query.chart}` yet")
    if len(drawn) > MOST_PANELS:
        raise SpecError(
            "chart", f"this takes more than {MOST_PANELS} panels; choose a `workload` or a `label`"
        )
    datasets: dict[str, list[Row]] = {}
    views = [_view(panel, datasets, query) for panel in drawn]
    figure = views[0]
    if len(views) > 1:
        for view, panel in zip(views, drawn, strict=True):
            # Without the space, Vega fails on a title such as "constructor".
            view["title"] = {"text": f"{panel.title} ", "limit": query.width}
        figure = {
            "concat": views,
            "columns": 2 if len(views) == 4 else 3,
            "spacing": 28,
            "resolve": {"scale": dict.fromkeys(["color", "strokeDash", "shape"], "independent")},
        }
    notes = " ".join(dict.fromkeys(panel.note for panel in drawn if panel.note))
    return figure | {
        "$schema": alt.SCHEMA_URL,
        "description": notes,
        "config": THEME,
        "datasets": datasets,
    }


def _without(panel: Panel, hidden: set[str]) -> Panel:
    """Also without the layers that have no rows."""
    layers = (
        (marks, [row for row in rows if row.get("name") not in hidden])
        for marks, rows in panel.layers
    )
    return panel._replace(layers=[(marks, rows) for marks, rows in layers if rows])


def _view(panel: Panel, datasets: dict[str, list[Row]], query: ChartQuery) -> dict[str, Any]:
    drawn = [
        (marks.to_dict(validate=False, context={"top_level": False}), rows)
        for marks, rows in panel.layers
    ]
    layers = []
    for layer, rows in limited(drawn, query):
        name = f"rows{len(datasets)}"
        datasets[name] = rows
        layers.append(layer | {"data": {"name": name}})
    return {"layer": layers, "width": query.width, "height": query.height}
