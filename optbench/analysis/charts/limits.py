"""The limits that a reader gives an axis. They apply to any chart, once it is Vega-Lite."""

from typing import Any

from optbench.analysis.charts.ticks import ticks_for
from optbench.results.exports import ChartQuery
from optbench.spec.errors import SpecError

Layer = tuple[dict[str, Any], list[dict[str, Any]]]
"""Marks and their rows."""


def limited(layers: list[Layer], query: ChartQuery) -> list[Layer]:
    """One panel's layers. An axis of names has no limits."""
    for axis, pixels in (("x", query.width * 2 // 3), ("y", query.height)):
        on_it = [each for each in layers if _channel(each[0], axis).get("type") == "quantitative"]
        if query.limits[axis] == (None, None) or not on_it:
            continue
        low, high = _ends(axis, on_it, query)
        for layer, rows in on_it:
            channel = _channel(layer, axis)
            _confine(channel, low, high, pixels)
            if layer["mark"]["type"] == "point":  # on an edge, clipping would halve it
                placed = (row for row in rows if row[channel["field"]] is not None)
                rows[:] = [row for row in placed if low <= row[channel["field"]] <= high]
            else:
                layer["mark"]["clip"] = True
    return layers


def _channel(layer: dict[str, Any], axis: str) -> dict[str, Any]:
    channel: dict[str, Any] = layer.get("encoding", {}).get(axis, {})
    return channel


def _ends(axis: str, layers: list[Layer], query: ChartQuery) -> tuple[float, float]:
    scale = _channel(layers[0][0], axis).get("scale", {})
    values = scale.get("domain") or [
        value
        for layer, rows in layers
        for row in rows
        if (value := row[_channel(layer, axis)["field"]]) is not None
    ]
    least, most = query.limits[axis]
    low = min(values, default=0) if least is None else least
    high = max(values, default=1) if most is None else most
    if low >= high:
        given = "max" if least is None else "min"
        raise SpecError(f"{axis}_{given}", "nothing lies within it; give the other limit too")
    if low <= 0 and scale.get("type") == "log":
        raise SpecError(f"{axis}_min", "a log axis starts above 0; raise it, or use a linear axis")
    return low, high


def _confine(channel: dict[str, Any], low: float, high: float, pixels: int) -> None:
    scale = channel.setdefault("scale", {})
    scale |= {"domain": [low, high], "padding": 0, "nice": False, "zero": False}
    if scale.get("type") == "log":
        channel.setdefault("axis", {}).update(ticks_for(low, high, True, pixels))
