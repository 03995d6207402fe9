"""A table's columns as features and targets."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from optbench.datasets.arrays import MOST_CLASSES, Array, rarest
from optbench.datasets.raw import RawData
from optbench.datasets.uploads import numbers
from optbench.datasets.uploads.columns import Column, Table, key, position, target_position
from optbench.datasets.uploads.limit import BYTES_PER_VALUE, require_within
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError

MOST_CATEGORIES = 256
FEW = 20
# Where most classes have this many examples, one with a single example is a slip of the pen.
USUAL_CLASS = 5
IDENTIFIERS = {"id", "index", "unnamed: 0"}
INVISIBLE = {"Cc", "Cf"}  # Unicode's controls and formatting marks


class Categories(NamedTuple):
    codes: Array
    size: int


def examples(table: Table, options: UploadOptions, max_bytes: int) -> RawData:
    columns = table.columns
    if len(columns) < 2 or len(columns[0].rows) < 2:
        raise SpecError("file", "needs at least two rows, and a column besides the target")
    names = [column.name for column in columns]
    target = target_position(names, options.target)
    if options.header is None and options.format == "csv":
        _require_heading(columns[target])
    declared = {position(names, name, "categorical") for name in options.categorical}
    kept = declared | {position(names, name, "keep") for name in options.keep}
    numeric = {i: c for i, c in enumerate(columns) if i not in declared and numbers.is_numeric(c)}
    if options.task == "regression":
        numeric[target] = columns[target]
    mark = options.decimal or numbers.decimal_mark(numeric.values(), table.decimal)

    if target in numeric:
        targets, task = numbers.parse(columns[target], mark), options.task
    else:
        targets = _classes(columns[target], declared=target in declared)
        task = options.task or "classification"
    features = []
    for i, column in enumerate(columns):
        if i != target:
            features.append(_feature(column, mark if i in numeric else None, i in declared))
            if i not in kept and (key(column.name) in IDENTIFIERS or _names_rows(features[-1])):
                mend = "`ignore` it, or if it is a real feature, `keep` it"
                raise SpecError("ignore", f"column {column.name[:80]!r} only names rows; {mend}")
    raw = RawData.from_arrays((_matrix(features, len(targets), max_bytes), targets), task=task)
    stray = f"row {columns[target].rows[rarest(targets)]}"
    return raw.knowing(target=names.pop(target), features=names, rarest_class=stray)


def _require_heading(target: Column) -> None:
    """Without a header, the first example would be taken for one."""
    heading = replace(target, values=pa.array([target.name]))
    if heading.matches(numbers.ANY_NUMBER).any() or target.values.index(target.name).as_py() >= 0:
        raise SpecError(
            "header",
            f"{target.name[:80]!r} is a value of its column, so the file seems to have no header; "
            "give `header: false` and the column's number as `target`, or else `header: true`",
        )


def _names_rows(feature: Array | Categories) -> bool:
    """In a file that is sorted by its target, such a column gives the answer away."""
    if isinstance(feature, Categories):
        return feature.size > max(FEW, len(feature.codes) / 2)
    if (feature != feature.round()).any() or not (gaps := np.diff(np.sort(feature))).all():
        return False
    # Evenly spaced, or with rows left out: n draws from fewer than n²/20 values would repeat one.
    return bool((n := len(gaps)) >= 4 and gaps.sum() / gaps.min() <= max(n, n**2 / FEW))


def _classes(column: Column, declared: bool) -> Array:
    if column.is_text:
        column.refuse(
            column.matches("" if declared else numbers.MISSING), "is no class; remove the row"
        )
    codes = _categories(column, MOST_CLASSES, declared).codes
    if not declared and np.median(counts := np.bincount(codes)) >= USUAL_CLASS:
        lone = column.by_row(places := np.arange(len(column.values)))[counts[codes] == 1]
        mend = "mend it, or name the column in `categorical`"
        column.refuse(np.isin(places, lone), f"is alone in its class; {mend}")
    return codes


def _feature(column: Column, mark: str | None, declared: bool) -> Array | Categories:
    """Numbers with the decimal `mark`, or without one, categories."""
    return numbers.parse(column, mark) if mark else _categories(column, MOST_CATEGORIES, declared)


def _categories(column: Column, most: int, declared: bool) -> Categories:
    """Numbered in alphabetical order, so that they do not depend on the order of rows."""
    encoded = column.values.cast(pa.large_string()).fill_null("").dictionary_encode()
    if len(encoded.dictionary) > most:
        raise SpecError(
            "file",
            f"column {column.name[:80]!r} has {len(encoded.dictionary):,} different values, over "
            f"the limit of {most:,} for text; `ignore` it, or group its values",
        )
    names = [
        " ".join(name.split()) for name in pc.utf8_normalize(encoded.dictionary, "NFC").tolist()
    ]
    index = column.by_row(np.asarray(encoded.indices))
    if not declared:
        _require_one_spelling(replace(column, values=encoded.dictionary, index=index), names)
    ordered = sorted(set(names), key=lambda name: (key(name), name))
    codes = {name: code for code, name in enumerate(ordered)}
    return Categories(np.array([codes[name] for name in names], np.int32)[index], len(codes))


def _require_one_spelling(column: Column, names: list[str]) -> None:
    """`names` are its distinct values. One that only looks like another would be a new class."""
    first: dict[str, str] = {}
    for place, name in enumerate(names):
        visible = "".join(each for each in name if unicodedata.category(each) not in INVISIBLE)
        if (other := first.setdefault(key(visible).rstrip("."), name)) != name:
            mend = "use one spelling, or name the column in `categorical`"
            column.refuse(np.arange(len(names)) == place, f"is also spelled {other[:40]!r}; {mend}")


def _matrix(features: Iterable[Array | Categories], rows: int, max_bytes: int) -> Array:
    """Categories become one-hot columns, once it is known that they fit."""
    sized = [(each, each.size if isinstance(each, Categories) else 1) for each in features]
    width = sum(size for _, size in sized)
    require_within(rows * width * BYTES_PER_VALUE, max_bytes)
    matrix = np.zeros((rows, width), np.float32, order="F")
    start = 0
    for feature, size in sized:
        if isinstance(feature, Categories):
            matrix[np.arange(rows), start + feature.codes] = 1
        else:
            matrix[:, start] = feature
        start += size
    return matrix
