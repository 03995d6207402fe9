"""A user's own file, checked and converted to the one form that workers read."""

from pathlib import Path

from optbench.datasets import stored
from optbench.datasets.raw import RawData
from optbench.datasets.uploads import delimited, libsvm, npz, parquet, tables, text
from optbench.datasets.uploads.limit import require_within
from optbench.spec.catalog.datasets import DatasetInfo, UploadFormat, UploadOptions
from optbench.spec.errors import SpecError

TABLE_OPTIONS = {"task", "target", "ignore", "keep", "categorical", "decimal"}
OPTIONS: dict[UploadFormat, set[str]] = {
    "npz": {"task", "ignore"},
    "csv": TABLE_OPTIONS | {"header", "encoding"},
    "parquet": TABLE_OPTIONS,
    "libsvm": {"task"},
    "text": {"task", "encoding", "vocabulary"},
}


def convert(
    source: Path, target: Path, name: str, options: UploadOptions, max_bytes: int
) -> DatasetInfo:
    """Write the data in `source` to `target`. Raises SpecError, and then writes nothing."""
    for option in options.model_dump(exclude_defaults=True, exclude={"format"}):
        if option not in OPTIONS[options.format]:
            raise SpecError(option, f"does not apply to {options.format} files; remove it")
    if not source.stat().st_size:
        raise SpecError("file", "is empty")
    require_within(source.stat().st_size, max_bytes)
    raw = _read(source, options, max_bytes)
    arrays = [each for split in raw.splits.values() for each in split.arrays.values()]
    require_within(sum(each.nbytes for each in arrays), max_bytes)
    return raw.describe(name).model_copy(update={"content": stored.write(raw, target)})


def _read(source: Path, options: UploadOptions, max_bytes: int) -> RawData:
    match options.format:
        case "npz":
            return npz.read(source, options, max_bytes)
        case "libsvm":
            return libsvm.read(source, options, max_bytes)
        case "text":
            return text.read(source, options)
        case "csv":
            return tables.examples(delimited.read(source, options, max_bytes), options, max_bytes)
        case "parquet":
            return tables.examples(parquet.read(source, options, max_bytes), options, max_bytes)
