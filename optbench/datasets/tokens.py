"""Tokens that stay on disk, read as windows of one length."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from optbench.datasets.files import DataUnavailable

TOKEN = np.dtype("<u2")
TOKENS_PER_CHUNK = 2**20


@dataclass(frozen=True)
class Shard:
    """`count` tokens that start `offset` bytes into a file."""

    path: Path
    offset: int
    count: int

    def mapped(self) -> NDArray[np.uint16]:
        return np.asarray(np.memmap(self.path, TOKEN, "r", self.offset, (self.count,)))

    def require_within(self, vocabulary: int) -> None:
        for start in range(0, self.count, TOKENS_PER_CHUNK):
            chunk = self.mapped()[start : start + TOKENS_PER_CHUNK]
            if chunk.max() >= vocabulary:
                place = int((chunk >= vocabulary).argmax())
                raise DataUnavailable(
                    f"{self.path}: token number {start + place + 1:,} is {chunk[place]}, beyond "
                    f"the vocabulary of {vocabulary:,}; give the data set its real `vocabulary`"
                )


@dataclass(frozen=True)
class Windows:
    """`size` stretches of the shards laid end to end, one starting every `stride` tokens."""

    shards: Sequence[Shard]
    context: int
    size: int
    stride: int

    def __len__(self) -> int:
        return self.size

    def take(self, rows: Sequence[int]) -> NDArray[np.int64]:
        """[rows, context + 1]: a window's last token is only a target."""
        # Mapped anew for each batch, so that the pages that were read do not stay with the process.
        mapped = cache(Shard.mapped)
        batch = np.empty((len(rows), self.context + 1), np.int64)
        for window, row in zip(batch, rows, strict=True):
            parts = self._parts(row * self.stride, len(window))
            np.concatenate([mapped(shard)[part] for shard, part in parts], out=window)
        return batch

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(shard.count for shard in self.shards)]

    def _parts(self, start: int, length: int) -> Iterator[tuple[Shard, slice]]:
        first, last = (bisect_right(self._starts, at) - 1 for at in (start, start + length - 1))
        for index in range(first, last + 1):
            within = start - self._starts[index]
            yield self.shards[index], slice(max(within, 0), within + length)
