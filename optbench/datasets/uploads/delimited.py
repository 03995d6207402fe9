"""CSV files, as people and spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from optbench.datasets.arrays import Array
from optbench.datasets.uploads.columns import TARGET_NAMES, Column, Table, key, trimmed, wanted
from optbench.datasets.uploads.limit import BYTES_PER_VALUE, require_within
from optbench.datasets.uploads.text import DELIMITERS, HEAD_CHARACTERS, opened
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError

HEAD_ROWS = 50
TOTALS = {"total", "totals", "grand total", "sum", "subtotal"}


class Row(NamedTuple):
    number: int
    cells: list[str]
    delimiter: str

    @property
    def width(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def read(source: Path, options: UploadOptions, max_bytes: int) -> Table:
    with opened(source, options.encoding) as file:
        header = _header(file.read(HEAD_CHARACTERS).split("\n"), options)
        names = [cell.strip() for cell in header.cells]
        kept = wanted(names, options)
        cells, rows = _below(header, _lines(file, header.delimiter), max_bytes)
    columns = [Column(name, trimmed(cells[i :: len(names)]), rows) for i, name in enumerate(names)]
    if len(rows) and _ends_in_total(columns[0].values):
        raise SpecError("file", f"row {rows[-1]} is a total, not an example; remove it")
    # A first column without a name is the row numbers that pandas and R write.
    for column in (columns[i] for i in kept if i and not names[i]):
        column.refuse(column.matches("(?s).+"), "is under no heading; add one")
    return Table([columns[i] for i in kept if names[i]], "." if header.delimiter == "," else None)


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _header(lines: list[str], options: UploadOptions) -> Row:
    """The row that names the target tells both the delimiter and where any titles end."""
    rows: list[Row] = []
    for delimiter in DELIMITERS:
        split = (Row(*row, delimiter) for row in enumerate(_rows(lines, delimiter), start=1))
        with suppress(csv.Error):  # Split at the wrong delimiter, quotes make no sense.
            rows += islice((row for row in split if row.width), HEAD_ROWS)
    if not (rows := [row for row in rows if row.width > 1]):
        raise SpecError("file", "needs a header row and columns, split by , ; | or tabs")
    if options.header is False:
        splits = Counter(row.delimiter for row in rows)
        _, cells, delimiter = max(rows, key=lambda r: (splits[r.delimiter], r.delimiter != ","))
        last = str(len(cells)) if cells[-1].strip() else ""
        return Row(0, [*map(str, range(1, len(cells))), last], delimiter)
    sought = {key(options.target)} if options.target else set(TARGET_NAMES)
    rows = [row for row in rows if sought.intersection(map(key, row.cells))] or rows
    # The header may lack one name, above row numbers.
    least = max(row.width for row in rows) - 1
    return min((r for r in rows if r.width >= least), key=lambda row: (row.number, -row.width))


def _lines(file: TextIO, delimiter: str) -> list[str]:
    """One for each row. A text file yields no \\r, so that parts the cells."""
    file.seek(0)
    if '"' not in (text := file.read()):
        return text.replace(delimiter, "\r").split("\n")
    file.seek(0)
    lines: list[str] = []
    try:
        lines += map("\r".join, _rows(file, delimiter))
    except csv.Error as error:
        raise SpecError("file", f"row {len(lines) + 1}: {error}; mend its quotes") from None
    return lines


def _below(header: Row, lines: list[str], max_bytes: int) -> tuple[pa.Array, Array]:
    """The examples' cells, end to end, and their rows' numbers as in a spreadsheet."""
    filled = np.flatnonzero(np.fromiter(map(str.strip, lines), bool))
    filled, width = filled[filled >= header.number], len(header.cells)
    require_within(len(filled) * width * BYTES_PER_VALUE, max_bytes)
    rows = pc.split_pattern(pa.array(lines, "large_utf8").take(filled), "\r")
    if (uneven := np.flatnonzero(np.asarray(rows.value_lengths()) != width)).size:
        cells, mend = rows[uneven[0]].as_py(), "mend it, and quote cells that hold the delimiter"
        row = f"row {filled[uneven[0]] + 1} ({header.delimiter.join(cells)[:40]!r})"
        raise SpecError("file", f"{row} has {len(cells)} cells, not {width}; {mend}")
    return rows.values, filled + 1


def _ends_in_total(first: pa.Array) -> bool:
    last = first[-1].as_py()
    return key(last).rstrip(":") in TOTALS and first.index(last).as_py() == len(first) - 1
