"""Each run's pass, captured once and then replayed without its Python.

On a GPU these are CUDA graphs, side by side on streams of their own.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from optbench.engine.feed import Piece
from optbench.engine.lockstep.cohort import uncompiled
from optbench.engine.loop import Run
from optbench.engine.passes.batches import HeldBatches
from optbench.engine.passes.blocks import compiled_blocks, repays_compiling
from optbench.engine.passes.channels_last import ChannelsLast, gains_from_channels_last
from optbench.engine.passes.modules import ModulePasses, dense, log_for, saved, tried
from optbench.engine.passes.python_state import PythonState
from optbench.engine.passes.traces import refusing_unseen_access
from optbench.engine.passes.tracks import Track
from optbench.engine.protocols import Unfit
from optbench.engine.randomness import ALL_ON_HOST, HostGenerator, Purpose, watch_host_generators
from optbench.logbook import Notepad

DEVICE_TYPE = "cuda"

Entries = dict[str, Any]


class Graph(NamedTuple):
    replay: Callable[[], None]
    logged: Entries
    """A replay writes its tensors anew."""


class Lane:
    """A copy of the run's module with trained parameters of its own. Other tensors are `shared`.

    Views of the stack's weights are misaligned, which on a GPU rules out the fastest kernels.
    """

    def __init__(self, run: Run, weights: list[Tensor], grads: list[Tensor], loss: Tensor) -> None:
        self.run, self._weights, self._grads, self._loss = run, weights, grads, loss
        trained = {*map(id, run.params)}
        self.shared = [x for x in PythonState(run.model, None).tensors if id(x) not in trained]
        self._params = [nn.Parameter(x if x.is_cpu else x.clone()) for x in weights]
        memo = {id(x): x for x in self.shared}
        memo |= zip(map(id, run.params), self._params, strict=True)
        self.stand_in = run.stand_in(deepcopy(run.model, memo))
        self.graphs: dict[int, Graph] = {}
        """By the id of the held batch that each reads."""

    def one_pass(self, pieces: list[Piece]) -> Entries:
        if not self._loss.is_cpu:
            with torch.no_grad():
                torch._foreach_copy_([*self._params], self._weights)
        if self.run.spec.workload.plugins:  # which may change their batch in place
            pieces = tree_map_only(Tensor, torch.clone, pieces)
        with (notepad := Notepad()), torch.enable_grad():
            self._loss.copy_(self.stand_in.loss_over(pieces, backward=True))
        torch._foreach_copy_(self._grads, dense([p.grad for p in self._params]))
        for p in self._params:
            p.grad = None
        return notepad.take()

    @contextmanager
    def repeatable(self, unseeded: Sequence[HostGenerator]) -> Iterator[None]:
        """A replay runs no Python, so the pass inside must depend on nothing but tensors."""
        state = PythonState(self.stand_in.model, self.run.problem.loss)
        has_drawn = watch_host_generators(unseeded)
        with state.unchanged(), uncompiled():
            yield
        if has_drawn():
            raise Unfit("its pass draws random numbers that a replay would not")


class ReplayedPasses(ModulePasses):
    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        self._losses = self.weights.new_zeros(len(runs))
        self._lanes: list[Lane] = []
        self._batches = defaultdict[int, HeldBatches](HeldBatches)

    def _capture(self, lane: Lane, one_pass: Callable[[], Entries]) -> Graph:
        raise NotImplementedError

    def _replay(self, graphs: Sequence[tuple[Lane, Graph]]) -> None:
        raise NotImplementedError

    def _later_pass(self) -> Tensor:
        graphs = tried(self._graphs)
        self._replay(graphs)
        for lane, graph in graphs:
            log_for(lane.run, graph.logged)
        return self._losses.clone()

    def _graphs(self) -> list[tuple[Lane, Graph]]:
        """Each live run's graph for this step, with the batch in the memory that it reads."""
        self._lanes = self._lanes or [
            Lane(run, self.views(weights), self.views(grads), loss)
            for run, weights, grads, loss in zip(
                self._runs, self.weights, self.grads, self._losses, strict=True
            )
        ]
        graphs, loaded = [], dict[int, list[Piece]]()
        for lane in map(self._lanes.__getitem__, self._live):
            if (seed := lane.run.spec.seed) not in loaded:
                pieces = self._feed.shared_pieces(seed, self._done)
                loaded[seed] = self._batches[seed].load(pieces)
            if (key := id(loaded[seed])) not in lane.graphs:
                self._feed.sign_of_life()
                lane.graphs[key] = self._capture(lane, partial(lane.one_pass, loaded[seed]))
            graphs.append((lane, lane.graphs[key]))
        return graphs


class LanePasses(ReplayedPasses):
    gains_from_threads = False

    def __init__(self, runs: Sequence[Run], compiled: bool = False) -> None:
        first = runs[0]
        if first.device.type != DEVICE_TYPE:
            raise Unfit
        if compiled and not tried(lambda: repays_compiling(first, len(runs))):
            raise Unfit
        super().__init__(runs)
        self._compiled, self._capture_seconds = compiled, 0.0
        self._tracks = defaultdict[Lane, Track](partial(Track, first.device))
        # The compiler chooses layouts itself.
        has_layout = gains_from_channels_last(first) and not compiled
        self._layout = ChannelsLast if has_layout else nullcontext

    def _capture(self, lane: Lane, one_pass: Callable[[], Entries]) -> Graph:
        start, track, logged = time.perf_counter(), self._tracks[lane], Entries()

        def laid_out() -> Entries:
            with self._layout():
                logged.update(one_pass())
            return logged

        put_back = saved(lane.shared)
        try:
            with (
                lane.repeatable(ALL_ON_HOST),
                refusing_unseen_access(),
                track.rehearsing(may_wait=False),
            ):
                laid_out()
            with compiled_blocks(lane.stand_in.model) if self._compiled else nullcontext():
                with track.rehearsing(may_wait=True):  # Kernels are chosen and compiled here.
                    laid_out()
                replay = track.capture(laid_out)
        finally:
            put_back()
        self._capture_seconds += time.perf_counter() - start
        self.notes["capture_seconds"] = f"{self._capture_seconds:.4f}"
        return Graph(replay, logged)

    def _replay(self, graphs: Sequence[tuple[Lane, Graph]]) -> None:
        seeds = (lane.run.generators.seed_for(Purpose.PASS, self._done) for lane, _ in graphs)
        Track.replay_all(
            [(self._tracks[lane], graph.replay, next(seeds)) for lane, graph in graphs]
        )
