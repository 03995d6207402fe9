"""Parquet files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from optbench.datasets.arrays import Array
from optbench.datasets.uploads.columns import Column, Table, trimmed, wanted
from optbench.datasets.uploads.limit import BYTES_PER_VALUE, require_within
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError

PANDAS_INDEX = "__index_level_"


def read(source: Path, options: UploadOptions, max_bytes: int) -> Table:
    try:
        with pq.ParquetFile(source) as file:
            schema, metadata = file.schema_arrow, file.metadata
        fields = [schema.field(i) for i in wanted(schema.names, options)]
        names = [field.name for field in fields if not field.name.startswith(PANDAS_INDEX)]
        for field in fields:
            _require_plain(field)
        # Only whole row groups: a damaged `group.column(i)` makes pyarrow abort the process.
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        require_within(sum(group.total_byte_size for group in groups), max_bytes)
        require_within(
            sum(group.num_rows for group in groups) * len(names) * BYTES_PER_VALUE, max_bytes
        )
        # As dictionaries, so that one long string in every row is held only once.
        with pq.ParquetFile(source, read_dictionary=names) as file:
            table = file.read(names, use_threads=False)
        table.validate(full=True)
        rows = np.arange(1, table.num_rows + 1)
        return Table([_column(name, table[name], rows) for name in names], decimal=".")
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        cause = str(error).replace(str(source), "")[:200]
        raise SpecError(
            "file", f"cannot be read as Parquet ({cause!r}); save it again with pandas or pyarrow"
        ) from None


def _require_plain(field: pa.Field) -> None:
    kind = field.type
    if kind.num_fields or pa.types.is_fixed_size_binary(kind) or hasattr(kind, "storage_type"):
        raise SpecError(
            "file",
            f"column {field.name[:80]!r} holds neither single numbers nor text; "
            "`ignore` it, or upload arrays as npz",
        )


def _column(name: str, values: pa.ChunkedArray, rows: Array) -> Column:
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return Column(name, values.cast(pa.float64(), safe=False).combine_chunks(), rows)
    encoded = values.dictionary_encode().combine_chunks()
    # A null is an empty cell, as in a CSV file.
    texts = pa.concat_arrays([trimmed(encoded.dictionary), pa.array([""], "large_string")])
    codes = encoded.indices.cast(pa.int64()).fill_null(len(encoded.dictionary))
    used, index = np.unique(np.asarray(codes), return_inverse=True)
    return Column(name, texts.take(used), rows, index)
