"""Numbers as they are written in a table: with either decimal mark, grouping, and a unit sign."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from optbench.datasets.arrays import Array
from optbench.datasets.uploads.columns import Column

OTHER_MARK = {".": ",", ",": "."}
GAP = r"\p{Zs}?"
CURRENCY = r"\p{Sc}"


def _written_with(mark: str) -> str:
    separator = rf"[{OTHER_MARK[mark]}\p{{Zs}}'’]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?"
    before = rf"(?:[-+−]?(?:{CURRENCY}{GAP})?|{CURRENCY}{GAP}[-+−])"
    return rf"{before}{digits}(?:{GAP}(?:%|{CURRENCY}))?"


NUMBER = {mark: _written_with(mark) for mark in OTHER_MARK}
ANY_NUMBER = "|".join(NUMBER.values())
# Dates, times and numbers with a unit start with a number, or hold a year or a pair of numbers.
MEASURED = r"(?s)\W{0,3}\d.*|.*\b(?:(?:19|20)\d\d|\d+\W+\d+)\b.*"
MISSING = r"(?i)|#?n/a|na|nan|null|\?"


def is_numeric(column: Column) -> bool:
    """One number is enough: a typo must be reported, and not turn a column into categories."""
    if not column.is_text or re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", column.values[0].as_py()):
        return True
    matches = replace(column, values=column.values.unique()).matches
    return bool(matches(ANY_NUMBER).any() or (matches(MEASURED) | matches(MISSING)).all())


def decimal_mark(columns: Iterable[Column], usual: str | None) -> str:
    """The mark that the first telling number shows, since 1,234 can be read both ways."""
    undecided = []
    for column in columns:
        if column.is_text and (marked := column.matches(r".*[.,].*")).any():
            point, comma = (column.matches(NUMBER[mark]) for mark in ".,")
            if (telling := point != comma).any():
                return "." if point[telling.argmax()] else ","
            undecided.append((column, point & (column.matches(".*,.*") if usual else marked)))
    for column, ambiguous in undecided:
        column.refuse(ambiguous, "can be read two ways; set `decimal` to '.' or ','")
    return usual or "."


def parse(column: Column, mark: str) -> Array:
    """One float64 for each row."""
    values = _plain(column) if mark == "." or not column.is_text else None
    if values is None:
        values = _formatted(column, mark)
    column.refuse(
        ~(np.abs(values) <= np.finfo(np.float32).max),
        "is not a finite number; mend it, or remove the row",
    )
    return column.by_row(values + 0.0)  # which turns -0 into 0


def _plain(column: Column) -> Array | None:
    try:
        return np.asarray(column.values.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _formatted(column: Column, mark: str) -> Array:
    valid = column.matches(NUMBER[mark])
    if not valid.all():
        column.refuse(
            column.matches(""),
            "is not a number; fill it in, remove the row, or `ignore` the column",
        )
        column.refuse(
            ~valid & column.matches(NUMBER[OTHER_MARK[mark]]),
            f"does not use the decimal mark {mark!r}; use one mark throughout, or set `decimal`",
        )
        column.refuse(
            ~valid, "is not a number; mend it, or name the column in `categorical` or `ignore`"
        )
    text = pc.replace_substring(column.values, "−", "-")
    text = pc.replace_substring_regex(text, rf"[^-+\deE{mark}]", "")
    values = np.asarray(pc.replace_substring(text, mark, ".").cast(pa.float64()))
    return np.where(np.asarray(pc.ends_with(column.values, "%")), values / 100, values)
