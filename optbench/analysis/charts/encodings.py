"""The axes, legends and marks that charts share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt
import numpy as np

from optbench.analysis.charts.panels import INK, Layers, Row
from optbench.analysis.charts.source import Source
from optbench.analysis.charts.ticks import ticks_for
from optbench.analysis.reports.palette import COLOURS, entry_colours
from optbench.analysis.verdict.scores import survivors
from optbench.results.exports import ChartQuery
from optbench.spec.series import SeriesInfo

# Values that span more than this factor get a log axis.
WIDE_RANGE = 50
DASHES = ([1, 0], [6, 3], [1.5, 2.5], [8, 3, 1.5, 3], [12, 3], [3, 6])
# From viridis, without the ends that vanish on black or on white.
SHADES = np.array([[122, 92, 196], [58, 116, 164], [33, 145, 140], [68, 191, 112], [200, 205, 30]])

DIVERGED, OFF_THE_SCALE = "× diverged", "↑ off the scale"

_CROSS = "M-1,-1L1,1M-1,1L1,-1"
_ARROW = "M0,1V-1M-0.7,-0.3L0,-1L0.7,-0.3"
# Plain where that is short, as in 0.003, and else 3e-7.
NUMBER = (
    "datum.value && (abs(datum.value) < 1e-4 || abs(datum.value) >= 1e5)"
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
        if value is None or self.is_log:
            return value if value is None or value > 0 else None
        # A browser draws nothing of a path that strays very far outside it.
        reach = 100 * ((self.high - self.low) or 1)
        return min(max(value, self.low - reach), self.high + reach)

    def row(self, value: float | None) -> Row:
        """`y`, and the true `value` where that is another."""
        placed = self.place(value)
        return {"y": placed} if placed == value else {"y": placed, "value": value}


def scale_for(series: SeriesInfo, values: Iterable[float | None], asked: str, pixels: int) -> Scale:
    known = survivors(values)
    positive = [value for value in known if value > 0]
    is_log = bool(positive) and (asked == "log" or (asked == "auto" and _suits_log(series, known)))
    shown = positive if is_log else known
    low, high = min(shown, default=0.0), max(shown, default=1.0)
    in_percent = series.metric and series.metric.is_fraction
    axis: dict[str, Any] = {"labelExpr": NUMBER} if is_log or not _is_plain(low, high) else {}
    if in_percent:
        axis = {"format": "~%" if is_log else "%"}
    axis |= ticks_for(low, high, is_log, pixels)
    scale: dict[str, Any] = {"nice": False, "padding": 8}
    scale |= {"type": "log"} if is_log else {"zero": False}
    if low < high:
        scale["domain"] = [low, high]
    elif low:
        scale["domain"] = sorted([0.9 * low, 1.1 * low])
    return Scale(is_log, low, high, {"title": series.title, "axis": axis, "scale": scale})


def vertical_scale(series: SeriesInfo, values: Iterable[float | None], query: ChartQuery) -> Scale:
    """For the values within the query's limits, and the limits themselves."""
    low, high = query.limits["y"]
    inside = [
        value
        for value in survivors(values)
        if (low is None or value >= low) and (high is None or value <= high)
    ]
    asked = "linear" if query.scale == "auto" and low is not None and low <= 0 else query.scale
    return scale_for(series, [*inside, low, high], asked, query.height)


def _is_plain(low: float, high: float) -> bool:
    """Whether Vega's own labels are short. They all have the same decimals."""
    return max(abs(low), abs(high)) < 1e5 and high - low > 1e-3


def _suits_log(series: SeriesInfo, values: list[float]) -> bool:
    if min(values) < 0 or series.scale == "linear":
        return False
    return series.scale == "log" or max(values) > WIDE_RANGE * min(filter(None, values))


