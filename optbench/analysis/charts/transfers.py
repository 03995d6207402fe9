"""Workloads that differ in one size: whether the best rate stays, and whether a lead does."""

from collections.abc import Iterator

import altair as alt

from optbench.analysis.charts.encodings import colours_for, key_for, tooltip, vertical_scale
from optbench.analysis.charts.outcomes import hyperparameter_axis
from optbench.analysis.charts.panels import RULE, Layers, Panel, Row
from optbench.analysis.charts.source import Source
from optbench.analysis.reports.palette import COLOURS
from optbench.analysis.reports.wording import size_text
from optbench.analysis.verdict.scores import survivors
from optbench.results.comparison import Transfer
from optbench.spec.errors import SpecError
from optbench.spec.series import SeriesInfo, series_info


def rates(source: Source) -> Iterator[Panel]:
    """A panel for each entry, with a line for each size. They all have the same axes."""
    name = source.query.hyperparameter or "lr"
    for transfer in _asked_for(source):
        by_label = {label: list(_tried(source, transfer, label, name)) for label in source.labels}
        every = [row for rows in by_label.values() for row in rows]
        if not every:
            continue
        first = source.comparison.workloads[transfer.workloads[0]]
        values = survivors(row["y"] for row in every)
        ceiling = source.ceiling(transfer.workloads[0], first.metric)
        sound = [value for value in values if value <= ceiling]
        scale = vertical_scale(
            series_info(first.metric, first.metrics), sound or values, source.query
        )
        x, y = hyperparameter_axis(name, every, source.query.width), alt.Y("y:Q", **scale.options)
        colours = {size: COLOURS[at % len(COLOURS)] for at, size in enumerate(_sizes(transfer))}
        at = alt.Chart().encode(
            x, y, colours_for(colours), tooltip=tooltip(name, first.measure.title)
        )
        for label, rows in by_label.items():
            placed = [row | scale.row(row["y"]) for row in rows]
            layers: Layers = [
                (at.mark_line(clip=True), placed),
                (at.mark_circle(size=20, opacity=1, clip=True), placed),
                (
                    at.mark_point(size=150, opacity=1, clip=True),
                    [row for row in placed if row["best"]],
                ),
            ]
            if rows:
                yield Panel(label, layers, f"Rings: the chosen {name}.")


def gaps(source: Source) -> Iterator[Panel]:
    for transfer in _asked_for(source):
        first = source.comparison.workloads[transfer.workloads[0]]
        sizes = [size_text(value) for value in transfer.values]
        rows: list[Row] = [
            {"name": entry.label, "x": size, "y": gap}
            | dict(zip(("low", "high"), interval or (gap, gap), strict=True))
            for entry in transfer.entries
            for size, gap, interval in zip(sizes, entry.gaps, entry.intervals, strict=True)
            if gap is not None and entry.label in source.labels
        ]
        if not rows:
            continue
        title = f"{first.measure.title} less that of {transfer.reference}"
        ends = [0, *(row[end] for row in rows for end in ("low", "high"))]
        scale = vertical_scale(
            SeriesInfo(title, scale="linear", metric=first.measure), ends, source.query
        )
        key = key_for(source, {row["name"]: row["name"] for row in rows})
        x = alt.X("x:N", title=transfer.varies).scale(domain=sizes).axis(labelAngle=0)
        y, at = alt.Y("y:Q", **scale.options), alt.Chart().encode(x, key.colour)
        layers: Layers = [
            (alt.Chart().mark_rule(color=RULE).encode(y), [{"y": 0}]),
            (at.mark_rule(opacity=0.6).encode(alt.Y("low:Q", **scale.options), y2="high"), rows),
            (at.mark_line().encode(y, key.dash), rows),
            (
                at.mark_circle(size=36, opacity=1).encode(
                    y, tooltip=tooltip(transfer.varies, "gap")
                ),
                rows,
            ),
        ]
        yield Panel(f"From {first.label}", layers, "Bars: 95% intervals.")


def _asked_for(source: Source) -> list[Transfer]:
    found = source.comparison.transfers
    if not found:
        raise SpecError("chart", "no workloads differ in just one size, such as `batch_size`")
    return [each for each in found if source.query.workload in (None, *each.workloads)]


def _sizes(transfer: Transfer) -> list[str]:
    return [f"{transfer.varies} {size_text(value)}" for value in transfer.values]


def _tried(source: Source, transfer: Transfer, label: str, name: str) -> Iterator[Row]:
    for size, place in zip(_sizes(transfer), transfer.workloads, strict=True):
        compared = source.comparison.workloads[place]
        chosen = next(row.varied.get(name) for row in compared.ranking if row.label == label)
        [entry] = (each for each in compared.robustness if each.label == label)
        for axis in (each for each in entry.sensitivity if each.hyperparameter == name):
            for value, mean in zip(axis.values, axis.means, strict=True):
                yield {"name": size, "x": value, "y": mean, "best": value == chosen}
