"""The axes, legends and marks that charts share."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt

from optbench.analysis.charts.panels import INK, Layers, Row
from optbench.analysis.charts.source import Source
from optbench.analysis.reports.palette import COLOURS, entry_colours
from optbench.analysis.verdict.scores import survivors
from optbench.spec.series import SeriesInfo

# Values that span more than this factor get a log axis.
WIDE_RANGE = 50
DASHES = ([1, 0], [6, 3], [1.5, 2.5], [8, 3, 1.5, 3], [12, 3], [3, 6])

_CROSS = "M-1,-1L1,1M-1,1L1,-1"
# Plain where that is short, as in 0.003, and else 3e-7.
_NUMBER = (
    "datum.value && (abs(datum.value) < 1e-4 || abs(datum.value) >= 1e7)"
    " ? replace(format(datum.value, '.4~e'), '+', '') : format(datum.value, ',.6~r')"
)


class Key(NamedTuple):
    """The channels that tell lines apart by a row's `name`."""

    colour: alt.Color
    dash: alt.StrokeDash


class Scale(NamedTuple):
    """An axis for some values, and the range that they span on it."""

    is_log: bool
    low: float
    high: float
    options: dict[str, Any]

    def place(self, value: float | None) -> float | None:
        """None for what the axis has no place for, such as a skipped step's rate of 0."""
        return None if value is None or (self.is_log and value <= 0) else value


def scale_for(series: SeriesInfo, values: Iterable[float | None], asked: str, pixels: int) -> Scale:
    known = survivors(values)
    positive = [value for value in known if value > 0]
    is_log = bool(positive) and (asked == "log" or (asked == "auto" and _suits_log(series, known)))
    shown = positive if is_log else known
    low, high = min(shown, default=0.0), max(shown, default=1.0)
    ticks = max(pixels // 45, 3)
    in_percent = series.metric and series.metric.is_fraction
    axis: dict[str, Any] = {"format": "~%"} if in_percent else {"labelExpr": _NUMBER}
    axis |= (
        {"values": _log_ticks(low, high, ticks)}
        if is_log and high > 4 * low
        else {"tickCount": ticks}
    )
    scale: dict[str, Any] = {"nice": False, "padding": 8}
    scale |= {"type": "log"} if is_log else {"zero": False}
    if low < high:
        scale["domain"] = [low, high]
    elif low:
        scale["domain"] = sorted([0.9 * low, 1.1 * low])
    return Scale(is_log, low, high, {"title": series.title, "axis": axis, "scale": scale})


def _suits_log(series: SeriesInfo, values: list[float]) -> bool:
    if min(values) < 0 or series.scale == "linear":
        return False
    return series.scale == "log" or max(values) > WIDE_RANGE * min(filter(None, values))


def _log_ticks(low: float, high: float, most: int) -> list[float]:
    """Vega would draw nine to a decade."""
    start, stop = math.log10(low), math.log10(high)
    a_decade = (most + 1) / (stop - start)
    leads = (1, 2, 5) if a_decade >= 3 else (1, 3) if a_decade >= 2 else (1,)
    stride = math.ceil(1 / a_decade)
    powers = range(math.floor(start), min(math.ceil(stop), 307) + 1)
    return [float(f"{lead}e{power}") for power in powers if power % stride == 0 for lead in leads]


def counting_axis(title: str, pixels: int, whole: bool = True) -> alt.X:
    axis = alt.Axis(format=",~r", tickCount=max(pixels // 80, 3), tickMinStep=1 if whole else 0)
    return alt.X("x:Q", title=title, axis=axis, scale=alt.Scale(nice=False))


def key_for(source: Source, label_of: Mapping[str, str] | None = None, lines: bool = True) -> Key:
    """`label_of` gives the entry of each name. By default the names are the entries' own."""
    label_of = label_of or {label: label for label in source.labels}
    colours = entry_colours(source.plan)
    # On a test function entries often take the very same steps, and solid lines would hide that.
    is_exact = all(each.workload.is_exact for each in source.plan.workloads)
    solid = 1 if is_exact else len(COLOURS)
    turns = Counter({label: place // solid for place, label in enumerate(colours)})
    dashes = []
    for label in label_of.values():
        dashes.append(DASHES[turns[label] % len(DASHES)])
        turns[label] += 1
    names = list(label_of)
    legend = legend_for(names, source.query.width, lines)
    colour = alt.Scale(domain=names, range=[colours[label] for label in label_of.values()])
    return Key(
        alt.Color("name:N", scale=colour, legend=legend),
        alt.StrokeDash("name:N", scale=alt.Scale(domain=names, range=dashes), legend=legend),
    )


def legend_for(names: Sequence[str], width: int, lines: bool = True) -> alt.Legend:
    """As many columns as fit under the panel."""
    column = 44 + 5.6 * max(map(len, names))
    return alt.Legend(
        title=None,
        columns=max(int(width // column), 1),
        labelLimit=width - 30,
        symbolType="stroke" if lines else "circle",
        symbolSize=320 if lines else 70,
        symbolStrokeWidth=2.2,
        symbolOpacity=1,
    )


def crosses(key: Key, rows: list[Row], *channels: Any, y: Any) -> Layers:
    """Where runs diverged, with a note that says what the mark means."""
    marks = alt.Chart().mark_point(shape=_CROSS, size=50, strokeWidth=2, opacity=1, filled=False)
    note = alt.Chart().mark_text(
        text="× diverged", x="width", y="height", dy=35, align="right", color=INK, fontSize=10
    )
    tip = alt.Tooltip("name:N", title="diverged")
    return [(marks.encode(key.colour, *channels, y=y, tooltip=tip), rows), (note, rows[:1])]


def worst_edge(series: SeriesInfo) -> Any:
    return alt.value("height" if series.metric and series.metric.higher_is_better else 0)


def tooltip(x: str, y: str) -> list[alt.Tooltip]:
    return [
        alt.Tooltip("name:N", title="of"),
        alt.Tooltip("x", type="nominal", title=x),
        alt.Tooltip("y:Q", title=y, format=".4~g"),
    ]
