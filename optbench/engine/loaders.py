"""Reading batches from any torch Dataset: here, or ahead of time in other processes."""

import fcntl
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from optbench.engine.randomness import GlobalGenerators, Purpose

# Handing a batch from one process to another takes about a millisecond.
SLOW_BATCH_SECONDS = 0.002
SLOW_EXAMPLE_SECONDS = 0.00004
TIMED_BATCHES = 3
LEAST_PROCESSES, MOST_PROCESSES = 2, 8


class Request(NamedTuple):
    """Some examples, and what the random numbers of their transforms follow from."""

    rows: list[int]
    seed: int
    position: tuple[int, ...]


class Loader(Dataset[Any]):
    """A request gives the same batch in whichever process it is read."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any] | None) -> None:
        self._dataset, self._collate = dataset, collate or default_collate
        self._quick_reads = self._slow_reads = 0

    @property
    def is_slow(self) -> bool:
        """Whether reading ahead would pay. It takes a fork, which is safe only on Linux."""
        return self._slow_reads >= TIMED_BATCHES > self._quick_reads and sys.platform == "linux"

    def __getitem__(self, request: Request) -> Any:
        generators = GlobalGenerators(request.seed, torch.device("cpu"), for_plugin=True)
        with generators.preserved():
            generators.seed(Purpose.EXAMPLES, *request.position)
            start, many = time.perf_counter(), getattr(self._dataset, "__getitems__", None)
            examples = many(request.rows) if many else [self._dataset[row] for row in request.rows]
            batch, seconds = self._collate(examples), time.perf_counter() - start
        is_slow = seconds > max(SLOW_BATCH_SECONDS, SLOW_EXAMPLE_SECONDS * len(request.rows))
        self._slow_reads += is_slow
        self._quick_reads += not is_slow
        return batch

    def read_ahead(self, requests: Iterable[Request]) -> Iterator[Any]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=requests,
            collate_fn=lambda batch: batch,
            num_workers=min(max(torch.get_num_threads(), LEAST_PROCESSES), MOST_PROCESSES),
            multiprocessing_context="fork",
            worker_init_fn=_reopen_files,
            generator=torch.Generator(),  # or it would draw from the run's
        )
        return iter(loader)


def _reopen_files(_: int) -> None:
    """A fork shares its parent's place in each open file, so their reads would get mixed up."""
    for link in Path("/proc/self/fd").iterdir():
        number = int(link.name)
        with suppress(OSError):
            if link.is_file() and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                own = os.open(link, os.O_RDONLY)
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, number)
                os.close(own)
