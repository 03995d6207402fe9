"""A chart as a file has it: an exact width, one legend, and lines that differ without colour."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from optbench.analysis.charts.encodings import DASHES
from optbench.analysis.charts.panels import THEME, Row
from optbench.analysis.reports.wording import ems
from optbench.analysis.verdict.scores import grouped
from optbench.results.exports import ChartQuery

# vl-convert brings Liberation Sans, for a server that has no font at all.
FONTS = {
    "sans": THEME["font"],
    "serif": "'Times New Roman', Times, 'Liberation Serif', 'TeX Gyre Termes', 'Nimbus Roman', "
    "'Latin Modern Roman', 'DejaVu Serif', serif, 'Liberation Sans'",
}
# Seven shapes and six dashes share no factor, so 42 lines all differ.
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right")
MARKERS_A_LINE = 5
MOST_COLUMNS = 10
NARROWEST_PANEL = 130  # points
# In units of the text's size.
GUTTER, MARGIN, SAMPLE = 5.25, 0.75, 3.2

_KINDS = {"area": "band", "bar": "box", "point": "dot"}

Spec = dict[str, Any]


class Sheet(NamedTuple):
    """In points."""

    across: int
    width: int
    height: int
    text: float
    font: str
    total: float

    @property
    def panel(self) -> dict[str, int]:
        return {"width": self.width, "height": self.height}


def sheet_for(query: ChartQuery, panels: int) -> Sheet:
    fit = query.fit_points
    text, font = (8, "serif") if fit else (11, "sans")
    font = FONTS.get(query.font or font, f"'{query.font}', {FONTS[font]}")
    beside = (GUTTER + MARGIN) * text
    across = 2 if panels == 4 else min(panels, 3)
    if not fit:
        return Sheet(across, query.width, query.height, text, font, across * (query.width + beside))
    across = max(min(across, int(fit // (NARROWEST_PANEL + beside))), 1)
    width = int(fit / across - beside)
    return Sheet(across, width, round(width * query.height / query.width), text, font, fit)


def printed(spec: Spec, sheet: Sheet, entries: Sequence[str]) -> Spec:
    """`entries` are all the job's labels, so that each looks the same in every figure."""
    datasets = spec["datasets"]
    views = spec.get("concat") or [{key: spec[key] for key in ("layer", "width", "height")}]
    keyed = [layer for view in views for layer in view["layer"] if _colours(layer)]
    drawn = {row["name"] for layer in keyed for row in datasets[layer["data"]["name"]]}
    colours = {
        name: each for layer in keyed for name, each in _colours(layer).items() if name in drawn
    }
    order = entries if drawn <= set(entries) else list(colours)
    places = {name: order.index(name) for name in colours}
    for view in views:
        view["layer"] = list(_in_grey(view["layer"], datasets, places, sheet))
    has_lines = any(layer["mark"]["type"] == "line" for layer in keyed)
    along = [layer["encoding"]["x"] for layer in keyed]
    upright = max(each.get("axis", {}).get("labelLimit", 0) for each in along)
    if all(each["field"] == "name" for each in along):  # the axis is legend enough
        colours = {}
    panels = {
        "concat": views,
        "columns": sheet.across,
        "bounds": "flush",
        "spacing": {
            "column": (GUTTER + MARGIN) * sheet.text,
            "row": (6.5 + upright / 11) * sheet.text,
        },
        "resolve": spec.get("resolve", {}),
    }
    return {
        "$schema": spec["$schema"],
        "description": spec["description"],
        "vconcat": [panels, _legend(colours, places, has_lines, sheet)],
        "spacing": 0.6 * sheet.text,
        "padding": {"left": 0, "right": 0, "top": 2, "bottom": 2},
        "config": _theme(sheet),
        "datasets": datasets,
    }


def rows_of(printed_spec: Spec) -> Iterator[Row]:
    """The data behind each mark of an entry, with the kind of the mark."""
    for view in printed_spec["vconcat"][0]["concat"]:
        panel = {"panel": view["title"]["text"].rstrip()} if "title" in view else {}
        for layer in (each for each in view["layer"] if _colours(each) and "name" in each["data"]):
            kind = _KINDS.get(layer["mark"]["type"], layer["mark"]["type"])
            if layer["mark"].get("filled") is False:
                kind = "diverged or off the scale"
            for row in printed_spec["datasets"][layer["data"]["name"]]:
                own = {key: value for key, value in row.items() if key not in ("value", "place")}
                yield panel | {"mark": kind} | own | {"y": row.get("value", row.get("y"))}


def _colours(layer: Spec) -> dict[str, str]:
    scale = layer.get("encoding", {}).get("color", {}).get("scale", {})
    return dict(zip(scale.get("domain", []), scale.get("range", []), strict=True))


def _by_name(places: dict[str, int], looks: Sequence[Any]) -> Spec:
    scale = {"domain": list(places), "range": [looks[at % len(looks)] for at in places.values()]}
    return {"field": "name", "type": "nominal", "scale": scale, "legend": None}


def _dashes(sheet: Sheet) -> list[list[float]]:
    return [[part * sheet.text / 11 for part in dashes] for dashes in DASHES]