def counting_axis(title: str, pixels: int, whole: bool = True) -> alt.X:
    axis = alt.Axis(format=",~r", tickCount=max(pixels // 80, 3), tickMinStep=1 if whole else 0)
    return alt.X("x:Q", title=title, axis=axis, scale=alt.Scale(nice=False, zero=True))


def key_for(source: Source, label_of: Mapping[str, str] | None = None) -> Key:
    """`label_of` gives the entry of each name. By default the names are the entries' own.

    What is hidden keeps its place, so that a page's legend can bring it back.
    """
    label_of = dict(label_of or {label: label for label in source.labels})
    label_of |= {label: label for label in source.listed if label in source.query.hide}
    colours = entry_colours(source.plan)
    places = {label: place for place, label in enumerate(colours)}
    names = sorted(label_of, key=lambda name: places[label_of[name]])
    # On a test function entries often take the very same steps, and solid lines would hide that.
    is_exact = all(each.workload.is_exact for each in source.plan.workloads)
    solid = 1 if is_exact else len(COLOURS)
    turns = Counter({label: place // solid for label, place in places.items()})
    dashes = []
    for name in names:
        dashes.append(DASHES[turns[label_of[name]] % len(DASHES)])
        turns[label_of[name]] += 1
    return Key(
        colours_for({name: colours[label_of[name]] for name in names}),
        alt.StrokeDash("name:N", scale=alt.Scale(domain=names, range=dashes), legend=None),
    )


def colours_for(colours: Mapping[str, str]) -> alt.Color:
    """Pages and files each make their own legend from this scale."""
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color("name:N", scale=scale, legend=None)


def shades_for(names: Sequence[str]) -> alt.Color:
    """From dark to light, for things that have an order and are not entries."""
    places = np.linspace(0, len(SHADES) - 1, len(names))
    channels = [np.interp(places, range(len(SHADES)), channel) for channel in SHADES.T]
    shades = [f"#{bytes(map(round, colour)).hex()}" for colour in zip(*channels, strict=True)]
    return colours_for(dict(zip(names, shades, strict=True)))


def side_by_side(names: Sequence[str], rows: list[Row]) -> alt.XOffset:
    """Within one band of the axis. Each row gets its name's `place`."""
    for row in rows:
        row["place"] = names.index(row["name"])
    # Without a `sort`, Vega-Lite writes the names into an expression, where some are illegal.
    return alt.XOffset("place:N", sort="ascending").scale(domain=list(range(len(names))))


def crosses(key: Key, rows: list[Row], *channels: Any, y: Any) -> Layers:
    """Where runs diverged."""
    if not rows:  # Altair takes long over each layer
        return []
    marks = alt.Chart().mark_point(shape=_CROSS, size=50, strokeWidth=2, opacity=1, filled=False)
    tip = alt.Tooltip("name:N", title="diverged")
    return [
        (marks.encode(key.colour, *channels, y=y, tooltip=tip), rows),
        (_meaning(DIVERGED, x="width", align="right"), rows[:1]),
    ]


def arrows(key: Key, rows: list[Row], *channels: Any) -> Layers:
    """Where values that have blown up lie above the panel."""
    if not rows:
        return []
    marks = alt.Chart().mark_point(shape=_ARROW, size=70, strokeWidth=1.6, opacity=1, filled=False)
    tips = [alt.Tooltip("name:N", title="of"), alt.Tooltip("value:Q", format=".3~g")]
    return [
        (marks.encode(key.colour, *channels, y=alt.value(0), tooltip=tips), rows),
        (_meaning(OFF_THE_SCALE, x=0, align="left"), rows[:1]),
    ]


def _meaning(text: str, **place: Any) -> alt.Chart:
    """Beside the title of the horizontal axis."""
    words = alt.MarkDef("text", text=text, y="height", style="meaning", color=INK, **place)
    return alt.Chart(mark=words)


def worst_edge(series: SeriesInfo) -> Any:
    return alt.value("height" if series.metric and series.metric.higher_is_better else 0)


def tooltip(x: str, y: str) -> list[alt.Tooltip]:
    return [
        alt.Tooltip("name:N", title="of"),
        alt.Tooltip("x", type="nominal", title=x),
        alt.Tooltip("y:Q", title=y, format=".4~g"),
    ]
