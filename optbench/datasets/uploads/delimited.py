"""CSV files, as people and spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from optbench.datasets.uploads.columns import TARGET_NAMES, Column, Table, key, trimmed, wanted
from optbench.datasets.uploads.limit import BYTES_PER_VALUE, require_within
from optbench.datasets.uploads.text import DELIMITERS, HEAD_CHARACTERS, opened
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError

HEAD_ROWS = 50
CELLS_PER_BLOCK = 2**20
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
        file.seek(0)
        names = [cell.strip() for cell in header.cells]
        kept, rows = wanted(names, options), _examples(_rows(file, header.delimiter), header)
        numbers: list[int] = []
        blocks = []
        while cells := _block(rows, numbers):
            require_within(len(numbers) * len(names) * BYTES_PER_VALUE, max_bytes)
            by_column = np.arange(len(cells)).reshape(-1, len(names)).T
            blocks.append([cells.take(each) for each in by_column])
    places = np.array(numbers)
    columns = [
        Column(name, trimmed(pa.chunked_array([each[i] for each in blocks], "large_utf8")), places)
        for i, name in enumerate(names)
    ]
    if numbers and _ends_in_total(columns[0].values):
        raise SpecError("file", f"row {numbers[-1]} is a total, not an example; remove it")
    # A first column without a name is the row numbers that pandas and R write.
    for column in (columns[i] for i in kept if i and not names[i]):
        column.refuse(column.matches("(?s).+"), "is under no heading; add one")
    return Table([columns[i] for i in kept if names[i]], "." if header.delimiter == "," else None)


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Those that are not blank, numbered as in a spreadsheet."""
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 0
    try:
        for number, cells in enumerate(reader, start=1):
            if any(map(str.strip, cells)):
                yield Row(number, cells, delimiter)
    except csv.Error as error:
        raise SpecError("file", f"row {number + 1}: {error}; mend its quotes") from None


def _header(lines: list[str], options: UploadOptions) -> Row:
    """The row that names the target tells both the delimiter and where any titles end."""
    rows: list[Row] = []
    for delimiter in DELIMITERS:
        with suppress(SpecError):  # Split at the wrong delimiter, quotes make no sense.
            rows += (row for row in islice(_rows(lines, delimiter), HEAD_ROWS) if row.width > 1)
    if not rows:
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


def _examples(rows: Iterator[Row], header: Row) -> Iterator[Row]:
    for row in (row for row in rows if row.number > header.number):
        if len(row.cells) != len(header.cells):
            raise SpecError(
                "file",
                f"row {row.number} ({row.delimiter.join(row.cells)[:40]!r}) has {len(row.cells)} "
                f"cells, not {len(header.cells)}; mend it, and quote cells that hold the delimiter",
            )
        yield row


def _block(rows: Iterator[Row], numbers: list[int]) -> pa.Array:
    """The next rows' cells, end to end. Their numbers are added to `numbers`."""
    cells: list[str] = []
    while len(cells) < CELLS_PER_BLOCK and (row := next(rows, None)):
        numbers.append(row.number)
        cells += row.cells
    return pa.array(cells, pa.large_string())


def _ends_in_total(first: pa.ChunkedArray) -> bool:
    last = first[-1].as_py()
    return key(last).rstrip(":") in TOTALS and first.index(last).as_py() == len(first) - 1
