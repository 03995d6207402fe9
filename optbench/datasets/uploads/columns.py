"""The columns of a table, and which of them a user means."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from optbench.datasets.arrays import Array
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError, unknown

TARGET_NAMES = ("target", "label")
MOST_COLUMNS = 20_000
MOST_LISTED = 20


@dataclass(frozen=True)
class Column:
    name: str
    values: pa.Array
    """Numbers, or trimmed text."""
    rows: Array
    """Each row's number, as the user would count it."""
    index: Array | None = None
    """Where given, `values` are the distinct ones, and this says which of them each row holds."""

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_large_string(self.values.type))

    def by_row(self, by_value: Array) -> Array:
        return by_value if self.index is None else by_value[self.index]

    def matches(self, pattern: str) -> Array:
        """For each of `values`, whether all of it matches."""
        return np.asarray(pc.match_substring_regex(self.values, f"^(?:{pattern})$"))

    def refuse(self, faulty: Array, message: str) -> None:
        """Raise for the first row whose value is marked in `faulty`, if there is one."""
        if faulty.any():
            row = int(self.by_row(faulty).argmax())
            value = self.values[row if self.index is None else int(self.index[row])].as_py()
            cell = "an empty cell" if value in (None, "") else repr(str(value)[:40])
            place = f"row {self.rows[row]}, column {self.name[:80]!r}"
            raise SpecError("file", f"{place}: {cell} {message}")


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    decimal: str | None = None
    """The decimal mark to assume where no number shows it."""


def key(name: str) -> str:
    """A column's name, without the differences that nobody means."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(text.cast(pa.large_string()))


def position(names: Sequence[str], asked: str, field: str) -> int:
    found = [i for i, name in enumerate(names) if name == asked] or [
        i for i, name in enumerate(names) if key(name) == key(asked)
    ]
    if not found:
        known = [name[:80] for name in names[-10 * MOST_LISTED :]]
        raise SpecError(field, unknown("column", asked, known))
    if len(found) > 1:
        raise SpecError(field, f"several columns are named {asked!r}; rename them")
    return found[0]


def target_position(names: Sequence[str], asked: str | None) -> int:
    if asked:
        return position(names, asked, "target")
    found = [i for i, name in enumerate(names) if key(name) in TARGET_NAMES]
    if len(found) != 1:
        listed = ", ".join(repr(name[:80]) for name in names[-MOST_LISTED:])
        mend = "If those are data, give `header: false` and the column's number"
        raise SpecError("target", f"name the column to predict, from these: {listed}. {mend}")
    return found[0]


def wanted(names: Sequence[str], options: UploadOptions) -> list[int]:
    """The positions of the columns that are not ignored."""
    if len(names) > MOST_COLUMNS:
        raise SpecError("file", f"has over {MOST_COLUMNS:,} columns; upload it as npz")
    ignored = {position(names, name, "ignore") for name in options.ignore}
    if target_position(names, options.target) in ignored:
        raise SpecError("ignore", "cannot hold the target column")
    return [i for i in range(len(names)) if i not in ignored]
