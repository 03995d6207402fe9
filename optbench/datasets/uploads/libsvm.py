"""LIBSVM files: on each line a label, and then `index:value` pairs."""

import bz2
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from optbench.datasets.arrays import Array, rarest
from optbench.datasets.raw import RawData
from optbench.datasets.uploads.limit import require_within
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError

FORM = "a line is a label and then index:value pairs with rising indices, as in `-1 3:0.5 7:1`"
MOST_DENSE_FEATURES = 1000
LARGEST = np.finfo(np.float32).max


def read(source: Path, options: UploadOptions, max_bytes: int) -> RawData:
    content = _content(source, max_bytes)
    rows, labels = _parse(content)
    lines = [n for n, line in enumerate(io.BytesIO(content), 1) if re.match(rb"\s*[^\s#]", line)]
    if len(lines) < 2 or not rows.nnz:
        raise SpecError("file", f"needs at least two examples with features; {FORM}")
    faulty = ~(np.abs(labels) <= LARGEST)
    faulty[rows.tocoo().row[~(np.abs(rows.data) <= LARGEST)]] = True
    if faulty.any():
        raise SpecError("file", f"line {lines[faulty.argmax()]} holds a number that is not finite")
    dense_bytes = math.prod(rows.shape) * rows.dtype.itemsize
    is_wide = rows.shape[1] > MOST_DENSE_FEATURES and 4 * rows.nnz < math.prod(rows.shape)
    inputs = csr_array(rows) if is_wide or dense_bytes > max_bytes / 2 else rows.toarray()
    raw = RawData.from_checked({"train": (inputs, labels[:, None])}, options.task)
    return raw.knowing(rarest_class=f"line {lines[rarest(labels)]}")


def _content(source: Path, max_bytes: int) -> bytes:
    content = source.read_bytes()
    if content.startswith(b"BZh"):  # as most of LIBSVM's collection is published
        try:
            content = bz2.BZ2File(io.BytesIO(content)).read(max_bytes + 1)
        except (OSError, EOFError) as error:
            raise SpecError("file", f"is a damaged bz2 file ({error}); fetch it again") from None
        require_within(len(content), max_bytes)
    return b"\n".join(content.removeprefix(b"\xef\xbb\xbf").splitlines())


def _parse(content: bytes) -> tuple[Any, Array]:
    # It takes a second to import.
    from sklearn.datasets import load_svmlight_file  # type: ignore[import-untyped]

    file = io.BytesIO(content)
    try:
        rows, labels = load_svmlight_file(file)
    except (ValueError, OverflowError):
        start = content.rfind(b"\n", 0, file.tell() - 1) + 1
        number, line = content.count(b"\n", 0, start) + 1, content[start : file.tell()].strip()
        shown = line[:60].decode(errors="replace")
        raise SpecError("file", f"line {number} ({shown!r}) is malformed; {FORM}") from None
    return rows, labels
