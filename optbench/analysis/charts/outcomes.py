"""Final results: by hyperparameter, tuning budget or batch size, and across workloads."""

import json
from collections.abc import Iterator
from typing import Any

import altair as alt
import numpy as np

from optbench.analysis.charts.encodings import (
    DIVERGED,
    NUMBER,
    OFF_THE_SCALE,
    arrows,
    counting_axis,
    crosses,
    key_for,
    scale_for,
    side_by_side,
    tooltip,
    vertical_scale,
    worst_edge,
)
from optbench.analysis.charts.panels import INK, THEME, Layers, Panel, Row
from optbench.analysis.charts.source import Source
from optbench.analysis.reports.wording import ems
from optbench.analysis.verdict.robustness import is_number
from optbench.analysis.verdict.scores import grouped, scores, survivors
from optbench.results.comparison import WorkloadComparison
from optbench.spec.errors import SpecError, unknown
from optbench.spec.series import SERIES, SeriesInfo, series_info

MOST_TICKS = 8
LONGEST_NAME = 150  # points, on an axis


def sensitivity(source: Source) -> Iterator[Panel]:
    known = list(dict.fromkeys(name for entry in source.plan.entries for name in entry.space))
    if not known:
        raise SpecError("chart", "no entry varies a hyperparameter; give one a list of values")
    if (asked := source.query.hyperparameter) and asked not in known:
        raise SpecError("hyperparameter", unknown("hyperparameter", asked, known))
    for compared in source.compared:
        for name in [asked] if asked else known:
            rows = [
                {"name": entry.label, "x": value, "y": mean}
                for entry in compared.robustness
                for axis in entry.sensitivity
                if axis.hyperparameter == name and entry.label in source.labels
                for value, mean in zip(axis.values, axis.means, strict=True)
            ]
            if rows:
                x = hyperparameter_axis(name, rows, source.query.width)
                # A search moves every hyperparameter at once, so a line would mislead.
                joined = not source.comparison.tuned
                yield Panel(compared.label, _metric_along(source, compared, x, rows, joined))


def tuning(source: Source) -> Iterator[Panel]:
    """The expected best result after so many configurations."""
    x = counting_axis("configurations tried", source.query.width)
    for compared in source.compared:
        rows = [
            {"name": entry.label, "x": point.budget, "y": point.mean}
            for entry in compared.robustness
            for point in entry.expected_best
            if entry.label in source.labels
        ]
        if rows:
            from_one = x.scale(zero=False, nice=False, padding=12)
            yield Panel(compared.label, _metric_along(source, compared, from_one, rows, True))


def boxes(source: Source) -> Iterator[Panel]:
    """Workloads of one model and data set share a panel: one of them stands for them all."""
    families = grouped(range(len(source.plan.workloads)), lambda at: _family(source, at))
    for places in (own for own in families.values() if source.query.workload in (None, *own)):
        workloads = {at: source.plan.workloads[at] for at in places}
        sizes = {
            at: str(getattr(each.workload, "batch_size", "")) for at, each in workloads.items()
        }
        by_size = all(sizes.values()) and len(set(sizes.values())) == len(sizes)
        rows = [
            {"name": label, "x": sizes[at] if by_size else each.label, "y": value}
            for at, each in workloads.items()
            for label, value in _final_values(source, at)
        ]
        if rows:
            title = workloads[places[0]].label.partition(" batch_size=")[0]
            compared = source.comparison.workloads[places[0]]
            drawn = _boxes(source, compared, "batch size" if by_size else None, rows)
            yield Panel(title, drawn, "Dots: runs. Box: their quartiles. Whiskers: their range.")


def profiles(source: Source) -> Iterator[Panel]:
    query = source.query
    if not any(each.target for each in source.plan.workloads):
        raise SpecError("chart", "a performance profile needs workloads that have a `target`")
    rows = [
        {"name": profile.label, "x": tau, "y": fraction}
        for profile in source.comparison.profiles
        if profile.cost == query.cost and profile.label in source.labels
        for tau, fraction in zip(profile.tau, profile.fraction, strict=True)
    ]
    if rows:
        title = f"{query.cost} to the target, as a multiple of the least"
        x = counting_axis(title, query.width, whole=False).scale(zero=False, nice=False)
        y = alt.Y("y:Q", title="share of workloads").axis(format="%", tickCount=5)
        marks = alt.Chart().mark_line(interpolate="step-after")
        chart = marks.encode(
            x, y.scale(domain=[0, 1]), *key_for(source), tooltip=tooltip("multiple", "share")
        )
        yield Panel("", [(chart, rows)])


def hyperparameter_axis(name: str, rows: list[Row], width: int) -> alt.X:
    """Values that are not all numbers become text, in place."""
    values = [row["x"] for row in rows]
    if all(map(is_number, values)):
        asked = "auto" if min(values) > 0 else "linear"
        options = scale_for(
            SERIES.get(name, SeriesInfo(name)), values, asked, width * 2 // 3
        ).options
        grid = sorted(set(values))
        # A grid's values are round, or whole. Those that a search drew are neither.
        if len(grid) <= MOST_TICKS and all(
            each in (float(f"{each:.2g}"), round(each)) for each in grid
        ):
            options["axis"] = {
                "values": grid,
                "labelExpr": NUMBER,
                "labelOverlap": "greedy",
                "tickCount": 100,
            }
        return alt.X("x:Q", **options).title(name)
    for row in rows:
        row["x"] = row["x"] if isinstance(row["x"], str) else json.dumps(row["x"])
    return alt.X("x:N", title=name, sort=None, axis=alt.Axis(labelAngle=0, labelOverlap=True))


