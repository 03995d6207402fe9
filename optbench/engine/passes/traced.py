"""Lanes on a CPU: each run's pass is traced once, and the traces are replayed in turn."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.passes.channels_last import arithmetic_for, gains_from_channels_last
from optbench.engine.passes.lanes import Entries, Graph, Lane, ReplayedPasses
from optbench.engine.passes.modules import tried, work_of
from optbench.engine.passes.traces import trace
from optbench.engine.protocols import DENSE_THREADS_FROM, THREADS_FROM, Unfit
from optbench.engine.randomness import PYTHONS_AND_NUMPYS, Purpose

# Above this, a pass without convolutions spends too little of its time in Python.
MOST_WORK = 2**25


class TracedPasses(ReplayedPasses):
    """A capture takes the step's pass, which `_replay` then leaves out."""

    def __init__(self, runs: Sequence[Run]) -> None:
        first = runs[0]
        if first.device.type != "cpu":
            raise Unfit
        work, has_filters = tried(lambda: work_of(first)), gains_from_channels_last(first)
        if work > MOST_WORK and not has_filters:
            raise Unfit
        super().__init__(runs)
        self.gains_from_threads = work >= (THREADS_FROM if has_filters else DENSE_THREADS_FROM)
        self._arithmetic = arithmetic_for(first)
        self._traced_arithmetic = arithmetic_for(first, fuses=True)
        self._taken: set[Lane] = set()
        self._backup = _Backup(but_for=[self.grads, self._losses])

    def _later_pass(self) -> Tensor:
        self._backup.renew()
        try:
            return super()._later_pass()
        except Unfit:
            self._backup.put_back()
            raise

    def _capture(self, lane: Lane, one_pass: Callable[[], Entries]) -> Graph:
        def seed() -> None:
            number = lane.run.generators.seed_for(Purpose.PASS, self._done)
            torch.default_generator.manual_seed(number)

        def seeded() -> None:
            seed()
            traced.replay()

        seed()
        with lane.repeatable(PYTHONS_AND_NUMPYS), self._traced_arithmetic():
            traced, logged = trace(one_pass, self._backup.include)
        self._taken.add(lane)
        return Graph(seeded if traced.draws else traced.replay, logged)

    def _replay(self, graphs: Sequence[tuple[Lane, Graph]]) -> None:
        for lane, graph in graphs:
            if lane not in self._taken:
                tried(graph.replay)
        self._taken.clear()


class _Backup:
    """The memory that passes change, such as buffers, as it was before the step."""

    def __init__(self, but_for: Sequence[Tensor]) -> None:
        self._known = {x.untyped_storage() for x in but_for}
        self._originals, self._copies = list[Tensor](), list[Tensor]()

    def include(self, x: Tensor) -> None:
        if (memory := x.untyped_storage()) not in self._known:
            self._known.add(memory)
            self._originals.append(torch.empty(0, dtype=torch.uint8).set_(memory))
            self._copies.append(self._originals[-1].clone())

    def renew(self) -> None:
        if self._copies:
            torch._foreach_copy_(self._copies, self._originals)

    def put_back(self) -> None:
        if self._copies:
            torch._foreach_copy_(self._originals, self._copies)
