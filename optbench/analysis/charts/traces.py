"""Series along a run: curves with their bands over seeds, and each layer's rate."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import altair as alt
import numpy as np

from optbench.analysis.charts.encodings import (
    Scale,
    counting_axis,
    crosses,
    key_for,
    legend_for,
    scale_for,
    tooltip,
    worst_edge,
)
from optbench.analysis.charts.panels import Layers, Panel, Row
from optbench.analysis.charts.sampling import Sampler
from optbench.analysis.charts.source import Source
from optbench.results.curves import Curve
from optbench.results.exports import ChartQuery
from optbench.results.jobs import Series
from optbench.spec.errors import SpecError, unknown
from optbench.spec.series import SeriesInfo

MOST_LAYERS = 12
MOST_DOTS = 30


def curves(source: Source) -> Iterator[Panel]:
    series = source.query.series or "train_loss"
    if source.names and series not in source.names:
        raise SpecError("series", unknown("series", series, source.names))
    for index in source.workloads:
        sampler = Sampler(source, series, index, source.query.label, source.configs)
        lines, bands = sampler.lines_and_bands()
        if lines:
            yield Panel(source.plan.workloads[index].label, _banded(sampler, lines, bands))


def layers(source: Source) -> Iterator[Panel]:
    """A panel for each entry whose rate differs from layer to layer."""
    for index in source.workloads:
        workload = source.plan.workloads[index].label
        for label in source.labels:
            sampler = Sampler(source, "lr", index, label, "best")
            if found := _layer_rates(sampler):
                config = next(iter(found.values())).config
                title = f"{config}, {workload}" if len(source.workloads) > 1 else config
                yield Panel(title, [_by_layer(sampler, found)])


def alone(series: Series, info: SeriesInfo, colour: str, query: ChartQuery) -> Panel:
    scale = scale_for(info, series.value, query.scale, query.height)
    rows = [
        {"name": series.name, "x": step, "y": scale.place(value)}
        for step, value in zip(series.step, series.value, strict=True)
    ]
    dots = {"color": colour} if len(rows) <= MOST_DOTS else False
    marks = alt.Chart().mark_line(color=colour, strokeWidth=1.2, point=dots)
    x, y = counting_axis("steps", query.width), alt.Y("y:Q", **scale.options)
    return Panel("", [(marks.encode(x, y, tooltip=tooltip("step", "value")), rows)])


def _banded(sampler: Sampler, lines: list[Curve], bands: list[Curve]) -> Layers:
    source, series = sampler.source, sampler.info
    key = key_for(source, {curve.config: curve.label for curve in lines})
    scale, x = _scale(source, series, bands), _x_axis(sampler, [*lines, *bands])
    y, tips = alt.Y("y:Q", **scale.options), tooltip(source.query.x, series.title)

    def rows(found: Iterable[Curve]) -> list[Row]:
        return [row for curve in found for row in _rows(curve.config, curve, scale)]

    band = alt.Chart().mark_area(opacity=0.16, clip=True)
    is_dense = any(len(curve.x) > source.query.width / 2 for curve in lines)
    line = alt.Chart().mark_line(clip=True, strokeWidth=1.2 if is_dense else 1.7)
    dots = alt.Chart().mark_circle(opacity=1, clip=True)
    ends = [{"name": curve.config, "x": end.x} for curve in lines for end in curve.diverged]
    return [
        (
            band.encode(x, alt.Y("low:Q", **scale.options), alt.Y2("high"), key.colour),
            rows(curve for curve in bands if curve.low != curve.high),
        ),
        (line.encode(x, y, *key, tooltip=tips), rows(lines)),
        (
            dots.encode(x, y, key.colour, tooltip=tips),
            rows(each for each in lines if len(each.x) == 1),
        ),
        *crosses(key, ends, x, y=worst_edge(series)),
    ]


def _scale(source: Source, series: SeriesInfo, found: Sequence[Curve]) -> Scale:
    """A seed on its way to infinity leaves the panel, and does not flatten the other curves."""
    sound = [curve for curve in found if not curve.diverged and curve.x] or found
    values = [value for curve in sound for value in (*curve.low, *curve.high)]
    values += [curve.high[0] for curve in found if curve.x]
    return scale_for(series, values, source.query.scale, source.query.height)


def _x_axis(sampler: Sampler, found: Sequence[Curve]) -> alt.X:
    query = sampler.source.query
    if not sampler.is_log:
        return counting_axis(query.x, query.width, whole=query.x != "epochs")
    along = [x for curve in found for x in (*curve.x, *(end.x for end in curve.diverged))]
    return alt.X(
        "x:Q", **scale_for(SeriesInfo(query.x), along, "log", query.width * 2 // 3).options
    )


def _rows(name: str, curve: Curve, scale: Scale) -> Iterator[Row]:
    def near(value: float | None) -> float | None:
        # A browser draws nothing of a path that strays very far outside it.
        if (value := scale.place(value)) is None or scale.is_log:
            return value
        reach = 100 * ((scale.high - scale.low) or 1)
        return min(max(value, scale.low - reach), scale.high + reach)

    for x, mean, low, high in zip(curve.x, curve.mean, curve.low, curve.high, strict=True):
        yield {"name": name, "x": x, "y": near(mean), "low": near(low), "high": near(high)}


def _layer_rates(sampler: Sampler) -> dict[str, Curve]:
    """Of a deep model, evenly spaced layers."""
    source, own = sampler.source, [run for run in sampler.runs if run.label == sampler.label]
    furthest = [max(own, key=lambda run: run.steps).id] if own else []
    names = [name for name in source.names if name.startswith("lr/")]
    names = sorted((name for name in names if source.read(furthest, name)), key=_natural_order)
    places = np.linspace(0, len(names) - 1, min(len(names), MOST_LAYERS)).round().astype(int)
    return {
        names[place].removeprefix("lr/"): curve
        for place in places
        for curve in replace(sampler, series=names[place]).curves()
    }


def _natural_order(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(9), name)


def _by_layer(sampler: Sampler, found: dict[str, Curve]) -> tuple[alt.Chart, list[Row]]:
    source = sampler.source
    scale, names = _scale(source, sampler.info, list(found.values())), list(found)
    shades = alt.Scale(domain=names, scheme=alt.SchemeParams("viridis", extent=[0.05, 1]))
    marks = alt.Chart().mark_line(clip=True, strokeWidth=1.2)
    chart = marks.encode(
        _x_axis(sampler, list(found.values())),
        alt.Y("y:Q", **scale.options),
        alt.Color("name:O", scale=shades, legend=legend_for(names, source.query.width)),
        tooltip=tooltip(source.query.x, sampler.info.title),
    )
    return chart, [row for name, curve in found.items() for row in _rows(name, curve, scale)]
