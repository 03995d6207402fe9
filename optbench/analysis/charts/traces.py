"""Series along a run: curves with their bands over seeds, and each layer's rate."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import altair as alt
import numpy as np

from optbench.analysis.charts.encodings import (
    Scale,
    arrows,
    colours_for,
    counting_axis,
    crosses,
    key_for,
    scale_for,
    shades_for,
    vertical_scale,
    worst_edge,
)
from optbench.analysis.charts.panels import Layers, Panel, Row
from optbench.analysis.charts.sampling import Sampler
from optbench.analysis.charts.source import Source
from optbench.analysis.reports.wording import counted
from optbench.analysis.verdict.blowups import GROWTH
from optbench.results.curves import Curve
from optbench.results.exports import ChartQuery
from optbench.results.jobs import Series
from optbench.spec.errors import SpecError, unknown
from optbench.spec.series import SeriesInfo

MOST_LAYERS = 12
MOST_DOTS = 30
MANY_BANDS = 8


def curves(source: Source) -> Iterator[Panel]:
    series = source.query.series or "train_loss"
    if source.names and series not in source.names:
        raise SpecError("series", unknown("series", series, source.names))
    for index in source.workloads:
        sampler = Sampler(source, series, index, None, source.configs)
        lines, bands = sampler.lines_and_bands()
        if lines:
            label, note = source.plan.workloads[index].label, _band_note(lines, bands)
            if source.query.x == "seconds":
                note = f"{note} Seconds: passes, at the pace of a run that trains alone.".lstrip()
            yield Panel(label, _banded(sampler, lines, bands), note)


def layers(source: Source) -> Iterator[Panel]:
    """A panel for each entry whose rate differs from layer to layer."""
    for index in source.workloads:
        workload = source.plan.workloads[index].label
        for label in source.labels:
            sampler = Sampler(source, "lr", index, label, "best")
            if found := _layer_rates(sampler):
                config = next(iter(found.values())).config
                title = f"{config}, {workload}" if len(source.workloads) > 1 else config
                yield Panel(title, _by_layer(sampler, found))


def alone(series: Series, info: SeriesInfo, colour: str, query: ChartQuery) -> Panel:
    scale = vertical_scale(info, series.value, query)
    rows = [
        {"name": info.title, "x": step} | scale.row(value)
        for step, value in zip(series.step, series.value, strict=True)
    ]
    x, y = counting_axis("steps", query.width), alt.Y("y:Q", **scale.options)
    at = alt.Chart().encode(x, y, colours_for({info.title: colour}))
    dots = rows if len(rows) <= MOST_DOTS else []
    return Panel("", [(at.mark_line(strokeWidth=1.2), rows), (at.mark_circle(opacity=1), dots)])


def _band_note(lines: list[Curve], bands: list[Curve]) -> str:
    counts = sorted({len(curve.seeds) for curve in lines})
    seeds = counted(counts[-1], "seed")
    seeds = seeds if len(counts) == 1 else f"{counts[0]} to {seeds}"
    if lines is not bands:
        return f"Line: running mean over {seeds}. Band: least to greatest of any step."
    return f"Line: mean of {seeds}. Band: least to greatest." if counts[-1] > 1 else ""


def _banded(sampler: Sampler, lines: list[Curve], bands: list[Curve]) -> Layers:
    source, query = sampler.source, sampler.source.query

    def name(curve: Curve) -> str:
        return source.name_of(curve.label, curve.config)

    key = key_for(source, {name(curve): curve.label for curve in lines})
    lines, bands = (
        [each for each in own if name(each) not in query.hide] for own in (lines, bands)
    )
    scale, x = _scale(sampler, bands), _x_axis(sampler, [*lines, *bands])
    y = alt.Y("y:Q", **scale.options)

    def rows(found: Iterable[Curve]) -> list[Row]:
        return [row for curve in found for row in _rows(name(curve), curve, scale)]

    band = alt.Chart().mark_area(opacity=0.16 if len(lines) <= MANY_BANDS else 0.07, clip=True)
    is_dense = any(len(curve.x) > query.width / 2 for curve in lines)
    line = alt.Chart().mark_line(clip=True, strokeWidth=1.2 if is_dense else 1.7)
    dots = alt.Chart().mark_circle(opacity=1, clip=True)
    ends = [{"name": name(curve), "x": end.x} for curve in lines for end in curve.diverged]
    ceiling = max(sampler.ceiling, scale.high)
    exits = [
        {"name": name(curve), "x": above[0][0], "value": max(mean for _, mean in above)}
        for curve in lines
        if not curve.diverged
        and (above := [at for at in _seen(curve, curve.mean, query) if at[1] > ceiling])
    ]
    return [
        (
            band.encode(x, alt.Y("low:Q", **scale.options), alt.Y2("high"), key.colour),
            rows(curve for curve in bands if curve.low != curve.high),
        ),
        (line.encode(x, y, *key), rows(lines)),
        (dots.encode(x, y, key.colour), rows(each for each in lines if len(each.x) == 1)),
        *crosses(key, ends, x, y=worst_edge(sampler.info)),
        *arrows(key, exits, x),
    ]


def _seen(curve: Curve, values: list[float | None], query: ChartQuery) -> list[tuple[float, float]]:
    """The points between the query's limits, or else those on either side."""
    low, high = query.limits["x"]
    known = [(x, value) for x, value in zip(curve.x, values, strict=True) if value is not None]
    inside = [
        at for at in known if (low is None or at[0] >= low) and (high is None or at[0] <= high)
    ]
    is_crossed = bool(known) and low is not None and known[0][0] < low < known[-1][0]
    return inside if len(inside) > 1 or not is_crossed else known


