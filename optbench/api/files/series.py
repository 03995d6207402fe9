"""A `Series` as a stream of JSON."""

from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

from numpy.typing import NDArray
from pydantic_core import to_json

from optbench.results.progress import Points

# Encoding holds the interpreter's lock: for a few milliseconds, at this size.
_NUMBERS_AT_ONCE = 50_000
_PIECE_BYTES = 2**20


def to_series_json(name: str, stretches: Iterable[Points], is_thinned: bool) -> Iterator[bytes]:
    """The values wait on disk while the steps go out: read again, they might not match them."""
    yield b'{"name":%b,"step":[' % to_json(name)
    comma = b""
    with SpooledTemporaryFile(_PIECE_BYTES) as values:
        for points in stretches:
            for start in range(0, len(points.step), _NUMBERS_AT_ONCE):
                some = slice(start, start + _NUMBERS_AT_ONCE)
                values.write(comma + _items(points.value[some]))
                yield comma + _items(points.step[some])
                comma = b","
        yield b'],"value":['
        values.seek(0)
        while piece := values.read(_PIECE_BYTES):
            yield piece
    yield b'],"downsampled":%b}' % to_json(is_thinned)


def _items(numbers: NDArray[Any]) -> bytes:
    return to_json(numbers.tolist(), inf_nan_mode="null")[1:-1]
