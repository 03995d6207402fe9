"""Panels, and the figure that they make together."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import altair as alt

from optbench.results.exports import ChartQuery
from optbench.spec.errors import SpecError

MOST_PANELS = 24
INK, RULE, GRID = "#33373d", "#9aa0a8", "#e9ebee"

Row = dict[str, Any]
Layers = list[tuple[alt.Chart, list[Row]]]
"""Marks and their data, which Altair never sees: it would copy and hash every row."""

_THEME = {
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
    "legend": {
        "orient": "bottom",
        "direction": "horizontal",
        "offset": 12,
        "labelColor": INK,
        "labelFontSize": 11,
        "columnPadding": 14,
        "symbolLimit": 40,
    },
    "line": {"strokeWidth": 1.6, "strokeJoin": "round", "invalid": "break-paths-filter-domains"},
    "area": {"invalid": "break-paths-filter-domains"},
}


class Panel(NamedTuple):
    title: str
    """What tells it from the others, so a lone panel goes without."""
    layers: Layers


def assemble(panels: Iterable[Panel], query: ChartQuery) -> dict[str, Any]:
    drawn = list(islice(panels, MOST_PANELS + 1))
    if not drawn:
        raise SpecError("chart", f"no run has anything to show in `{query.chart}` yet")
    if len(drawn) > MOST_PANELS:
        raise SpecError(
            "chart", f"this takes more than {MOST_PANELS} panels; choose a `workload` or a `label`"
        )
    datasets: dict[str, list[Row]] = {}
    views = [_view(panel, datasets, query) for panel in drawn]
    figure: alt.TopLevelMixin = views[0]
    if len(views) > 1:
        titled = [
            view.properties(title=alt.Title(panel.title, limit=query.width))
            for view, panel in zip(views, drawn, strict=True)
        ]
        figure = alt.concat(*titled, columns=2 if len(views) == 4 else 3, spacing=28).resolve_scale(
            color="independent", strokeDash="independent"
        )
    return figure.to_dict(validate=False) | {"config": _THEME, "datasets": datasets}


def _view(panel: Panel, datasets: dict[str, list[Row]], query: ChartQuery) -> alt.LayerChart:
    layers = []
    for marks, rows in panel.layers:
        if rows:
            name = f"rows{len(datasets)}"
            datasets[name] = rows
            layers.append(marks.properties(data=alt.NamedData(name)))
    return alt.LayerChart(layer=layers, width=query.width, height=query.height)