def _blows_up(values: list[float], curve: Curve, ceiling: float) -> bool:
    """A spike that passes must be far higher than an end."""
    return (curve.mean[-1] or 0) > ceiling or max(values) > GROWTH * ceiling


def _scale(sampler: Sampler, found: Sequence[Curve]) -> Scale:
    """A curve that blows up leaves the panel, and does not flatten the others."""
    query, sound, wild = sampler.source.query, [], []
    for curve in found:
        values = [
            value for edge in (curve.high, curve.low) for _, value in _seen(curve, edge, query)
        ]
        if curve.diverged or (values and _blows_up(values, curve, sampler.ceiling)):
            wild.append(values)
        else:
            sound += values
    if sound:
        starts = [own[0] for own in wild if own and own[0] <= 2 * sampler.ceiling / GROWTH]
        bottom, top = min(0, min(sound)), max(sound + starts)
        sound += [value for own in wild for value in own if bottom <= value <= top]
    return vertical_scale(sampler.info, sound or [value for own in wild for value in own], query)


def _x_axis(sampler: Sampler, found: Sequence[Curve]) -> alt.X:
    query = sampler.source.query
    if not sampler.is_log:
        return counting_axis(query.x, query.width, whole=query.x in ("steps", "passes"))
    along = [x for curve in found for x in (*curve.x, *(end.x for end in curve.diverged))]
    return alt.X(
        "x:Q", **scale_for(SeriesInfo(query.x), along, "log", query.width * 2 // 3).options
    )


def _rows(name: str, curve: Curve, scale: Scale) -> Iterator[Row]:
    for x, mean, low, high in zip(curve.x, curve.mean, curve.low, curve.high, strict=True):
        edges = {"low": scale.place(low), "high": scale.place(high)}
        yield {"name": name, "x": x} | scale.row(mean) | edges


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


def _by_layer(sampler: Sampler, found: dict[str, Curve]) -> Layers:
    shown = {name: curve for name, curve in found.items() if name not in sampler.source.query.hide}
    scale = _scale(sampler, list(shown.values()))
    chart = alt.Chart().mark_line(clip=True, strokeWidth=1.2)
    chart = chart.encode(
        _x_axis(sampler, list(shown.values())),
        alt.Y("y:Q", **scale.options),
        shades_for(list(found)),
    )
    return [(chart, [row for name, curve in shown.items() for row in _rows(name, curve, scale)])]
