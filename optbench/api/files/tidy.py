"""Record batches as a stream of CSV or Parquet."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from optbench.store.reads.exports import SCHEMA

_CSV_ROWS_AT_ONCE = 50_000


def to_parquet(batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    sink = io.BytesIO()
    writer = parquet.ParquetWriter(
        sink,
        SCHEMA,
        compression="zstd",
        use_dictionary=[name for name in SCHEMA.names if name not in ("step", "value")],
        column_encoding={"step": "DELTA_BINARY_PACKED", "value": "BYTE_STREAM_SPLIT"},
        write_statistics=["series"],
    )
    with writer:
        for batch in batches:
            writer.write_batch(batch)
            yield _drained(sink)
    yield _drained(sink)


def to_csv(batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    sink = io.BytesIO()
    with csv.CSVWriter(sink, SCHEMA) as writer:
        for batch in batches:
            inert = pa.record_batch(list(map(_without_formulas, batch.columns)), schema=SCHEMA)
            for start in range(0, len(inert), _CSV_ROWS_AT_ONCE):
                writer.write_batch(inert.slice(start, _CSV_ROWS_AT_ONCE))
                yield _drained(sink)
    yield _drained(sink)


def rows_to_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """With a column for each key that any row has."""
    names = {name: None for row in rows for name in row}
    columns = [pa.array([row.get(name) for row in rows]) for name in names]
    coded = [each.dictionary_encode() if each.type == pa.string() else each for each in columns]
    sink = io.BytesIO()
    csv.write_csv(pa.table(list(map(_without_formulas, coded)), list(names)), sink)
    return sink.getvalue()


def _without_formulas(column: pa.Array) -> pa.Array:
    """A spreadsheet takes a cell that starts with an apostrophe as text."""
    if not isinstance(column, pa.DictionaryArray):
        return column
    words = pc.replace_substring_regex(column.dictionary, r"^(\s*[=+@-])", r"'\1")
    return pa.DictionaryArray.from_arrays(column.indices, words)


def _drained(sink: io.BytesIO) -> bytes:
    written = sink.getvalue()
    sink.seek(0)
    sink.truncate()
    return written