def _metric_along(
    source: Source, compared: WorkloadComparison, x: alt.X, rows: list[Row], joined: bool
) -> Layers:
    key = key_for(source, {row["name"]: row["name"] for row in rows})
    y, placed, diverged, above = metric_axis(source, compared, rows)
    tips = tooltip("at", compared.measure.title)
    dots = alt.Chart().mark_circle(size=36, opacity=1 if joined else 0.75, clip=True)
    return [
        (alt.Chart().mark_line(clip=True).encode(x, y, *key), placed if joined else []),
        (dots.encode(x, y, key.colour, tooltip=tips), placed),
        *crosses(key, diverged, x, y=worst_edge(_series(compared))),
        *arrows(key, above, x),
    ]


def metric_axis(
    source: Source, compared: WorkloadComparison, rows: list[Row]
) -> tuple[alt.Y, list[Row], list[Row], list[Row]]:
    """The axis, the rows as it places them, those that diverged, and those that blew up."""
    query, values = source.query, survivors(row["y"] for row in rows)
    index = [each.label for each in source.plan.workloads].index(compared.label)
    ceiling = source.ceiling(index, compared.metric)
    # Reaching exactly 0 is the best result, and must not fall off a log axis.
    if query.scale == "auto" and 0 in values:
        query = query.model_copy(update={"scale": "linear"})
    sound = [value for value in values if value <= ceiling]
    scale = vertical_scale(_series(compared), sound or values, query)
    return (
        alt.Y(field="y", type="quantitative", **scale.options),
        [row | scale.row(row["y"]) for row in rows],
        [row for row in rows if row["y"] is None],
        [row | {"value": row["y"]} for row in rows if (row["y"] or 0) > max(ceiling, scale.high)],
    )


def _series(compared: WorkloadComparison) -> SeriesInfo:
    return series_info(compared.metric, compared.metrics)


def _family(source: Source, index: int) -> Any:
    workload = source.plan.workloads[index].workload
    if workload.is_exact:
        return index
    return workload.model_dump_json(include={"model", "dataset", "problem"})


def _final_values(source: Source, index: int) -> Iterator[tuple[str, float | None]]:
    compared = source.comparison.workloads[index]
    best = {row.label: row.config for row in compared.ranking}
    finals = (
        run for run in source.asked_runs if (run.workload_index, run.phase) == (index, "final")
    )
    by_label = grouped(finals, lambda run: run.label)
    for label in source.labels:
        runs = by_label.get(label, [])
        shown = [run for run in runs if source.configs == "all" or run.config == best[label]]
        yield from ((label, value) for value in scores(shown, compared.measure))


def _boxes(
    source: Source, compared: WorkloadComparison, title: str | None, rows: list[Row]
) -> Layers:
    key, groups = key_for(source), list(dict.fromkeys(row["x"] for row in rows))
    y, placed, diverged, above = metric_axis(source, compared, rows)
    placed = [row for row in placed if row["y"] is not None]
    along: list[Any]
    if len(groups) > 1:
        x = alt.X("x:N", title=title).axis(labelAngle=0, labelPadding=6, ticks=False)
        along = [x.scale(domain=groups), side_by_side(source.labels, placed + diverged + above)]
    else:
        along = [_entry_axis(source, [DIVERGED] * bool(diverged) + [OFF_THE_SCALE] * bool(above))]
    signs = (
        crosses(key, diverged, *along, y=worst_edge(_series(compared))),
        arrows(key, above, *along),
    )
    size = min(0.55 * source.query.width / len(groups) / len(source.labels), 44)
    at = alt.Chart().encode(*along)
    summaries = list(map(_quartiles, grouped(placed, lambda row: (row["x"], row["name"])).values()))
    tips = tooltip(title or "workload", compared.measure.title)
    box = at.mark_bar(size=size, opacity=0.35, clip=True)
    return [
        (
            at.mark_rule(color=INK, opacity=0.5, clip=True).encode(_of(y, "low"), y2="high"),
            summaries,
        ),
        (box.encode(_of(y, "first"), key.colour, y2="third"), summaries),
        (
            at.mark_tick(color=INK, size=size, thickness=1.5, opacity=1, clip=True).encode(y),
            summaries,
        ),
        (
            at.mark_circle(size=22, opacity=0.9, clip=True).encode(y, key.colour, tooltip=tips),
            placed,
        ),
        *(layer for own in signs for layer in (own if len(groups) > 1 else own[:1])),
    ]


def _entry_axis(source: Source, meanings: list[str]) -> alt.X:
    """Names that would run into each other stand upright, so what signs mean is the title."""
    widest = max(map(ems, source.labels)) * THEME["axis"]["labelFontSize"]
    axis = {"labelAngle": 0, "labelPadding": 6, "labelOverlap": False, "ticks": False}
    if widest > source.query.width / len(source.labels):
        axis |= {"labelAngle": -90, "labelLimit": min(round(widest), LONGEST_NAME)}
    return alt.X("name:N", title=", ".join(meanings) or None, axis=axis).scale(domain=source.labels)


def _of(axis: alt.Y, field: str) -> alt.Y:
    other = axis.copy()
    other["field"] = field
    return other


def _quartiles(rows: list[Row]) -> Row:
    values = np.quantile([row["y"] for row in rows], [0, 0.25, 0.5, 0.75, 1]).tolist()
    return rows[0] | dict(zip(("low", "first", "y", "third", "high"), values, strict=True))
