"""Workloads that differ in one size: whether the best rate stays, and whether a lead does."""

from collections.abc import Iterator

import altair as alt

from optbench.analysis.charts.encodings import (
    key_for,
    shades_for,
    side_by_side,
    tooltip,
    vertical_scale,
)
from optbench.analysis.charts.outcomes import hyperparameter_axis, metric_axis
from optbench.analysis.charts.panels import RULE, Layers, Panel, Row
from optbench.analysis.charts.source import Source
from optbench.analysis.reports.wording import size_text
from optbench.results.comparison import Transfer
from optbench.spec.errors import SpecError
from optbench.spec.series import SeriesInfo


def rates(source: Source) -> Iterator[Panel]:
    """A panel for each entry, with a line for each size."""
    name = source.query.hyperparameter or "lr"
    for transfer in _asked_for(source):
        for label in source.labels:
            if rows := list(_tried(source, transfer, label, name)):
                layers = _by_size(source, transfer, name, rows)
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
        title = f"gap to {transfer.reference} in {first.measure.title}"
        ends = [0, *(row[end] for row in rows for end in ("low", "high"))]
        scale = vertical_scale(
            SeriesInfo(title, scale="linear", metric=first.measure), ends, source.query
        )
        labels = {row["name"]: row["name"] for row in rows}
        key, offset = key_for(source, labels), side_by_side(list(labels), rows)
        x = alt.X("x:N", title=transfer.varies).axis(labelAngle=0)
        x = x.scale(domain=sizes, paddingInner=max(1 - len(labels) / 16, 0.2), paddingOuter=0.3)
        y, at = alt.Y("y:Q", **scale.options), alt.Chart().encode(x, offset, key.colour)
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


def _by_size(source: Source, transfer: Transfer, name: str, rows: list[Row]) -> Layers:
    first = source.comparison.workloads[transfer.workloads[0]]
    x = hyperparameter_axis(name, rows, source.query.width)
    y, placed, _, _ = metric_axis(source, first, rows)
    tips = tooltip(name, first.measure.title)
    at = alt.Chart().encode(x, y, shades_for(_sizes(transfer)), tooltip=tips)
    return [
        (at.mark_line(clip=True), placed),
        (at.mark_circle(size=20, opacity=1, clip=True), placed),
        (at.mark_point(size=150, opacity=1, clip=True), [row for row in placed if row["best"]]),
    ]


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
