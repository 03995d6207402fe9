"""Where each entry went, on a contour map of a test function of two variables."""

from collections.abc import Iterator
from typing import Any

import altair as alt
import numpy as np
from contourpy import contour_generator
from numpy.typing import NDArray

from optbench.analysis.charts.encodings import crosses, key_for, scale_for
from optbench.analysis.charts.panels import RULE, Layers, Panel, Row
from optbench.analysis.charts.source import Source
from optbench.analysis.verdict.contenders import contests
from optbench.analysis.verdict.scores import grouped
from optbench.results.jobs import JobRun
from optbench.spec.catalog.surfaces import surface_of
from optbench.spec.errors import SpecError
from optbench.spec.runs import FunctionWorkload
from optbench.spec.series import SeriesInfo

GRID_SIZE = 121
LEVELS = 14
CELLS = 1000
POINTS_A_PANEL = 8000
MOST_DOTS = 60
# A path that strays this many times the size of its start is leaving the map.
RUNAWAY = 20
FAR = 1e150  # leaves room for arithmetic

Path = NDArray[np.float64]  # [points, 2]


def paths(source: Source) -> Iterator[Panel]:
    planned = {at: source.plan.workloads[at] for at in source.workloads}
    flat = {
        at: each.workload
        for at, each in planned.items()
        if isinstance(each.workload, FunctionWorkload) and len(each.workload.start) == 2
    }
    if not flat:
        raise SpecError("chart", "`paths` needs a test function of two variables")
    chosen = {
        (contest.index, each.label): each.chosen.config
        for contest in contests(source.plan, source.runs)
        for each in contest.contenders
        if each.chosen and source.configs == "best"
    }
    shown = (
        run
        for run in source.asked_runs
        if run.phase != "timing"
        and chosen.get((run.workload_index, run.label), run.config) == run.config
    )
    for at, runs in grouped(shown, lambda run: run.workload_index).items():
        if at in flat and (walked := _walked(source, runs)):
            yield Panel(planned[at].label, _map(source, flat[at], walked))


def _walked(source: Source, runs: list[JobRun]) -> list[tuple[JobRun, Path]]:
    runs = list({run.config: run for run in runs}.values())
    xs, ys = (source.read([run.id for run in runs], f"point/{axis}") for axis in (0, 1))
    walked = []
    for run in (run for run in runs if run.id in xs and run.id in ys):
        # A running run may have reported between the two reads.
        size = min(len(xs[run.id].value), len(ys[run.id].value))
        path = np.column_stack([xs[run.id].value[:size], ys[run.id].value[:size]])
        if run.state == "succeeded" and (last := run.summary.get("point")):
            path = np.vstack([path, np.array(last, float)])
        if len(path := path[np.isfinite(path).all(axis=1)]):
            walked.append((run, np.clip(path, -FAR, FAR)))
    return walked


