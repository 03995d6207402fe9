"""A problem's batches, on the device. Runs of one seed share the work of fetching them."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import TensorDataset

from optbench.engine.loaders import Loader, Request
from optbench.engine.order import Order
from optbench.problems.contract import Problem
from optbench.problems.examples import Batch, DeviceDataset, Examples
from optbench.spec.metrics import Split
from optbench.spec.runs import BatchedWorkload, FunctionWorkload, ProblemWorkload, Workload

KEPT_SPLIT_BYTES = 2**28
# A model on a data set is evaluated on this many examples at a time, unless it has a `piece`.
EVALUATED_AT_ONCE = 128
# And on this many where each has few inputs, so that Python would take most of the time.
SMALL_EVALUATED_AT_ONCE, FEW_INPUTS = 512, 256

log = logging.getLogger(__name__)


class Piece(NamedTuple):
    """Examples that go through the model together."""

    batch: Any
    size: int


@dataclass(frozen=True)
class Batches:
    """What a problem's `evaluate` is given. Like a DataLoader, it can be gone through again."""

    pieces: Callable[[], Iterator[Piece]]
    count: int

    def __iter__(self) -> Iterator[Any]:
        return (piece.batch for piece in self.pieces())

    def __len__(self) -> int:
        return self.count


class Feed:
    def __init__(
        self, problem: Problem, workload: Workload, seeds: Sequence[int], device: torch.device
    ) -> None:
        self.sign_of_life: Callable[[], object] = lambda: None
        """To be called at each pass that a step or an evaluation adds."""
        self._problem, self._device, self._steps = problem, device, workload.steps
        self._may_be_changed = workload.is_own
        self.train = self._prepared(problem.train)
        self._held_out = {name: self._prepared(each) for name, each in problem.held_out.items()}
        self.batch_size = self.steps_per_epoch = 1
        self._must_split = False
        if isinstance(workload, BatchedWorkload):
            self.batch_size = workload.examples_per_step
            # Of a large corpus, a problem holds only what the budget needs.
            held = math.ceil(len(self.train) / self.batch_size)
            self.steps_per_epoch = min(workload.steps_per_epoch, held)
            self._must_split = workload.micro_batch is not None
        is_problem = isinstance(workload, ProblemWorkload)
        is_noisy = isinstance(workload, FunctionWorkload) and not workload.is_exact
        self._evaluated_at_once = problem.piece or (
            self.batch_size if is_problem else _evaluated_at_once(self.train)
        )
        self._orders = {seed: self.order([seed]) for seed in seeds}
        self.deterministic = self._orders[seeds[0]].always_the_same and not (is_problem or is_noisy)
        """Whether each step has the same loss, so that a failed search would fail again."""
        self._loader = Loader(problem.train, problem.collate)
        self._latest: dict[int, tuple[int, Any]] = {}
        self._ahead: Iterator[Any] | None = None
        self._next_ahead, self._may_read_ahead = -1, True
        self._kept_splits: dict[Split, list[Piece]] = {}

    def order(self, seeds: Sequence[int]) -> Order:
        return Order(self.train, self.batch_size, self.steps_per_epoch, seeds)

    def pieces(self, seed: int, done: int, whole: bool) -> list[Piece]:
        """The batch of the step that follows `done` steps. `whole` asks for one piece."""
        pieces = self.shared_pieces(seed, done, whole)
        return pieces if pieces[1:] else [Piece(self._own(pieces[0].batch), pieces[0].size)]

    def shared_pieces(self, seed: int, done: int, whole: bool = False) -> list[Piece]:
        """The same, for a caller that leaves them as they are."""
        position, whole = 0 if self.deterministic else done, whole and not self._must_split
        rows, variants = self._orders[seed].rows(done)
        size = rows.shape[0]
        if not (whole or size <= (self._problem.piece or size)):
            return self._split(rows, variants, seed, done)
        if self._latest.get(seed, (-1,))[0] != position and not self._take_from_ahead(done):
            self._latest[seed] = position, self._fetch(rows, variants, seed, done)
        return [Piece(self._latest[seed][1], size)]

    def other_batches(self, seed: int, done: int, count: int) -> Iterator[list[Piece]]:
        for place, draw in enumerate(self._orders[seed].other_draws(done, count)):
            yield self._split(draw[0, 0], draw[1, 0], seed, done, place)

    def held_out(self, split: Split) -> Iterator[Piece]:
        for batch, size in self._kept_splits.get(split) or self._read_split(split):
            self.sign_of_life()
            yield Piece(self._own(batch), size)

    def batches_of(self, split: Split) -> "Batches":
        count = math.ceil(len(self._held_out[split]) / self._evaluated_at_once)
        return Batches(partial(self.held_out, split), count)

    def stop_reading_ahead(self) -> None:
        """Left to the garbage collector, the readers would take seconds to end."""
        self._ahead, self._next_ahead = None, -1

    def _split(self, rows: Tensor, variants: Tensor, seed: int, *position: int) -> list[Piece]:
        size = self._problem.piece or len(rows)
        parts = zip(rows.split(size), variants.split(size), strict=True)
        return [
            Piece(self._fetch(some, their, seed, *position, place), len(some))
            for place, (some, their) in enumerate(parts)
        ]

    def _fetch(self, rows: Tensor, variants: Tensor, seed: int, *position: int) -> Any:
        if isinstance(self.train, DeviceDataset):
            return self.train.take(rows, variants)
        return self._moved(self._loader[Request(rows.tolist(), seed, position)])

    def _take_from_ahead(self, done: int) -> bool:
        """Get every seed's batch of this step from other processes, where that pays."""
        if not (self._may_read_ahead and self._loader.is_slow) or done < self._next_ahead:
            return False
        try:
            if self._ahead is None or done > self._next_ahead:
                self._ahead = self._loader.read_ahead(self._requests(done))
            self._latest = {seed: (done, self._moved(next(self._ahead))) for seed in self._orders}
        except Exception as error:  # A fault of the data's own comes again, in its run.
            log.warning("Not reading ahead any more: %s", str(error).strip().splitlines()[-1:])
            self._ahead, self._may_read_ahead = None, False
            return False
        self._next_ahead = done + 1
        return True

    def _requests(self, start: int) -> Iterator[Request]:
        orders = {seed: self.order([seed]) for seed in self._orders}
        for done in range(start, self._steps):
            for seed, order in orders.items():
                yield Request(order.rows(done)[0].tolist(), seed, (done,))

    def _read_split(self, split: Split) -> Iterator[Piece]:
        dataset, size = self._held_out[split], self._evaluated_at_once
        parts = [range(len(dataset))[at : at + size] for at in range(0, len(dataset), size)]
        if isinstance(dataset, DeviceDataset):
            yield from (Piece(dataset.take(slice(p.start, p.stop)), len(p)) for p in parts)
            return
        loader = Loader(dataset, self._problem.collate)
        requests = [Request([*part], 0, (part.start,)) for part in parts]
        is_ahead = self._ahead is not None
        batches = loader.read_ahead(requests) if is_ahead else map(loader.__getitem__, requests)
        kept, room = [], KEPT_SPLIT_BYTES
        for batch, part in zip(batches, parts, strict=True):
            piece, room = Piece(self._moved(batch), len(part)), room - _bytes(batch)
            kept += [piece] * (room >= 0)
            yield piece
        if room >= 0:
            self._kept_splits[split] = kept

    def _prepared(self, dataset: Any) -> Any:
        """Tensors are moved to the device once, and not collated example by example."""
        if type(dataset) is not TensorDataset or self._problem.collate:
            return dataset
        fits = self._device.type == "cpu" or _bytes(dataset.tensors) <= KEPT_SPLIT_BYTES
        return DeviceDataset(*self._moved(dataset.tensors)) if fits else dataset

    def _moved(self, batch: Any) -> Any:
        return tree_map(lambda leaf: leaf.to(self._device) if hasattr(leaf, "to") else leaf, batch)

    def _own(self, batch: Any) -> Any:
        """A plugin may change its batch in place, and the next pass must not notice."""
        if not self._may_be_changed:
            return batch
        if type(batch) is Batch:  # by far the commonest, and a tenth of a small step by `tree_map`
            return Batch(batch.inputs.clone(), batch.targets.clone())
        return tree_map(lambda x: x.clone() if isinstance(x, Tensor) else deepcopy(x), batch)


def _evaluated_at_once(train: Any) -> int:
    inputs = train.tensors[0] if isinstance(train, Examples) else None
    is_small = (
        inputs is not None and inputs[0].numel() <= FEW_INPUTS and inputs.dtype != torch.int64
    )
    return SMALL_EVALUATED_AT_ONCE if is_small else EVALUATED_AT_ONCE


def _bytes(batch: Any) -> int:
    """Of its tensors and arrays, also in a mapping of a library's own."""
    return sum(
        _bytes([*leaf.values()]) if hasattr(leaf, "keys") else getattr(leaf, "nbytes", 64)
        for leaf in tree_leaves(batch)
    )