def _marker(sheet: Sheet) -> Spec:
    return {"type": "point", "filled": True, "opacity": 1, "size": 0.3 * sheet.text**2}


def _in_grey(
    layers: list[Spec], datasets: dict[str, list[Row]], places: dict[str, int], sheet: Sheet
) -> Iterator[Spec]:
    """Dots get a shape. Lines get dashes, and a few such shapes if they have no dots."""
    shape = {"shape": _by_name(places, SHAPES)}
    dots = [layer for layer in layers if layer["mark"]["type"] == "circle" and _colours(layer)]
    dotted = {row["name"] for layer in dots for row in datasets[layer["data"]["name"]]}
    for layer in layers:
        mark, encoding = layer["mark"], layer.get("encoding", {})
        if layer in dots:
            yield layer | {"mark": mark | _marker(sheet), "encoding": encoding | shape}
        elif mark["type"] == "line" and _colours(layer):
            thinner = {"strokeWidth": mark.get("strokeWidth", 1.6) * (sheet.text / 11) ** 1.5}
            dashed = encoding | {"strokeDash": _by_name(places, _dashes(sheet))}
            yield layer | {"mark": mark | thinner, "encoding": dashed}
            bare = [row for row in datasets[layer["data"]["name"]] if row["name"] not in dotted]
            yield {
                "mark": _marker(sheet) | {"clip": True},
                "encoding": {key: encoding[key] for key in ("x", "y", "color")} | shape,
                "data": {"values": list(_spaced(bare, places))},
            }
        else:
            yield layer


def _spaced(rows: list[Row], places: dict[str, int]) -> Iterator[Row]:
    """A few points of each line, staggered so that lines which coincide show them all."""
    placed = grouped((row for row in rows if row["y"] is not None), lambda row: row["name"])
    for name, own in placed.items():
        shift = (0.3 + 0.618 * places[name]) % 1
        picks = {int((turn + shift) / MARKERS_A_LINE * len(own)) for turn in range(MARKERS_A_LINE)}
        yield from (own[at] for at in sorted(picks))


def _legend(colours: dict[str, str], places: dict[str, int], has_lines: bool, sheet: Sheet) -> Spec:
    """Made of marks, since Vega's own legend cannot put a shape on a dashed line."""
    text, edge = sheet.text, -GUTTER * sheet.text
    lefts = _columns(list(colours), sheet)
    rows = [
        {
            "name": name,
            "x": edge + lefts[at % len(lefts)],
            "y": (at // len(lefts) + 0.5) * 1.3 * text,
        }
        for at, name in enumerate(colours)
    ]
    at = {
        axis: {"field": axis, "type": "quantitative", "scale": None, "axis": None} for axis in "xy"
    }
    at["color"] = _by_name({name: at for at, name in enumerate(colours)}, list(colours.values()))
    room = sheet.total - (SAMPLE + 1) * text
    words = {"type": "text", "align": "left", "dx": (SAMPLE + 0.4) * text, "limit": room}
    line = {
        "type": "rule",
        "x2Offset": SAMPLE * text,
        "strokeWidth": text / 8,
        "opacity": int(has_lines),
    }
    # Nothing is wider than these are apart, so the file has just its width.
    ends = [{"x": x, "y": 0} for x in (edge, edge + sheet.total)]
    place = {"x": at["x"], "y": at["y"]}
    return {
        "width": 1,
        "height": 1,
        "data": {"values": rows},
        "layer": [
            {
                "mark": {"type": "point", "size": 0, "opacity": 0},
                "encoding": place,
                "data": {"values": ends},
            },
            {
                "mark": line,
                "encoding": at
                | {"x2": {"field": "x"}, "strokeDash": _by_name(places, _dashes(sheet))},
            },
            {
                "mark": _marker(sheet) | {"xOffset": SAMPLE * text / 2},
                "encoding": at | {"shape": _by_name(places, SHAPES)},
            },
            {
                "mark": words | {"fontSize": text, "color": "black"},
                "encoding": place | {"text": {"field": "name"}},
            },
        ],
    }


def _columns(names: list[str], sheet: Sheet) -> list[float]:
    """Where each begins, for as many as fit side by side."""
    sizes = [(SAMPLE + 1.2 + ems(name)) * sheet.text for name in names]
    for count in range(min(len(names), MOST_COLUMNS), 0, -1):
        widths = [max(sizes[at::count]) for at in range(count)]
        if sum(widths) <= sheet.total:
            return list(accumulate(widths[:-1], initial=(sheet.total - sum(widths)) / 2 + 1))
    return [1]


def _theme(sheet: Sheet) -> Spec:
    text = sheet.text
    sizes = {"labelFontSize": text, "titleFontSize": text + 0.5, "titlePadding": 0.45 * text}
    inks = {
        "labelColor": "black",
        "titleColor": "black",
        "tickSize": 0.35 * text,
        "gridWidth": text / 14,
    }
    return THEME | {
        "font": sheet.font,
        "title": THEME["title"] | {"fontSize": text + 0.5, "color": "black", "offset": 0.5 * text},
        "axis": THEME["axis"] | sizes | inks,
        "axisY": THEME["axisY"] | {"labelPadding": 0.35 * text},
        "style": {"meaning": {"dy": 2.6 * text, "fontSize": text - 1}},
    }