def _map(source: Source, workload: FunctionWorkload, walked: list[tuple[JobRun, Path]]) -> Layers:
    key = key_for(source, {source.name_of(run.label, run.config): run.label for run, _ in walked})
    walked = [(run, path) for run, path in walked if run.config not in source.query.hide]
    corner, opposite = _window(np.array(workload.start), [path for _, path in walked])
    low, high = corner.copy(), opposite.copy()
    for axis, (least, most) in enumerate(source.query.limits.values()):
        asked = [low[axis] if least is None else least, high[axis] if most is None else most]
        if asked[0] < asked[1]:  # the figure refuses any other
            low[axis], high[axis] = asked
    x = alt.X("x:Q", **_axis("x1", low[0], high[0], source.query.width * 2 // 3))
    y = alt.Y("y:Q", **_axis("x2", low[1], high[1], source.query.height))
    steps, dots, ends = [], [], []
    for run, path in walked:
        kept = (path - corner) / (opposite - corner)
        kept = _until_it_leaves(kept) if run.state == "diverged" else kept
        # Far points are drawn nearer, in the same direction: a browser would draw nothing.
        kept = kept / np.maximum(np.abs(kept).max(axis=1, keepdims=True) / 100, 1)
        kept = _thinned(
            kept * (opposite - corner) + corner, high - low, POINTS_A_PANEL // len(walked)
        )
        own = _rows(kept, name=source.name_of(run.label, run.config))
        steps += own
        if run.state == "diverged":
            ends += own[-1:]
        else:
            dots += own if len(path) <= MOST_DOTS else own[-1:]
    line, order = alt.Chart().mark_line(clip=True, strokeWidth=1.4), alt.Order("order:Q")
    contour = alt.Chart().mark_line(color=RULE, strokeWidth=0.6, opacity=0.6, aria=False)
    start = alt.Chart().mark_point(color=RULE, size=90, opacity=1, tooltip="start")
    return [
        (contour.encode(x, y, order, alt.Detail("line:N")), _contours(workload, low, high)),
        (line.encode(x, y, order, *key, tooltip=alt.Tooltip("name:N")), steps),
        (alt.Chart().mark_circle(clip=True, size=20, opacity=1).encode(x, y, key.colour), dots),
        (start.encode(x, y), _rows(np.array([workload.start]))),
        *crosses(key, ends, x, y=y),
    ]


def _axis(title: str, low: float, high: float, pixels: int) -> dict[str, Any]:
    axis = scale_for(SeriesInfo(title), [low, high], "linear", pixels).options["axis"]
    frame = {"grid": False, "domain": True, "ticks": True}
    scale = {"domain": [low, high], "nice": False, "zero": False}
    return {"title": title, "axis": axis | frame, "scale": scale}


def _window(start: Path, walked: list[Path]) -> tuple[Path, Path]:
    """The corners of a map that holds the start and every path that stays near."""
    reach = [float(np.abs(path - start).max()) for path in walked]
    usual = max(float(np.abs(start).max()), 1.0)
    near = [path for path, far in zip(walked, reach, strict=True) if far <= RUNAWAY * usual]
    points = np.vstack([start, *near] if near else [start - usual, start + usual])
    low, high = points.min(axis=0), points.max(axis=0)
    span = high - low
    margin = np.maximum(0.1 * span, 0.05 * max(span.max(), 1e-6 * usual))
    return low - margin, high + margin


def _thinned(path: Path, view: Path, most: int) -> Path:
    """Steps too short to see in such a view go first, and then an even share of the rest."""
    with np.errstate(all="ignore"):
        kept = np.append(True, np.diff(np.round(path / view * CELLS), axis=0).any(axis=1))
    kept[-1] = True
    path = path[kept]
    places = np.linspace(0, len(path) - 1, min(len(path), max(most, 2))).round().astype(int)
    return np.take(path, places, axis=0)


def _until_it_leaves(path: Path) -> Path:
    """In units of the map: the path as far as the edge."""
    outside = (np.abs(path - 0.5) > 0.5).any(axis=1)
    if not outside.any():
        return path
    before, after = path[outside.argmax() - 1], path[outside.argmax()]
    moving = after != before
    share = np.min((np.clip(after, 0, 1) - before)[moving] / (after - before)[moving])
    return np.vstack([path[: outside.argmax()], before + share * (after - before)])


def _contours(workload: FunctionWorkload, low: Path, high: Path) -> list[Row]:
    xs, ys = np.meshgrid(*np.linspace(low, high, GRID_SIZE).T)
    with np.errstate(all="ignore"):
        values = surface_of(workload.function)(np.column_stack([xs.ravel(), ys.ravel()]), np)
    if not len(finite := values[np.isfinite(values)]):
        return []
    # Quantiles space the lines evenly however steep the function is.
    levels = np.unique(np.quantile(finite, np.linspace(0.05, 0.97, LEVELS) ** 2))
    tracer = contour_generator(xs, ys, values.reshape(xs.shape))
    lines = [np.asarray(line) for level in levels for line in tracer.lines(level)]
    return [row for number, line in enumerate(lines) for row in _rows(line, line=number)]


def _rows(path: Path, **fields: object) -> list[Row]:
    return [{"x": x, "y": y, "order": at, **fields} for at, (x, y) in enumerate(path.tolist())]
