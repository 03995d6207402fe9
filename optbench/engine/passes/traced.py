"""Lanes on a CPU: each run's pass is traced once, and the traces are replayed in turn."""

from collections.abc import Callable, Sequence

import torch

from optbench.engine.loop import Run
from optbench.engine.passes.channels_last import arithmetic_for, gains_from_channels_last
from optbench.engine.passes.lanes import Entries, Graph, Lane, ReplayedPasses
from optbench.engine.passes.modules import DENSE_THREADS_FROM, tried, work_of
from optbench.engine.passes.traces import trace
from optbench.engine.protocols import Unfit
from optbench.engine.randomness import PYTHONS_AND_NUMPYS, Purpose
from optbench.engine.steppers import THREADS_FROM

# Above this, a pass without convolutions spends too little of its time in Python.
MOST_WORK = 2**25


class TracedPasses(ReplayedPasses):
    _capture_is_a_pass = True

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

    def _capture(self, lane: Lane, one_pass: Callable[[], Entries]) -> Graph:
        def seed() -> None:
            number = lane.run.generators.seed_for(Purpose.PASS, self._done)
            torch.default_generator.manual_seed(number)

        def seeded() -> None:
            seed()
            traced.replay()

        seed()
        with lane.repeatable(PYTHONS_AND_NUMPYS), self._traced_arithmetic():
            traced, logged = trace(one_pass)
        self._taken.add(lane)
        return Graph(seeded if traced.draws else traced.replay, logged)

    def _replay(self, graphs: Sequence[tuple[Lane, Graph]]) -> None:
        for lane, graph in graphs:
            if lane not in self._taken:
                graph.replay()
        self._taken.clear()
