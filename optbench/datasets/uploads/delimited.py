"""CSV files, as people and spreadsheets save them."""

import csv
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from optbench.datasets.arrays import Array
from optbench.datasets.uploads.columns import TARGET_NAMES, Column, Table, key, trimmed, wanted
from optbench.datasets.uploads.limit import BYTES_PER_VALUE, require_within
from optbench.datasets.uploads.text import NOT_UTF8
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError

DELIMITERS = ",;\t|"
HEAD_CHARACTERS = 2**19
HEAD_ROWS = 50
BLOCK_BYTES = 2**23
MOST_BLANK_ROWS = 100_000
TOTALS = {"total", "totals", "grand total", "sum", "subtotal"}


class Header(NamedTuple):
    delimiter: str
    row: int
    names: list[str]

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


def read(source: Path, options: UploadOptions, max_bytes: int) -> Table:
    header = _header(source, options.target)
    kept = wanted(header.names, options)
    # Even an empty line is read as a whole row of cells.
    require_within(_count_lines(source) * len(header.names) * BYTES_PER_VALUE, max_bytes)
    cells, rows = _cells(source, header)
    filled = np.zeros(len(rows), bool)
    for values in cells:
        filled |= np.asarray(pc.not_equal(values, ""))
    if not filled.all():
        rows, mask = rows[filled], pa.array(filled)
        cells = [values.filter(mask) for values in cells]
    if len(rows) and _ends_in_total(cells[0]):
        raise SpecError("file", f"row {rows[-1]} is a total, not an example; remove it")
    columns = [Column(header.names[i], cells[i], rows) for i in kept]
    for i, column in zip(kept, columns, strict=True):
        # A first column without a name is the row numbers that pandas and R write.
        if i and not column.name:
            column.refuse(column.matches("(?s).+"), "is under no heading; add one")
    named = [column for column in columns if column.name]
    return Table(named, decimal="." if header.delimiter == "," else None)


def _count_lines(source: Path) -> int:
    with source.open(encoding="latin-1") as file:
        return sum(block.count("\n") for block in iter(lambda: file.read(HEAD_CHARACTERS), ""))


def _ends_in_total(first_column: pa.ChunkedArray) -> bool:
    last = first_column[-1].as_py()
    return (
        key(last).rstrip(":") in TOTALS
        and first_column.index(last).as_py() == len(first_column) - 1
    )


def _header(source: Path, target: str | None) -> Header:
    """The row that names the target tells both the delimiter and where any titles end."""
    try:
        with source.open(encoding="utf-8-sig") as file:
            lines = file.read(HEAD_CHARACTERS).split("\n")
    except UnicodeDecodeError:
        raise SpecError("file", NOT_UTF8) from None
    rows = [row for each in DELIMITERS for row in _rows(lines, each) if row.width > 1]
    if not rows:
        raise SpecError(
            "file", "needs a header row of two or more columns, split by commas, semicolons or tabs"
        )
    sought = {key(target)} if target else set(TARGET_NAMES)
    rows = [row for row in rows if sought.intersection(map(key, row.names))] or rows
    # The header may lack one name, above row numbers.
    least = max(row.width for row in rows) - 1
    return min((row for row in rows if row.width >= least), key=lambda row: (row.row, -row.width))


def _rows(lines: list[str], delimiter: str) -> list[Header]:
    rows = []
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for number, cells in enumerate(islice(reader, HEAD_ROWS), start=1):
            rows.append(Header(delimiter, number, [cell.strip() for cell in cells]))
    except csv.Error:
        pass  # Split at the wrong delimiter, a long row is one overlong cell.
    return rows


def _cells(source: Path, header: Header) -> tuple[list[pa.ChunkedArray], Array]:
    """The text of each column below the header, and the rows' numbers."""
    skipped: list[int] = []
    uneven: list[arrow_csv.InvalidRow] = []

    def on_uneven(row: arrow_csv.InvalidRow) -> str:
        blank = not row.text.replace(header.delimiter, "").strip()
        if row.number <= header.row or (blank and len(skipped) < MOST_BLANK_ROWS):
            skipped.append(row.number)
            return "skip"
        uneven.append(row)
        return "error"

    names = [str(i) for i in range(len(header.names))]
    try:
        # Opened here, because pyarrow would decompress a path that ends in .gz.
        with pa.OSFile(str(source)) as file:
            table = arrow_csv.read_csv(
                file,
                # Rows are numbered only when one thread reads them.
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=BLOCK_BYTES
                ),
                arrow_csv.ParseOptions(
                    delimiter=header.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_uneven,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
    except pa.ArrowInvalid as error:
        raise SpecError("file", _uneven(uneven[0]) if uneven else _unreadable(error)) from None
    rows = np.delete(np.arange(table.num_rows + len(skipped)), np.array(skipped, int) - 1) + 1
    above = int((rows <= header.row).sum())
    cells = table.slice(above).columns
    del table  # so that each column is freed as its trimmed copy replaces it
    for i in range(len(cells)):
        cells[i] = trimmed(cells[i])
    return cells, rows[above:]


def _uneven(row: arrow_csv.InvalidRow) -> str:
    return (
        f"row {row.number} ({row.text[:40]!r}) has {row.actual_columns} cells, but the header has "
        f"{row.expected_columns}; mend or remove it, and quote cells that hold the delimiter"
    )


def _unreadable(error: Exception) -> str:
    return NOT_UTF8 if "UTF8" in str(error) else f"is not a CSV table: {str(error)[:200]!r}"
